"""Sets of user-item pairs, at a cost that does not depend on the number of items."""

import tensorflow as tf


def pair_keys(items: tf.Tensor, n_items: int) -> tf.Tensor:
    """[B, C] -> [B * C]: a number for each row and item."""
    rows = tf.range(tf.shape(items, tf.int64)[0])[:, None]
    return tf.reshape(rows * n_items + tf.cast(items, tf.int64), [-1])


def keys_of(pairs: tf.Tensor, n_items: int) -> tf.Tensor:
    """The same for pairs [P, 2] of a row and an item."""
    rows, items = tf.unstack(tf.cast(pairs, tf.int64), 2, axis=1)
    return rows * n_items + items


def is_first(items: tf.Tensor, earlier: tf.Tensor, n_items: int) -> tf.Tensor:
    """[B, C]: whether an item is neither earlier in its row nor among the `earlier` keys."""
    keys, slots = tf.unique(tf.concat([earlier, pair_keys(items, n_items)], 0))
    places = tf.range(tf.size(slots))
    first = tf.gather(tf.math.unsorted_segment_min(places, slots, tf.size(keys)), slots) == places
    return tf.reshape(first[tf.size(earlier) :], tf.shape(items))


def padded(rows: tf.Tensor, values: tf.Tensor, n_rows: tf.Tensor, filler: float) -> tf.Tensor:
    """Entries, in the order of their rows, as [B, the longest row]."""
    starts = tf.searchsorted(rows, tf.range(n_rows + 1))
    places = starts[:-1, None] + tf.range(tf.maximum(tf.reduce_max(starts[1:] - starts[:-1]), 0))
    places = tf.where(places < starts[1:, None], places, tf.size(values))
    return tf.gather(tf.concat([values, tf.constant([filler], values.dtype)], 0), places)


def look_up(keys: tf.Tensor, values: tf.Tensor, items: tf.Tensor, n_items: int) -> tf.Tensor:
    """[B, C]: the value at each item's key, or the lowest float where there is none."""
    distinct, slots = tf.unique(tf.concat([keys, pair_keys(items, n_items)], 0))
    known = tf.math.unsorted_segment_max(values, slots[: tf.size(keys)], tf.size(distinct))
    return tf.reshape(tf.gather(known, slots[tf.size(keys) :]), tf.shape(items))

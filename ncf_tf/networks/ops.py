"""Stock TensorFlow operations on stored arrays and on lists of items, as an export may hold them."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Ints
from ncf_tf.errors import TrainingError


def check_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise TrainingError("The model has weights that are not finite. Train with a lower --learning-rate.")


def frozen(values: np.ndarray, dtype: tf.DType = tf.float32) -> tf.Variable:
    """A scorer's array as a variable. Constants would live in the export's graph, which cannot pass 2 GiB."""
    check_finite(np.asarray(values))
    with tf.init_scope():
        return tf.Variable(values, dtype=dtype, trainable=False)


def rows_of(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather`. Once a variable has been gathered from directly, every whole read of it makes a copy."""
    return tf.gather(variable.read_value(), rows)


class Lists(NamedTuple):
    """A list of items for each row of a batch, laid end to end."""

    rows: tf.Tensor
    items: tf.Tensor

    @property
    def pairs(self) -> tf.Tensor:
        return tf.stack([self.rows, self.items], 1)

    def between(self, start: tf.Tensor, stop: tf.Tensor) -> "Lists":
        """The lists of some rows, which are numbered from 0 again."""
        first, last = tf.unstack(tf.searchsorted(self.rows, tf.stack([start, stop])), 2)
        return Lists(self.rows[first:last] - start, self.items[first:last])


class CompressedRows:
    """The column numbers of a sparse matrix, such as each user's items."""

    def __init__(self, indptr: Ints, columns: Ints) -> None:
        # Shifted by one, so that an unknown row, -1, is empty.
        self._starts = frozen(np.concatenate([[0], indptr]), tf.int32)
        self._columns = frozen(columns, tf.int32)

    def lengths(self, rows: tf.Tensor) -> tf.Tensor:
        return rows_of(self._starts, rows + 2) - rows_of(self._starts, rows + 1)

    def of(self, rows: tf.Tensor) -> tuple[Lists, tf.Tensor]:
        """These rows' columns, and where each is stored."""
        starts, ends = rows_of(self._starts, rows + 1), rows_of(self._starts, rows + 2)
        splits, entries = tf.raw_ops.RaggedRange(starts=starts, limits=ends, deltas=1, Tsplits=tf.int32)
        places = tf.searchsorted(splits[1:], tf.range(tf.size(entries)), side="right")
        return Lists(places, rows_of(self._columns, entries)), entries


# Sets of user-item pairs, at a cost that does not depend on the number of items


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


def row_lengths(rows: tf.Tensor, n_rows: tf.Tensor) -> tf.Tensor:
    """[B], int32: how many entries each row has, given each entry's row."""
    return tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.int32), rows, n_rows)


def most(counts: tf.Tensor) -> tf.Tensor:
    """The highest of a batch's counts, and at least 1, as a batch may be empty."""
    return tf.maximum(tf.reduce_max(counts), 1)


def padded(rows: tf.Tensor, values: tf.Tensor, n_rows: tf.Tensor, filler: float) -> tf.Tensor:
    """Entries, in the order of their rows, as [B, the longest row]."""
    starts = tf.searchsorted(rows, tf.range(n_rows + 1))
    places = starts[:-1, None] + tf.range(tf.maximum(tf.reduce_max(starts[1:] - starts[:-1]), 0))
    places = tf.where(places < starts[1:, None], places, tf.size(values))
    return tf.gather(tf.concat([values, tf.constant([filler], values.dtype)], 0), places)


def look_up(keys: tf.Tensor, values: tf.Tensor, items: tf.Tensor, n_items: int) -> tf.Tensor:
    """[B, C, ...]: the value at each item's key, or the lowest float where there is none."""
    distinct, slots = tf.unique(tf.concat([keys, pair_keys(items, n_items)], 0))
    known = tf.math.unsorted_segment_max(values, slots[: tf.size(keys)], tf.size(distinct))
    return tf.reshape(
        tf.gather(known, slots[tf.size(keys) :]), [tf.shape(items)[0], tf.shape(items)[1], *values.shape[1:]]
    )

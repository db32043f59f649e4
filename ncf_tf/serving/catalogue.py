"""Ids and stored histories as TensorFlow state."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.common.errors import TrainingError
from ncf_tf.data import Histories
from ncf_tf.models.inputs import history_inputs


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise TrainingError("The model has weights that are not finite. Train with a lower --learning-rate.")


def frozen(values: np.ndarray, dtype: tf.DType = tf.float32) -> tf.Variable:
    """A variable, since constants live in the graph's protocol buffer, which cannot pass 2 GiB."""
    if dtype.is_floating:
        check_finite(values)
    return tf.Variable(values, dtype=dtype, trainable=False)


def rows_of(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    # Once a variable has been gathered from directly, every whole read of it makes a copy.
    return tf.gather(variable.read_value(), rows)


class Vocabulary(tf.Module):
    def __init__(self, ids: pd.Index) -> None:
        super().__init__()
        rows = tf.lookup.KeyValueTensorInitializer(
            ids.to_numpy(object), tf.range(len(ids)), tf.string, tf.int32
        )
        self._table = tf.lookup.StaticHashTable(rows, -1)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """-1 for an unknown id, and for padding."""
        return self._table.lookup(ids)


class Owned(NamedTuple):
    """The stored items of a batch's users."""

    rows: tf.Tensor
    items: tf.Tensor
    entries: tf.Tensor


class StoredHistories(tf.Module):
    """Holds the items, and of their strengths, ages and counts only those in `needed`."""

    def __init__(self, histories: Histories, needed: set[str]) -> None:
        super().__init__()
        self._n_items, self._usual_strength = histories.n_items, float(histories.strengths.mean())
        # Shifted by one, so that an unknown user, -1, has an empty row.
        self._starts = frozen(np.concatenate([[0], histories.indptr]), tf.int32)
        self._items = frozen(histories.items, tf.int32)
        columns = {"strength": histories.strengths, "age": histories.ages, "count": histories.counts}
        self._columns = {n: frozen(v) for n, v in columns.items() if n in needed and v is not None}

    def owned(self, users: tf.Tensor) -> Owned:
        starts, ends = rows_of(self._starts, users + 1), rows_of(self._starts, users + 2)
        splits, entries = tf.raw_ops.RaggedRange(starts=starts, limits=ends, deltas=1, Tsplits=tf.int32)
        rows = tf.searchsorted(splits[1:], tf.range(tf.size(entries)), side="right")
        return Owned(rows, rows_of(self._items, entries), entries)

    def with_request(self, owned: Owned, request: tf.Tensor) -> dict[str, tf.SparseTensor]:
        """Tower inputs for the stored items followed by `request` [B, H]: oldest first, -1 for none.

        The entries are distinct, the stored ones first, and not sorted.
        """
        places = tf.where(request >= 0)
        rows, items = tf.cast(places[:, 0], tf.int32), tf.gather_nd(request, places)
        keys = tf.cast(tf.concat([owned.rows, rows], 0), tf.int64) * self._n_items
        pairs, pair = tf.unique(keys + tf.cast(tf.concat([owned.items, items], 0), tf.int64))
        size, stored, shape = tf.size(pairs), tf.size(owned.items), tf.shape(request, tf.int64)

        # A model that learned from a log with no times has seen no age but 0.
        ages = self._ages(owned, places, pair, size, shape) if "age" in self._columns else tf.zeros([size])
        occasions = tf.concat([self._column("count", owned), tf.ones_like(items, tf.float32)], 0)
        unrated = tf.fill([size - stored], self._usual_strength)
        strengths = tf.concat([self._column("strength", owned), unrated], 0)
        indices = tf.stack([pairs // self._n_items, pairs % self._n_items], 1)
        history = tf.SparseTensor(indices, strengths, [shape[0], self._n_items])
        return history_inputs(history, ages, tf.math.unsorted_segment_sum(occasions, pair, size))

    def _ages(
        self, owned: Owned, places: tf.Tensor, pair: tf.Tensor, size: tf.Tensor, shape: tf.Tensor
    ) -> tf.Tensor:
        """How many distinct items come after each entry. `pair` gives each event's entry, stored first."""
        stored, order = tf.size(owned.items), tf.range(tf.shape(places)[0])
        latest = tf.math.unsorted_segment_max(order, pair[stored:], size)
        is_last = tf.equal(tf.gather(latest, pair[stored:]), order)
        last = tf.scatter_nd(places, tf.cast(is_last, tf.float32), shape)
        requested = tf.gather_nd(tf.cumsum(last, 1, exclusive=True, reverse=True), places)

        # A stored item that the request repeats is already counted in the age of older ones; a tie, by half.
        ages = self._column("age", owned)
        row_keys = tf.cast(owned.rows, tf.float64) * self._n_items
        keys = row_keys + tf.cast(ages, tf.float64)
        repeated = tf.sort(tf.boolean_mask(keys, latest[:stored] >= 0))
        ranks = tf.searchsorted(repeated, keys, "left") + tf.searchsorted(repeated, keys, "right")
        counted = tf.cast(ranks - 2 * tf.searchsorted(repeated, row_keys), tf.float32) / 2
        ages += tf.gather(tf.reduce_sum(last, 1), owned.rows) - counted
        return tf.math.unsorted_segment_min(tf.concat([ages, requested], 0), pair, size)

    def _column(self, name: str, owned: Owned) -> tf.Tensor:
        if name in self._columns:
            return rows_of(self._columns[name], owned.entries)
        return tf.ones_like(owned.entries, tf.float32)

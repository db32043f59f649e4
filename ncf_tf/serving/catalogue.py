"""Ids and stored histories as TensorFlow state."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.data import Histories
from ncf_tf.errors import TrainingError
from ncf_tf.models.inputs import history_inputs


def frozen(values: np.ndarray, dtype: tf.DType = tf.float32) -> tf.Variable:
    """A variable, since constants live in the graph's protocol buffer, which cannot pass 2 GiB."""
    if dtype.is_floating and not np.isfinite(values).all():
        raise TrainingError("The model has weights that are not finite. Train with a lower --learning-rate.")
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
        """Tower inputs for the stored items followed by `request` [B, H]: oldest first, -1 for none."""
        places = tf.where(request >= 0)
        rows, items = tf.cast(places[:, 0], tf.int32), tf.gather_nd(request, places)
        keys = tf.cast(tf.concat([owned.rows, rows], 0), tf.int64) * self._n_items
        pairs, pair = tf.unique(keys + tf.cast(tf.concat([owned.items, items], 0), tf.int64))
        size, stored = tf.size(pairs), tf.size(owned.items)

        # An item's age is the number of distinct items after it.
        order = tf.range(tf.size(items))
        is_last = tf.equal(
            tf.gather(tf.math.unsorted_segment_max(order, pair[stored:], size), pair[stored:]), order
        )
        last = tf.scatter_nd(places, tf.cast(is_last, tf.float32), tf.shape(request, tf.int64))
        request_ages = tf.gather_nd(tf.cumsum(last, 1, exclusive=True, reverse=True), places)
        stored_ages = self._column("age", owned, 0) + tf.gather(tf.reduce_sum(last, 1), owned.rows)
        ages = tf.math.unsorted_segment_min(tf.concat([stored_ages, request_ages], 0), pair, size)

        occasions = tf.concat([self._column("count", owned, 1), tf.ones_like(request_ages)], 0)
        unrated = tf.fill([size - stored], self._usual_strength)
        strengths = tf.concat([self._column("strength", owned, 1), unrated], 0)
        indices = tf.stack([pairs // self._n_items, pairs % self._n_items], 1)
        history = tf.SparseTensor(indices, strengths, [tf.shape(request, tf.int64)[0], self._n_items])
        return history_inputs(history, ages, tf.math.unsorted_segment_sum(occasions, pair, size))

    def _column(self, name: str, owned: Owned, absent: float) -> tf.Tensor:
        if name in self._columns:
            return rows_of(self._columns[name], owned.entries)
        return tf.fill(tf.shape(owned.entries), float(absent))

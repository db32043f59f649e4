"""Rows and columns of the user-item matrix, in the form that a graph takes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.arrays import Floats, Ints, row_entries
from ncf_tf.data import Histories
from ncf_tf.networks.network import Batch


class SparseRows(NamedTuple):
    """The arguments of `tf.SparseTensor`, in NumPy."""

    indices: Ints
    values: Floats
    shape: Ints

    @classmethod
    def of(cls, rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> "SparseRows":
        indices = np.empty((len(rows), 2), np.int64)
        indices[:, 0], indices[:, 1] = rows, columns
        return cls(indices, values.astype(np.float32, copy=False), np.array(shape, np.int64))


def history_rows(histories: Histories, users: Ints) -> tuple[SparseRows, Floats, Floats]:
    """Return the users' rows of strengths, and the ages and counts of their entries."""
    rows, entries = row_entries(histories.indptr, users)
    shape = (len(users), histories.n_items)
    strengths = SparseRows.of(rows, histories.items[entries], histories.strengths[entries], shape)
    ages = np.zeros(len(entries), np.float32) if histories.ages is None else histories.ages[entries]
    return strengths, ages, histories.counts[entries].astype(np.float32)


def history_inputs(
    history: tf.SparseTensor, ages: tf.Tensor, counts: tf.Tensor
) -> dict[str, tf.SparseTensor]:
    """Rows of strengths, and the same entries' ages and counts. A graph takes those that it names."""
    return {
        "history": history,
        "age": history.with_values(tf.cast(ages, tf.float32)),
        "count": history.with_values(tf.cast(counts, tf.float32)),
    }


class Audiences:
    """The matrix by column: each item's users."""

    def __init__(self, histories: Histories) -> None:
        entries = np.arange(len(histories.items), dtype=np.int32)
        numbered = sparse.csr_array(
            (entries, histories.items, histories.indptr), (histories.n_users, histories.n_items)
        )
        self._columns = numbered.T.tocsr()
        self._places = np.empty_like(entries)
        """Where each entry of the histories stands in the columns."""
        self._places[self._columns.data] = entries
        self._columns.data = histories.strengths[self._columns.data]

    def of(self, items: Ints, hidden: Ints | None = None) -> SparseRows:
        """Return the items' columns, with 0 for the `hidden` entries of the histories."""
        columns = self._columns
        if hidden is not None:
            columns = copy.copy(columns)
            columns.data = columns.data.copy()
            columns.data[self._places[hidden]] = 0
        if len(items) == columns.shape[0] and (np.diff(items) > 0).all():
            return self._whole._replace(values=columns.data)
        return _as_rows(columns[items])

    @cached_property
    def _whole(self) -> SparseRows:
        return _as_rows(self._columns)


def _as_rows(matrix: sparse.csr_array) -> SparseRows:
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    return SparseRows.of(rows, matrix.indices, matrix.data, matrix.shape)


def from_numpy(
    make: Callable[..., Mapping[str, Any]],
    arguments: Sequence[tf.Tensor],
    *,
    sparse: Mapping[str, int],
    dense: Mapping[str, tf.TensorSpec] | None = None,
) -> dict[str, Any]:
    """Call `make` inside a pipeline.

    It returns `SparseRows` of the widths in `sparse`, the `ages` and `counts` of the entries of `history`,
    and the `dense` arrays.
    """
    parts = (tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([None]), tf.TensorSpec([2], tf.int64))
    specs = {**dict.fromkeys(sparse, parts), "ages": parts[1], "counts": parts[1], **(dense or {})}
    flat_specs = tf.nest.flatten(specs)

    def flat(*values: np.ndarray) -> list[np.ndarray]:
        made = make(*values)
        return tf.nest.flatten({name: made[name] for name in specs})

    tensors = tf.numpy_function(flat, arguments, [spec.dtype for spec in flat_specs])
    shaped = [tf.ensure_shape(x, spec.shape) for x, spec in zip(tensors, flat_specs, strict=True)]
    batch = tf.nest.pack_sequence_as(specs, shaped)
    for name, width in sparse.items():
        indices, values, shape = batch[name]
        batch[name] = tf.SparseTensor(indices, values, tf.stack([shape[0], width]))
    ages, counts = batch.pop("ages"), batch.pop("counts")
    return batch | history_inputs(batch["history"], ages, counts)


def matrix_reach(histories: Histories, users: int, items: int) -> dict[str, int]:
    """About how many table rows are read for the histories of `users` and the audiences of `items`."""
    pairs = len(histories.items)
    return {"user": items * pairs // histories.n_items, "item": users * pairs // histories.n_users}


class MatrixInputs:
    """Adds to a batch of pairs the users' rows and the items' columns, for a network such as DMF.

    Each distinct column comes once and, with `by_slot`, each distinct row. `user_slot` and `item_slot` say
    which is whose.
    """

    def __init__(self, histories: Histories, by_slot: bool) -> None:
        self._histories, self._audiences, self._by_slot = histories, Audiences(histories), by_slot

    def __call__(self, batch: Batch) -> Batch:
        flat = tf.reshape(batch["item"], [-1])
        users, user_slot = tf.unique(batch["user"]) if self._by_slot else (batch["user"], 0)
        items = tf.sort(tf.unique(flat)[0])  # In order, the columns are read from memory in order.
        widths = {"history": self._histories.n_items, "audience": self._histories.n_users}
        read = from_numpy(self._read, [users, items], sparse=widths)
        item_slot = tf.reshape(tf.searchsorted(items, flat), tf.shape(batch["item"]))
        return {**batch, **read, "user_slot": user_slot, "item_slot": item_slot}

    def _read(self, users: Ints, items: Ints) -> dict[str, Any]:
        history, ages, counts = history_rows(self._histories, users)
        return {"history": history, "ages": ages, "counts": counts, "audience": self._audiences.of(items)}


class WholeMatrix:
    """The same for steps that would read most of the matrix, so that picking rows out does not pay."""

    def __init__(self, histories: Histories) -> None:
        history, ages, counts = history_rows(histories, np.arange(histories.n_users))
        audience = tf.SparseTensor(*Audiences(histories).of(np.arange(histories.n_items)))
        self._inputs = history_inputs(tf.SparseTensor(*history), ages, counts) | {"audience": audience}

    def __call__(self, batch: Batch) -> Batch:
        return {**batch, **self._inputs, "user_slot": batch["user"], "item_slot": batch["item"]}

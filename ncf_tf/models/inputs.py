"""Users and items in the form that a tower takes."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.arrays import Floats, Ints, row_entries
from ncf_tf.data import Histories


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


def history_rows(histories: Histories, users: Ints) -> tuple[SparseRows, Ints]:
    """Return the users' rows of strengths, and which entries of the histories they hold."""
    rows, entries = row_entries(histories.indptr, users)
    shape = (len(users), histories.n_items)
    return SparseRows.of(rows, histories.items[entries], histories.strengths[entries], shape), entries


def history_inputs(
    history: tf.SparseTensor, ages: tf.Tensor, counts: tf.Tensor
) -> dict[str, tf.SparseTensor]:
    """Rows of strengths, and the same entries' ages and counts. A tower takes those that it names."""
    return {
        "history": history,
        "age": history.with_values(tf.cast(ages, tf.float32)),
        "count": history.with_values(tf.cast(counts, tf.float32)),
    }


def stored_histories(histories: Histories, users: Ints) -> dict[str, tf.SparseTensor]:
    rows, entries = history_rows(histories, users)
    ages = np.zeros(len(entries), np.float32) if histories.ages is None else histories.ages[entries]
    return history_inputs(tf.SparseTensor(*rows), ages, histories.counts[entries])


class Audiences:
    """The matrix by column: each item's users."""

    def __init__(self, histories: Histories) -> None:
        numbered = (np.arange(len(histories.items), dtype=np.int32), histories.items, histories.indptr)
        self._columns = sparse.csr_array(numbered, (histories.n_users, histories.n_items)).tocsc()
        self._strengths = histories.strengths[self._columns.data]

    def of(self, items: Ints, hidden: Ints | None = None) -> SparseRows:
        """Return the items' columns, less the `hidden` entries of the histories."""
        rows, entries = row_entries(self._columns.indptr, items)
        if hidden is not None:
            visible = np.ones(len(self._strengths), bool)
            visible[hidden] = False
            keep = visible[self._columns.data[entries]]
            rows, entries = rows[keep], entries[keep]
        shape = (len(items), self._columns.shape[0])
        return SparseRows.of(rows, self._columns.indices[entries], self._strengths[entries], shape)

"""Rows and columns of the user-item matrix, in the form that a graph takes."""

import copy
from functools import cached_property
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

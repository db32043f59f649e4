"""An item-by-item matrix, kept whole or as the largest weights of each row."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ncf_tf.arrays import THREADS, Floats, Ints, best_columns, in_threads

MOST_WEIGHTS = 20_000_000
PAIRS_PER_BLOCK = 4_000_000
VOTES_PER_THREAD = 1_000_000


class ItemWeights(NamedTuple):
    """Having item i adds `values[i, n]` to the score of item `columns[i, n]`."""

    values: Floats
    """[items, N], float32."""
    columns: Ints | None = None
    """[items, N], int32. None for a whole matrix, where N is the number of items."""

    def votes(self, rows: sparse.csr_array) -> Floats:
        """Users' rows [B, items] times the matrix."""
        threads = min(rows.nnz * self.values.shape[1] // VOTES_PER_THREAD, THREADS)
        if threads < 2:
            return self._product(rows)
        bounds = np.linspace(0, rows.shape[0], threads + 1, dtype=int)
        return np.vstack(list(in_threads(self._product, (rows[i:j] for i, j in pairwise(bounds)))))

    def _product(self, rows: sparse.csr_array) -> Floats:
        if self.columns is None:
            return rows.tocsc() @ self.values  # By item, each of the matrix's rows is read only once.
        n_items, width = self.values.shape
        indptr = np.arange(n_items + 1, dtype=np.int32) * width
        matrix = sparse.csr_array((self.values.ravel(), self.columns.ravel(), indptr), (n_items, n_items))
        return (rows @ matrix).toarray()


def row_width(wanted: int, n_items: int) -> int:
    """How many weights each item may keep."""
    return max(1, min(wanted, n_items, MOST_WEIGHTS // n_items))


def row_blocks(pairs: Floats | Ints) -> Iterator[tuple[int, int]]:
    """Ranges of rows that are small enough to count at once, given the pairs in each row."""
    blocks = np.cumsum(pairs, dtype=np.int64) // PAIRS_PER_BLOCK
    return pairwise([0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(pairs)])


def largest(
    blocks: Iterable[sparse.csr_array],
    n_items: int,
    width: int,
    similarity: Callable[[Ints, Ints, Floats], Floats],
) -> ItemWeights:
    """Keep each item's most similar others, nearest first, from consecutive rows of counts.

    `similarity` takes items [N, 1], the others [N, L] that they were counted with, and those counts.
    """
    values, columns = np.zeros((n_items, width), np.float32), np.zeros((n_items, width), np.int32)
    first = 0
    for block in blocks:
        lengths = np.diff(block.indptr)
        # Rows of about one length are padded to the same, and sorted together.
        sizes = np.frexp(lengths)[1]
        for size in np.unique(sizes[lengths > 0]):
            rows = np.flatnonzero(sizes == size)
            entries = block.indptr[rows, None] + np.arange(lengths[rows].max(), dtype=block.indptr.dtype)
            others, counts = (part.take(entries, mode="clip") for part in (block.indices, block.data))
            items, is_real = first + rows[:, None], entries < block.indptr[rows + 1, None]
            weights = np.where(is_real & (others != items), similarity(items, others, counts), 0)
            best = best_columns(weights, width)
            best = np.take_along_axis(best, np.argsort(-np.take_along_axis(weights, best, 1)), 1)
            kept = (first + rows, slice(best.shape[1]))
            values[kept] = np.take_along_axis(weights, best, 1)
            columns[kept] = np.take_along_axis(others * is_real, best, 1)
        first += len(lengths)
    return ItemWeights(values, columns)

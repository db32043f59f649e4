"""An item-by-item matrix, kept whole or as the largest weights of each row."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.common.threads import THREADS, in_threads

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
    similarity: Callable[[int, Ints, Floats], Floats],
) -> ItemWeights:
    """Keep each item's most similar others, nearest first, from consecutive rows of counts.

    `similarity` takes an item, the others that it was counted with, and those counts.
    """
    values, columns = np.zeros((n_items, width), np.float32), np.zeros((n_items, width), np.int32)
    rows = ((b.indices[i:j], b.data[i:j]) for b in blocks for i, j in pairwise(b.indptr.tolist()))
    for item, (others, counts) in enumerate(rows):
        weights = np.where(others == item, 0, similarity(item, others, counts))
        best = np.argpartition(-weights, width)[:width] if len(others) > width else np.arange(len(others))
        best = best[np.argsort(-weights[best])]
        values[item, : len(best)], columns[item, : len(best)] = weights[best], others[best]
    return ItemWeights(values, columns)

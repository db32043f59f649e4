"""How often items share a user, counted once for item-kNN and EASE in bounded time and memory."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.data.histories import Histories

MOST_PAIRS = 600_000_000
MOST_EASE_ITEMS = 6_000
MOST_NEIGHBOURS = 640
_MOST_STORED_NEIGHBOURS = 13_000_000
_PAIRS_PER_BLOCK = 4_000_000
# Without it, two items that share their only user would be perfect neighbours.
_SHRINKAGE = 10


@dataclass(frozen=True, eq=False)
class Cooccurrence:
    """Exact counts among the most popular items, and the nearest neighbours of every item."""

    head: Ints
    """[H], ascending: the most popular items."""
    gram: Floats
    """[H, H]: how many users have both items."""
    neighbours: Ints
    """[items, N], nearest first."""
    similarities: Floats
    """[items, N]: shared users / (sqrt(users of one * users of the other) + 10); 0 where there is none."""
    notes: tuple[str, ...]
    _ease: dict[float, Floats] = field(default_factory=dict)

    def ease_weights(self, l2: float) -> Floats:
        """B = I - P / diag(P) with P = (gram + l2 I)^-1 (Steck 2019). The last result is kept."""
        if l2 not in self._ease:
            self._ease.clear()
            matrix = self.gram.copy()
            matrix[np.diag_indices_from(matrix)] += l2
            # The transpose is the same matrix in LAPACK's order, so it is inverted in place.
            factor, _ = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
            weights = linalg.lapack.spotri(factor, overwrite_c=True)[0].T
            for row in range(len(weights)):
                weights[row, row + 1 :] = weights[row + 1 :, row]
            weights /= -weights.diagonal()
            np.fill_diagonal(weights, 0)
            self._ease[l2] = weights
        return self._ease[l2]


def count_pairs(histories: Histories, seed: int) -> Cooccurrence:
    """Count in one pass, a block of items at a time."""
    matrix, notes = _thinned(histories, seed)
    n_items = histories.n_items
    popularity = histories.popularity
    head = np.sort(np.argsort(-popularity, kind="stable")[:MOST_EASE_ITEMS])
    gram = np.empty((len(head), len(head)), np.float32)
    width = max(1, min(MOST_NEIGHBOURS, n_items, _MOST_STORED_NEIGHBOURS // n_items))
    neighbours = np.zeros((n_items, width), np.int32)
    similarities = np.zeros((n_items, width), np.float32)
    norms = np.sqrt(np.bincount(matrix.indices, minlength=n_items), dtype=np.float32)

    for start, block in _blocks(matrix):
        first, last = np.searchsorted(head, [start, start + block.shape[0]])
        gram[first:last] = block[head[first:last] - start][:, head].toarray()
        for item, (begin, end) in enumerate(pairwise(block.indptr.tolist()), start):
            others = block.indices[begin:end]
            cosines = block.data[begin:end] / (norms[item] * norms[others] + _SHRINKAGE)
            cosines[others == item] = 0
            nearest = (
                np.argpartition(-cosines, width)[:width] if len(others) > width else np.arange(len(others))
            )
            nearest = nearest[np.argsort(-cosines[nearest])]
            neighbours[item, : len(nearest)] = others[nearest]
            similarities[item, : len(nearest)] = cosines[nearest]
    return Cooccurrence(head, gram, neighbours, similarities, notes)


def _thinned(histories: Histories, seed: int) -> tuple[sparse.csr_array, tuple[str, ...]]:
    """The 0/1 matrix, with the longest histories sampled down until the pairs are few enough to count."""
    lengths = histories.lengths
    matrix = sparse.csr_array(
        (np.ones(len(histories.items), np.float32), histories.items, histories.indptr.astype(np.int32)),
        shape=(histories.n_users, histories.n_items),
    )
    limits = range(1, int(lengths.max()) + 1)
    limit = max(2, bisect_right(limits, MOST_PAIRS, key=lambda n: (np.minimum(lengths, n) ** 2).sum()))
    if limit >= lengths.max():
        return matrix, ()
    chances = np.repeat((limit / np.maximum(lengths, 1)).astype(np.float32), lengths)
    matrix = matrix.copy()
    matrix.data[np.random.default_rng(seed).random(matrix.nnz, np.float32) >= chances] = 0
    matrix.eliminate_zeros()
    return matrix, (
        f"Item pairs were counted from a sample of about {limit:,} items of each longer history.",
    )


def _blocks(matrix: sparse.csr_array) -> Iterator[tuple[int, sparse.csr_array]]:
    """Yield the rows of matrix.T @ matrix in blocks, each with the number of its first row."""
    by_item = matrix.T.tocsr()
    sizes = np.minimum(by_item @ np.diff(matrix.indptr).astype(np.float32), matrix.shape[1])
    blocks = np.cumsum(sizes, dtype=np.int64) // _PAIRS_PER_BLOCK
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(sizes)]):
        yield start, by_item[start:stop] @ matrix

"""How often two items share a user."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Floats
from ncf_tf.counting.weights import ItemWeights, largest, row_blocks, row_width
from ncf_tf.data.histories import Histories

MOST_PAIRS = 600_000_000
MOST_NEIGHBOURS = 640
MOST_DENSE_ITEMS, DENSE_ADVANTAGE = 8_000, 800
SHRINKAGE = 10
"""Without it, two items that share their only user would be perfect neighbours."""


def longest_counted(histories: Histories) -> int | None:
    """The length that long histories are sampled down to, where there are too many pairs to count."""
    lengths = histories.lengths
    limits = range(1, int(lengths.max()) + 1)
    limit = max(2, bisect_right(limits, MOST_PAIRS, key=lambda n: (np.minimum(lengths, n) ** 2).sum()))
    return limit if limit < lengths.max() else None


def sampling_notes(histories: Histories) -> tuple[str, ...]:
    limit = longest_counted(histories)
    return (f"Item pairs were counted from about {limit:,} items of each longer history.",) if limit else ()


def countable(histories: Histories) -> sparse.csr_array:
    """The users-by-items matrix of ones, less what `longest_counted` leaves out."""
    matrix = sparse.csr_array(
        (np.ones(len(histories.items), np.float32), histories.items, histories.indptr.astype(np.int32)),
        shape=(histories.n_users, histories.n_items),
    )
    if limit := longest_counted(histories):
        lengths, matrix = histories.lengths, matrix.copy()
        chances = np.repeat((limit / np.maximum(lengths, 1)).astype(np.float32), lengths)
        matrix.data[np.random.default_rng(0).random(matrix.nnz, np.float32) >= chances] = 0
        matrix.eliminate_zeros()
    return matrix


def gram(matrix: sparse.csr_array) -> Floats:
    """[items, items]: how many users have both items."""
    if _is_dense(matrix):
        return _dense_gram(matrix, np.ones(matrix.shape[0], np.float32))
    whole = np.empty((matrix.shape[1],) * 2, np.float32)
    for start, block in products_in_blocks(matrix.T.tocsr(), matrix):
        block.toarray(out=whole[start : start + block.shape[0]])
    return whole


def nearest_neighbours(matrix: sparse.csr_array) -> ItemWeights:
    """Each item's nearest others, by shared users / (sqrt(users of one * users of the other) + 10).

    A user counts in proportion to 1 / sqrt(their items): taking two items out of hundreds says little.
    """
    by_item, n_items = matrix.T.tocsr(), matrix.shape[1]
    by_item.data = np.diff(matrix.indptr).astype(np.float32)[by_item.indices] ** -0.5
    mean = by_item.data.mean()
    by_item.data /= mean
    norms, blocks = np.sqrt(by_item.sum(1)), (block for _, block in products_in_blocks(by_item, matrix))
    if _is_dense(matrix):
        whole = _dense_gram(matrix, np.maximum(np.diff(matrix.indptr), 1).astype(np.float32) ** -0.5 / mean)
        blocks = (sparse.csr_array(part) for part in np.array_split(whole, n_items // 256 + 1))
    return largest(
        blocks,
        n_items,
        row_width(MOST_NEIGHBOURS, n_items),
        lambda item, others, shared: shared / (norms[item] * norms[others] + SHRINKAGE),
    )


def _is_dense(matrix: sparse.csr_array) -> bool:
    """Whether multiplying all the zeros too is quicker than passing them over."""
    users, items = matrix.shape
    pairs = (np.diff(matrix.indptr).astype(float) ** 2).sum()
    return bool(items <= MOST_DENSE_ITEMS and (users + 2000) * items**2 < DENSE_ADVANTAGE * pairs)


def _dense_gram(matrix: sparse.csr_array, weights: Floats) -> Floats:
    whole = np.zeros((matrix.shape[1],) * 2, np.float32)
    for start in range(0, matrix.shape[0], 4096):
        part = matrix[start : start + 4096].toarray() * np.sqrt(weights[start : start + 4096, None])
        whole += part.T @ part  # NumPy sees that it is symmetric, and computes only half.
    return whole


def products_in_blocks(
    by_item: sparse.csr_array, by_user: sparse.csr_array
) -> Iterator[tuple[int, sparse.csr_array]]:
    """Yield the rows of by_item @ by_user in blocks, each with the number of its first row."""
    lengths = np.diff(by_user.indptr)
    pairs = np.bincount(by_user.indices, np.repeat(lengths, lengths), by_user.shape[1])
    for start, stop in row_blocks(np.minimum(pairs, by_user.shape[1])):
        yield start, by_item[start:stop] @ by_user

"""How often two items share a user or a basket: item-kNN, and what is bought together."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field
from scipy import sparse

from ncf_tf.arrays import Floats, blocks
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.histories import run_starts
from ncf_tf.models.baseline import POPULARITY_POWERS, Counts, Grid
from ncf_tf.models.item_to_item import ItemToItem, ItemWeights, largest, row_blocks, row_width
from ncf_tf.networks.ops import frozen, rows_of

MOST_PAIRS = 600_000_000
MOST_NEIGHBOURS = 640
MOST_DENSE_ITEMS, DENSE_ADVANTAGE = 8_000, 800
SHRINKAGE = 10
"""Without it, two items that share their only user would be perfect neighbours."""
LARGEST_BASKET = 100
"""A larger one is a wholesaler's order or an import, and says little of any pair in it."""
NEWEST_EVENTS, MOST_COMPANIONS = 1_000_000, 100
FEWEST_IN_BASKETS = 0.05
"""As a share of the events. Below it, equal times are chance."""


class ItemKNN(ItemToItem):
    """Each of the user's items i votes for its nearest neighbours j.

        vote = shared users / (sqrt(users of i * users of j) + 10) * popularity of j ^ popularity_power

    A user counts in proportion to 1 / sqrt(their items). Settings left at None are chosen on validation rows.

    Args:
        neighbours: How many items each item votes for.
        popularity_power: Above 0 favours popular items, and below 0 rare ones.
        own_weight: With repeats allowed, an item's vote for itself.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.ItemKNN(neighbours=100)).fit(train)
    """

    name: ClassVar[str] = "item-knn"

    neighbours: int | None = Field(default=None, ge=1, le=MOST_NEIGHBOURS)
    popularity_power: float | None = Field(default=None, ge=-2, le=2)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        most = row_width(MOST_NEIGHBOURS, histories.n_items)
        return {
            "neighbours": sorted({min(n, most) for n in (5, 10, 20, 40, 80, 160, 320, 640)}),
            "popularity_power": POPULARITY_POWERS,
            **super().grid(histories, allow_repeats),
        }

    def weights(self, counts: Counts) -> ItemWeights:
        values, columns = counts.of(nearest_neighbours)
        assert columns is not None
        return ItemWeights(values[:, : self.neighbours].copy(), columns[:, : self.neighbours].copy())

    def limits(self, histories: Histories) -> tuple[str, ...]:
        return sampling_notes(histories)


def longest_counted(histories: Histories) -> int | None:
    """The length that long histories are sampled down to, where there are too many pairs to count."""
    lengths = histories.lengths
    limits = range(1, int(lengths.max()) + 1)
    limit = max(2, bisect_right(limits, MOST_PAIRS, key=lambda n: (np.minimum(lengths, n) ** 2).sum()))
    return limit if limit < lengths.max() else None


def sampling_notes(histories: Histories) -> tuple[str, ...]:
    """What `longest_counted` leaves out, in words."""
    limit = longest_counted(histories)
    return (f"Item pairs were counted from about {limit:,} items of each longer history.",) if limit else ()


def ones(counts: Counts) -> sparse.csr_array:
    """The users-by-items matrix of ones, less what `longest_counted` leaves out."""
    histories = counts.histories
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


def gram(counts: Counts) -> Floats:
    """[items, items]: how many users have both items."""
    matrix = counts.of(ones)
    if _is_dense(matrix):
        return _dense_gram(matrix, np.ones(matrix.shape[0], np.float32))
    whole = np.empty((matrix.shape[1],) * 2, np.float32)
    for start, block in products_in_blocks(matrix.T.tocsr(), matrix):
        block.toarray(out=whole[start : start + block.shape[0]])
    return whole


def nearest_neighbours(counts: Counts) -> ItemWeights:
    """Each item's nearest others, by shared users / (sqrt(users of one * users of the other) + 10).

    A user counts in proportion to 1 / sqrt(their items): taking two items out of hundreds says little.
    """
    matrix = counts.of(ones)
    by_item, n_items = matrix.T.tocsr(), matrix.shape[1]
    by_item.data = np.diff(matrix.indptr).astype(np.float32)[by_item.indices] ** -0.5
    mean = by_item.data.mean()
    by_item.data /= mean
    norms, parts = np.sqrt(by_item.sum(1)), (block for _, block in products_in_blocks(by_item, matrix))
    if _is_dense(matrix):
        whole = _dense_gram(matrix, np.maximum(np.diff(matrix.indptr), 1).astype(np.float32) ** -0.5 / mean)
        parts = (sparse.csr_array(part) for part in np.array_split(whole, n_items // 256 + 1))
    return largest(
        parts,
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
    for rows in blocks(matrix.shape[0], matrix.shape[1] // 8):  # A tall block makes the product quicker.
        part = matrix[rows].toarray() * np.sqrt(weights[rows, None])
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


class BoughtTogether:
    """Scores for what shares a basket with an item. They are counted when they are first needed."""

    def __init__(self, log: Interactions, n_items: int) -> None:
        self._log, self._n_items = log, n_items

    @cached_property
    def baskets(self) -> sparse.csr_array | None:
        return baskets(self._log)

    @cached_property
    def _tables(self) -> tuple[tf.Variable, tf.Variable]:
        assert self.baskets is not None
        values, columns = companions(self.baskets)
        assert columns is not None
        # One more row, an empty one, serves every cold item.
        values, columns = np.pad(values, [(0, 1), (0, 0)]), np.pad(columns, [(0, 1), (0, 0)])
        return frozen(values), frozen(columns, tf.int32)

    def scores(self, items: tf.Tensor) -> tf.Tensor:
        """Item rows [B] -> [B, items], with -inf for those that are not among an item's companions."""
        shares, others = (rows_of(table, tf.minimum(items, table.shape[0] - 1)) for table in self._tables)
        rows = tf.broadcast_to(tf.range(tf.size(items))[:, None], tf.shape(others))
        nothing = tf.fill([tf.size(items), self._n_items], -np.inf)
        return tf.tensor_scatter_nd_max(
            nothing, tf.stack([rows, others], 2), tf.where(shares > 0, shares, -np.inf)
        )


def baskets(log: Interactions) -> sparse.csr_array | None:
    """[baskets, items], ones: the targets in one order or else at one time, where they are several."""
    if (keys := log.times if log.baskets is None else log.baskets) is None:
        return None
    events = np.flatnonzero(log.liked & log.is_target & (log.baskets is None or keys != 0))
    if log.times is not None:
        events = events[np.argsort(log.times[events], kind="stable")]
    events = events[-NEWEST_EVENTS:]
    events = events[np.lexsort((keys[events], log.users[events]))]
    indptr = np.append(run_starts(log.users[events], keys[events]), len(events))
    shape = (len(indptr) - 1, len(log.item_ids))
    matrix = sparse.csr_array((np.ones(len(events), np.float32), log.items[events], indptr), shape)
    matrix.sum_duplicates()
    sizes = np.diff(matrix.indptr)
    matrix = matrix[(sizes > 1) & (sizes <= LARGEST_BASKET)].sign()
    return matrix if matrix.nnz > FEWEST_IN_BASKETS * len(events) else None


def companions(matrix: sparse.csr_array) -> ItemWeights:
    """Each item's others that most often share a basket with it, for how common both are. Once is chance."""
    n_items, norms = matrix.shape[1], np.sqrt(matrix.sum(0))
    return largest(
        (block for _, block in products_in_blocks(matrix.T.tocsr(), matrix)),
        n_items,
        row_width(MOST_COMPANIONS, n_items),
        lambda item, others, shared: (shared > 1) * shared / (norms[item] * norms[others] + SHRINKAGE),
    )

"""The baselines whose scores are a user's row times an item-by-item matrix."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from pydantic import Field
from scipy import sparse

from ncf_tf.arrays import THREADS, Floats, Ints, best_columns, in_threads, rows_per_block, shared
from ncf_tf.backend import is_offline
from ncf_tf.data import Histories, Interactions
from ncf_tf.models.baseline import (
    RECENCY,
    Arrays,
    Baseline,
    BaselineScorer,
    Counts,
    Grid,
    squashed,
    tie_break,
)
from ncf_tf.models.popularity import FixedOrder
from ncf_tf.models.scorer import Budget, Candidates, Users
from ncf_tf.networks.ops import frozen, padded, pair_keys, rows_of
from ncf_tf.training.session import Training

MOST_WEIGHTS = 20_000_000
VOTES_PER_THREAD = 1_000_000
NEGLIGIBLE = 2.0**-16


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


class ItemToItemScorer(BaselineScorer):
    """scores = (row @ weights) * popularity^popularity_power + own_weight * row.

    The query is that row. For each of the user's items it holds floor + 2^(-age / half_life), or 1 with no
    half-life, times the weight of its events; where own items can be listed, also times how often it came.
    """

    has_index = True

    def prepare(self) -> None:
        settings, popularity = self.chosen, self.log.histories.popularity
        self._half_life, self._floor = settings.get("half_life"), settings.get("floor", 0.0)
        self.reads = frozenset(["count"] * self.lists_own + ["age"] * bool(self._half_life))
        self._weights = ItemWeights(**self.arrays) if self.arrays else None
        self._own_weight = settings.get("own_weight") if self._weights else 1
        power = settings.get("popularity_power")
        self._boost = frozen((np.maximum(popularity, 1) / popularity.mean()) ** power) if power else None
        self.tie_break = tie_break(self.log.histories.sales, self.n_items)

    def query(self, users: Users) -> tf.SparseTensor:
        # Buying again goes by purchases alone.
        counts = users.count.values if self._weights else users.details.get("taken", users.count.values)
        values = users.weights * counts if self.lists_own else users.weights
        if not self._half_life:
            return users.history.with_values(values)
        recency = self._floor + users.recency(self._half_life)
        row = users.history.with_values(values * recency)
        return row if self._floor else tf.sparse.retain(row, recency > NEGLIGIBLE)

    def scores(self, query: tf.SparseTensor) -> tf.Tensor:
        scores = self._votes(query)
        if self._boost is not None:
            scores *= self._boost
        if self._own_weight:
            scores = tf.tensor_scatter_nd_add(scores, query.indices, self._own_weight * query.values)
        return tf.ensure_shape(scores + self.tie_break, [None, self.n_items])

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        return 16 * longest * (1 + (self._weights.values.shape[1] if self._weights else 0))

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        """The items that get a vote, and the most popular ones, which come next. This search is exact."""
        size, n_items = tf.size(users.rows), self.n_items
        unvoted = self._unvoted.candidates(users, count)
        rows, voted, votes = self._each_vote(self.query(users))
        popular = pair_keys(unvoted.items, n_items)
        keys, slots = tf.unique(tf.concat([rows * n_items + tf.cast(voted, tf.int64), popular], 0))
        sums = tf.math.unsorted_segment_sum(votes, slots[: tf.size(votes)], tf.size(keys))
        rows, items = tf.cast(keys // n_items, tf.int32), tf.cast(keys % n_items, tf.int32)
        rest = unvoted.scores_of(items)

        order = tf.cond(size > 1, lambda: tf.argsort(rows), lambda: tf.range(tf.size(rows)))
        places = padded(tf.gather(rows, order), order, size, -1) + 1
        scores = tf.gather(tf.concat([[-np.inf], sums + rest], 0), places)
        best = tf.math.top_k(scores, tf.minimum(tf.shape(unvoted.items)[1], tf.shape(scores)[1]))
        found = tf.gather(items, tf.gather(places, best.indices, batch_dims=1) - 1)

        def scores_of(others: tf.Tensor) -> tf.Tensor:
            slots = tf.unique(tf.concat([keys, pair_keys(others, n_items)], 0)).idx[tf.size(keys) :]
            votes = tf.gather(tf.pad(sums, [[0, 1]]), tf.minimum(slots, tf.size(keys)))
            return tf.reshape(votes, tf.shape(others)) + unvoted.scores_of(others)

        def moments() -> tuple[tf.Tensor, tf.Tensor]:
            mean, variance = unvoted.moments()
            totals = tf.math.unsorted_segment_sum(tf.stack([sums, sums * (sums + 2 * rest)], 1), rows, size)
            more, squares = tf.unstack(totals / n_items, 2, axis=1)
            return mean + more, tf.nn.relu(variance + squares - more * (more + 2 * mean))

        return Candidates(found, best.values, scores_of, moments)

    @cached_property
    def _unvoted(self) -> FixedOrder:
        with tf.init_scope():
            return FixedOrder(self.tie_break.numpy())

    def _each_vote(self, query: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The rows, items and values that add up to `scores`, but for the tie-break."""
        rows, own = query.indices[:, 0], tf.cast(query.indices[:, 1:], tf.int32)
        items, votes = own, (self._own_weight or 0.0) * query.values[:, None]
        if self._weights is not None:
            values, *columns = (rows_of(table, own[:, 0]) for table in self._variables)
            others = columns[0] if columns else tf.broadcast_to(tf.range(self.n_items), tf.shape(values))
            values *= query.values[:, None] * (1 if self._boost is None else rows_of(self._boost, others))
            items, votes = tf.concat([items, others], 1), tf.concat([votes, values], 1)
        return tuple(
            tf.reshape(x, [-1]) for x in (tf.broadcast_to(rows[:, None], tf.shape(items)), items, votes)
        )

    def _votes(self, row: tf.SparseTensor) -> tf.Tensor:
        if self._weights is None:
            return tf.zeros(row.dense_shape)
        if is_offline():
            # Tuning and testing rank thousands of users at once, which SciPy does several times faster.
            coordinates = tuple(row.indices.numpy().astype(np.int32).T)
            rows = sparse.csr_array((row.values.numpy(), coordinates), tuple(row.dense_shape.numpy()))
            return tf.constant(self._weights.votes(rows))
        return (_whole_product if len(self._variables) == 1 else _pruned_product)(row, *self._variables)

    @cached_property
    def _variables(self) -> list[tf.Variable]:
        return [shared(_stored, array) for array in self._weights or () if array is not None]

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return squashed(scores)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        """The votes of a history that holds the one item."""
        size = tf.size(items, tf.int64)
        indices = tf.stack([tf.range(size), tf.cast(items, tf.int64)], 1)
        row = tf.SparseTensor(indices, tf.ones([size]), [size, self.n_items])
        return tf.nn.softsign(self._votes(row) + self.tie_break)


class ItemToItem(Baseline):
    """Subclass this, and write `weights`."""

    scorer: ClassVar[type[BaselineScorer]] = ItemToItemScorer

    own_weight: float | None = Field(default=None, ge=0)
    """An item's vote for itself. The matrix has none, which would be a handicap where people buy again."""

    @abstractmethod
    def weights(self, counts: Counts) -> ItemWeights:
        """The matrix."""

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"own_weight": (0, 0.03, 0.1, 0.3, 1, 3, 10, 30)} if allow_repeats else {}

    def learn(self, counts: Counts, seed: int) -> Arrays:
        found = self.weights(counts)
        found = found._replace(values=found.values.astype(np.float32, copy=False))
        return {name: array for name, array in found._asdict().items() if array is not None}

    def memory_needed(self, log: Interactions, training: Training) -> int:
        return 32 * min(len(log.item_ids) ** 2, MOST_WEIGHTS) + 40 * len(log)


class BuyAgain(Baseline):
    """score = how often the user took the item * (floor + 2^(-age / half_life)). Popular items follow.

    An item's age is how many of the user's items are newer. Settings left at None are chosen on validation
    rows. A log with no times uses neither.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.BuyAgain(), allow_repeats=True).fit(train)
    """

    scorer: ClassVar[type[BaselineScorer]] = ItemToItemScorer
    name: ClassVar[str] = "buy-again"
    needs_repeats: ClassVar[bool] = True

    half_life: float | None = Field(default=None, gt=0)
    floor: float | None = Field(default=None, ge=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {} if histories.ages is None else {**RECENCY, "half_life": (3, 10, 30, 100, 300)}


def row_width(wanted: int, n_items: int) -> int:
    """How many weights each item may keep."""
    return max(1, min(wanted, n_items, MOST_WEIGHTS // n_items))


def row_blocks(pairs: Floats | Ints) -> Iterator[tuple[int, int]]:
    """Ranges of rows that are small enough to count at once, given the pairs in each row."""
    blocks = np.cumsum(pairs, dtype=np.int64) // rows_per_block(1)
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


def _whole_product(row: tf.SparseTensor, matrix: tf.Variable) -> tf.Tensor:
    """A dense product over the items that the batch has, which is far faster than the sparse one."""
    # Item 0 is always among them: a product over no items at all aborts the process in oneDNN.
    used, places = tf.unique(tf.pad(row.indices[:, 1], [[0, 1]]), out_idx=tf.int64)
    shape = tf.stack([row.dense_shape[0], tf.size(used, tf.int64)])
    return tf.scatter_nd(tf.stack([row.indices[:, 0], places[:-1]], 1), row.values, shape) @ rows_of(
        matrix, used
    )


def _pruned_product(row: tf.SparseTensor, values: tf.Variable, columns: tf.Variable) -> tf.Tensor:
    """Add up the votes of a bounded number of entries at a time."""
    n_items, size = values.shape[0], rows_per_block(2 * values.shape[1])
    users, items = tf.unstack(tf.cast(row.indices, tf.int32), 2, axis=1)

    def block(start: tf.Tensor | int) -> tf.Tensor:
        user, item, weight = (part[start : start + size] for part in (users, items, row.values))
        votes = rows_of(values, item) * weight[:, None]
        places = rows_of(columns, item) + user[:, None] * n_items
        return tf.math.unsorted_segment_sum(votes, places, row.dense_shape[0] * n_items)

    _, total = tf.while_loop(
        lambda start, _: start < tf.size(items),
        lambda start, total: (start + size, total + block(start)),
        (size, block(0)),
        parallel_iterations=1,
    )
    return tf.reshape(total, [-1, n_items])


def _stored(array: np.ndarray) -> tf.Variable:
    return frozen(array, tf.as_dtype(array.dtype))

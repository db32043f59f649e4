"""Scores that a user's items vote for, through an item-by-item matrix."""

from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.arrays import Floats, Ints
from ncf_tf.counting.weights import ItemWeights
from ncf_tf.scoring.base import Scorer, Users, frozen, rows_of

VOTES_PER_BLOCK = 2**21
NEGLIGIBLE = 2.0**-16
TIE_BREAK = 1e-6
"""The most that popularity adds. It orders the items that get no vote."""

_VARIABLES: WeakValueDictionary[int, tf.Variable] = WeakValueDictionary()


class ItemToItemScorer(Scorer):
    """scores = (row @ weights) * popularity^popularity_power + own_weight * row.

    The query is that row. For each of the user's items it holds floor + 2^(-age / half_life), or 1 with no
    half-life; with `by_count`, times how often the user took the item.
    """

    def __init__(
        self,
        weights: ItemWeights | None,
        popularity: Ints,
        *,
        by_count: bool,
        half_life: float | None = None,
        floor: float | None = None,
        own_weight: float | None = None,
        popularity_power: float | None = None,
    ) -> None:
        self.n_items, self._by_count = len(popularity), by_count
        self._half_life, self._floor, self._own_weight = half_life, floor or 0.0, own_weight
        self.reads = frozenset(["count"] * by_count + ["age"] * bool(half_life))
        self._weights = weights
        boost = (np.maximum(popularity, 1) / popularity.mean()) ** (popularity_power or 0)
        self._boost = frozen(boost) if popularity_power else None
        self.tie_break = tie_break(popularity, self.n_items)

    def query(self, users: Users) -> tf.SparseTensor:
        values = users.count.values if self._by_count else tf.ones_like(users.history.values)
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

    @property
    def votes_per_item(self) -> int:
        return 1 + (self._weights.values.shape[1] if self._weights else 0)

    def each_vote(self, query: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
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
        if tf.executing_eagerly():
            # Tuning and testing rank thousands of users at once, which SciPy does several times faster.
            coordinates = tuple(row.indices.numpy().astype(np.int32).T)
            rows = sparse.csr_array((row.values.numpy(), coordinates), tuple(row.dense_shape.numpy()))
            return tf.constant(self._weights.votes(rows))
        return (_whole_product if len(self._variables) == 1 else _pruned_product)(row, *self._variables)

    @cached_property
    def _variables(self) -> list[tf.Variable]:
        return [_shared(array) for array in self._weights or () if array is not None]

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return squashed(scores)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        """The votes of a history that holds the one item."""
        size = tf.size(items, tf.int64)
        indices = tf.stack([tf.range(size), tf.cast(items, tf.int64)], 1)
        row = tf.SparseTensor(indices, tf.ones([size]), [size, self.n_items])
        return tf.nn.softsign(self._votes(row) + self.tie_break)


def tie_break(popularity: Ints, n_items: int) -> tf.Variable:
    """Among equals, the popular come first, and cold items last."""
    return frozen(np.pad(popularity * (TIE_BREAK / popularity.max()), (0, n_items - len(popularity))))


def squashed(scores: tf.Tensor) -> tf.Tensor:
    """s / (1 + s), which leaves a small estimate of a chance nearly as it is; 0 for a negative score."""
    return 1 - 1 / (1 + tf.nn.relu(scores))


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
    n_items, size = values.shape[0], VOTES_PER_BLOCK // values.shape[1]
    users, items = tf.unstack(tf.cast(row.indices, tf.int32), 2, axis=1)

    def block(start: tf.Tensor | int) -> tf.Tensor:
        user, item, weight = (part[start : start + size] for part in (users, items, row.values))
        votes, places = (
            rows_of(values, item) * weight[:, None],
            rows_of(columns, item) + user[:, None] * n_items,
        )
        return tf.math.unsorted_segment_sum(votes, places, row.dense_shape[0] * n_items)

    _, total = tf.while_loop(
        lambda start, _: start < tf.size(items),
        lambda start, total: (start + size, total + block(start)),
        (size, block(0)),
        parallel_iterations=1,
    )
    return tf.reshape(total, [-1, n_items])


def _shared(array: Floats | Ints) -> tf.Variable:
    """One variable for one array, however many scorers read it."""
    variable = _VARIABLES.get(id(array))
    if variable is None:
        variable = _VARIABLES[id(array)] = frozen(array, tf.as_dtype(array.dtype))
        variable.source = array  # While the array lives, no other can have its id.
    return variable

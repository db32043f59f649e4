"""Scores from a vector for each user and each item."""

from collections.abc import Callable
from functools import cached_property

import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.data import Histories
from ncf_tf.scoring.base import DotProduct, Scorer, Users, cosines, frozen, inverse_lengths, rows_of
from ncf_tf.scoring.visitors import Visitors


class FactorScorer(Scorer):
    """score = user's vector . item's vector. The query is the first, which a request's history moves."""

    reads = frozenset()
    explains = False

    def __init__(
        self, users: Floats, items: Floats, histories: Histories, prediction: Callable[[tf.Tensor], tf.Tensor]
    ) -> None:
        self._users, self._items, self._scales = frozen(users), frozen(items), frozen(inverse_lengths(items))
        self.n_items, self._histories, self._prediction = len(items), histories, prediction

    @cached_property
    def _visitors(self) -> Visitors:
        with tf.init_scope():
            return Visitors.fit(self._histories, self._users.numpy().__getitem__)

    def query(self, users: Users) -> tf.Tensor:
        learned = rows_of(self._users, tf.maximum(users.rows, 0))
        return learned if users.requested is None else self._visitors.moved(learned, users)

    def scores(self, query: tf.Tensor) -> tf.Tensor:
        return tf.matmul(query, self._items, transpose_b=True)

    def scores_of(self, query: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(rows_of(self._items, items) * query[:, None], 2)

    @property
    def pair_cost(self) -> int:
        return int(self._items.shape[1])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return self._prediction(scores)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        return cosines(self._items.read_value(), self._scales.read_value(), items)

    def item_vectors(self) -> Floats:
        return self._items.numpy()

    def dot_product(self) -> DotProduct:
        return DotProduct(self.query, self._items.numpy())

"""The same scores for everyone."""

import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.scoring.base import Scorer, Users, frozen


class PopularityScorer(Scorer):
    """An item's score is its share of the users, from `shares` [items]."""

    reads = frozenset()
    explains = False

    def __init__(self, shares: Floats) -> None:
        self.n_items, self.shares = len(shares), frozen(shares)

    def query(self, users: Users) -> tf.Tensor:
        return users.rows

    def scores(self, query: tf.Tensor) -> tf.Tensor:
        return tf.tile(self.shares[None], [tf.size(query), 1])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return scores

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        return self.scores(items)

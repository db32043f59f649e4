"""A scorer made of scorers: they propose candidates, and a head ranks those."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.counting.trends import recent_users
from ncf_tf.data import Histories
from ncf_tf.scoring.base import DotProduct, Scorer, Users, frozen, rows_of
from ncf_tf.scoring.pairs import keys_of, look_up

PROPOSALS = 50
"""From each member."""
TREND_HALF_LIVES = (0.01, 0.05)
"""As shares of the log."""


class Candidates(NamedTuple):
    """C items for each of B users: each member's proposals in turn, so an item may be there twice."""

    items: tf.Tensor
    """[B, C], int32."""
    features: tf.Tensor
    """[B, C, F]. The members' scores come first, one column each."""
    consensus: tf.Tensor
    """[B, items]: the sum of the members' z-scores."""


class Proposer:
    """Asks the members for their best items, and describes each for the head.

    A member's score enters as asinh(z), where z is its distance from the user's mean score in standard
    deviations. That suits any model: it keeps a network's logits apart, and tames the long tail of counts.
    """

    def __init__(self, members: Sequence[Scorer], histories: Histories, allow_repeats: bool) -> None:
        self.members, self.allow_repeats, self.n_items = members, allow_repeats, histories.n_items
        columns = [np.log1p(histories.popularity)]
        if histories.times is not None:
            columns += [np.log(0.1 + recent_users(histories, life)) for life in TREND_HALF_LIVES]
        self._popularity = frozen(np.stack(columns, 1))

    def __call__(self, users: Users) -> Candidates:
        scores = tf.stack([one.scores(one.query(users))[:, : self.n_items] for one in self.members], 1)
        mean, variance = tf.nn.moments(scores, [2], keepdims=True)
        scale = tf.math.rsqrt(variance + 1e-20)
        eligible = scores
        if not self.allow_repeats:
            eligible += _dense(users.history, tf.fill(tf.shape(users.history.values), -np.inf))[:, None]
        each = min(PROPOSALS, self.n_items)
        width = each * len(self.members)
        items = tf.reshape(tf.math.top_k(eligible, each).indices, [-1, width])

        z = (tf.gather(scores, items, axis=2, batch_dims=1) - mean) * scale
        consensus = tf.matmul(scale, scores, transpose_a=True) - tf.reduce_sum(mean * scale, 1, keepdims=True)
        return Candidates(items, self.features(users, items, tf.transpose(z, [0, 2, 1])), consensus[:, 0])

    def features(self, users: Users, items: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        """[B, C, F], from the candidates [B, C] and their z-scores [B, C, members]."""
        lengths = tf.tile(tf.math.log1p(users.lengths)[:, None, None], [1, tf.shape(items)[1], 1])
        habits = [_habits(users, items, self.n_items)] if self.allow_repeats else []
        return tf.concat([tf.asinh(z), rows_of(self._popularity, items), lengths, *habits], 2)


def below(consensus: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Scores in the order of `consensus` that are at least 1 below all of a row's `logits`."""
    top = tf.maximum(tf.reduce_max(consensus, 1, keepdims=True), 1e-6)
    return consensus / top + (tf.reduce_min(logits, 1, keepdims=True) - 2)


def _dense(history: tf.SparseTensor, values: tf.Tensor) -> tf.Tensor:
    return tf.scatter_nd(history.indices, values, history.dense_shape)


def _habits(users: Users, items: tf.Tensor, n_items: int) -> tf.Tensor:
    """[B, C, 4]: whether, how often and how long ago the user took each item."""
    keys, values = keys_of(users.history.indices, n_items), (users.count.values, users.age.values + 1)
    count, age = (tf.nn.relu(look_up(keys, each, items, n_items)) for each in values)
    most = tf.math.unsorted_segment_max(users.count.values, users.history.indices[:, 0], tf.size(users.rows))
    most = tf.maximum(most, 1)[:, None]
    return tf.stack([tf.sign(count), tf.math.log1p(count), count / most, tf.math.log1p(age)], 2)


class BlendScorer(Scorer):
    """A candidate's score is the head's logit. All other items follow, in the order of the consensus."""

    def __init__(self, proposer: Proposer, head: keras.Model) -> None:
        self.proposer, self.head, members = proposer, head, proposer.members
        self._first, self.n_items = members[0], proposer.n_items
        habits = ["age", "count"] * proposer.allow_repeats
        self.reads = frozenset(habits).union(*(member.reads for member in members))
        self.explains = any(member.explains for member in members)
        self.serves_visitors = all(member.serves_visitors for member in members)

    @property
    def row_cost(self) -> int:
        return len(self.proposer.members) * (self.n_items + 8 * PROPOSALS)

    def query(self, users: Users) -> Candidates:
        return self.proposer(users)

    def scores(self, query: Candidates) -> tf.Tensor:
        items, features, consensus = query
        logits = self.head(features)
        others = below(consensus, logits)
        rows = tf.broadcast_to(tf.range(tf.shape(items)[0])[:, None], tf.shape(items))
        return tf.tensor_scatter_nd_max(others, tf.stack([rows, items], 2), logits)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(scores)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        return self._first.similarities(items)[:, : self.n_items]

    def item_vectors(self) -> Floats | None:
        return self._first.item_vectors()

    def dot_product(self) -> DotProduct | None:
        return self._first.dot_product()

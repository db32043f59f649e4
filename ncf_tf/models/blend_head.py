"""The blend's head: what it reads of each candidate, the small network that ranks them, and its training."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse, special

from ncf_tf.arrays import Bools, Floats, Ints, blocks
from ncf_tf.data import Histories
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import WIDEST_ROW, means, measure
from ncf_tf.models.popularity import recent_users
from ncf_tf.models.scorer import Scorer, Users
from ncf_tf.networks.ops import frozen, keys_of, look_up, rows_of

PROPOSALS = 50
"""From each member."""
TREND_HALF_LIVES = (0.01, 0.05)
"""As shares of the log."""
HIDDEN_UNITS = 16
STEPS, USERS_PER_STEP, RATE = 300, 128, 0.02
L2 = 3.0
"""On the loss summed over users, so it matters less the more there are."""
EXCLUDED = np.float32(-1e9)


class Proposals(NamedTuple):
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

    def __call__(self, users: Users) -> Proposals:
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
        return Proposals(items, self.features(users, items, tf.transpose(z, [0, 2, 1])), consensus[:, 0])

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


def build_head(mean: Floats, variance: Floats, seed: int = 0) -> keras.Model:
    """Features [B, C, F] -> logits [B, C]: a linear term plus one hidden layer."""
    features = keras.Input((None, len(mean)))
    x = keras.layers.Normalization(mean=mean, variance=variance)(features)
    linear = keras.layers.Dense(1, kernel_initializer="zeros", name="linear")(x)
    start = keras.initializers.GlorotNormal(seed)
    hidden = keras.layers.Dense(HIDDEN_UNITS, "relu", kernel_initializer=start, name="hidden")(x)
    deep = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="deep")(hidden)
    return keras.Model(features, keras.ops.squeeze(linear + deep, -1), name="head")


class CandidateLists(NamedTuple):
    """Each validation user's distinct candidates, padded to one length C."""

    features: Floats
    """[U, C, F]."""
    proposers: Ints
    """[U, C]: bit m is set if member m proposed the item. 0 for padding."""
    hits: Bools
    """[U, C]: whether it was held out."""
    n_targets: Ints
    items: Ints
    """[U, C]."""
    places: Ints
    """[U]: rows of the holdout."""

    @classmethod
    def of(cls, proposer: Proposer, histories: Histories, holdout: Holdout) -> "CandidateLists":
        places, parts = np.flatnonzero(histories.lengths[holdout.users]), []
        for rows in (places[block] for block in blocks(len(places), min(histories.n_items, WIDEST_ROW))):
            found = proposer(Users.of(histories, holdout.users[rows]))
            items, users = found.items.numpy(), np.arange(len(rows))[:, None]
            bits = np.repeat(1 << np.arange(len(proposer.members)), items.shape[1] // len(proposer.members))
            # One place of each item gathers the bits of all who proposed it. The others become padding.
            _, first, same = np.unique(users * histories.n_items + items, True, True)
            proposers = np.zeros(items.shape, np.int32)
            np.bitwise_or.at(proposers.ravel(), first[same.ravel()], np.tile(bits, len(rows)))
            proposers[holdout.seen[rows].toarray()[users, items]] = 0
            order = np.argsort(proposers == 0, axis=1, kind="stable")
            hits = holdout.targets[rows].toarray()[users, items] & (proposers > 0)
            parts.append([part[users, order] for part in (found.features.numpy(), proposers, hits, items)])
        width = max(np.count_nonzero(block[1], axis=1).max(initial=0) for block in parts)
        features, proposers, hits, items = (
            np.concatenate([block[:, :width] for block in part]) for part in zip(*parts, strict=True)
        )
        return cls(features, proposers, hits, holdout.n_targets[places], items, places)

    def without(self, member: int, mean: Floats) -> "CandidateLists":
        """The same with no proposal and no score from one member."""
        features, proposers = self.features.copy(), self.proposers & ~(1 << member)
        features[..., member] = mean[member]
        return self._replace(features=features, proposers=proposers, hits=self.hits & (proposers > 0))

    def logits(self, head: keras.Model) -> Floats:
        """[U, C]."""
        cost = HIDDEN_UNITS * self.items.shape[1]
        return np.concatenate([head(self.features[rows]) for rows in blocks(len(self.items), cost)])

    def best(self, scores: Floats, count: int) -> Ints:
        """[U, up to `count`]: items in the order of `scores` [U, C]."""
        order = np.argsort(np.where(self.proposers > 0, -scores, np.inf), axis=1)[:, :count]
        return np.take_along_axis(self.items, order, 1)

    def ndcg(self, scores: Floats, k: int) -> float:
        """Of the candidates in the order of `scores` [U, C]. Ties count against a hit."""
        ranked = np.where(self.proposers > 0, scores, -np.inf)
        return means(measure(ranked, sparse.csr_array(self.hits), self.n_targets, k)).get(f"ndcg@{k}", 0.0)


class HeadTrainer:
    """Minimises the cross-entropy of a softmax over each user's candidates with their held-out items."""

    def __init__(self, head: keras.Model, k: int, seed: int) -> None:
        self._head, self._k, self._rng = head, k, np.random.default_rng(seed)
        self._optimizer = keras.optimizers.Adam(RATE)
        self._optimizer.build(head.trainable_weights)
        self._step = tf.function(self._update, autograph=False)

    def _update(
        self, features: tf.Tensor, listed: tf.Tensor, targets: tf.Tensor, l2: tf.Tensor, rate: tf.Tensor
    ) -> None:
        weights = self._head.trainable_weights
        with tf.GradientTape() as tape:
            chances = tf.nn.log_softmax(tf.where(listed, self._head(features), EXCLUDED))
            loss = -tf.reduce_sum(targets * chances) / USERS_PER_STEP
            loss += l2 * tf.add_n([tf.reduce_sum(tf.square(w)) for w in weights if w.name == "kernel"])
        self._optimizer.learning_rate.assign(rate)
        self._optimizer.apply(tape.gradient(loss, weights), weights)

    def train(self, lists: CandidateLists, steps: int = STEPS) -> None:
        """Go on from the present weights, at a rate that falls to 0."""
        found, listed = lists.hits.sum(1), lists.proposers > 0
        users = np.flatnonzero(found)
        if not len(users):
            return
        # As in NDCG, a user counts by the share of a perfect list that their candidates allow.
        worth = np.minimum(found, self._k) / np.minimum(lists.n_targets, self._k)
        each = (worth / worth[users].mean() / np.maximum(found, 1)).astype(np.float32)
        l2 = tf.constant(L2 / len(users))
        for rate in RATE * (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2:
            batch = self._rng.choice(users, USERS_PER_STEP)
            targets = lists.hits[batch] * each[batch, None]
            self._step(lists.features[batch], listed[batch], targets, l2, tf.constant(rate, tf.float32))

    def calibrate(self, lists: CandidateLists) -> None:
        """A softmax ignores the bias. Set it so that a usual user's chances add up to about 1."""
        totals = special.logsumexp(np.where(lists.proposers > 0, lists.logits(self._head), EXCLUDED), 1)
        self._head.get_layer("linear").bias.assign_sub([np.median(totals[lists.hits.any(1)])])

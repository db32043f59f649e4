"""The blend's head: a small network that ranks candidates, and how it learns from validation rows."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.evaluation import Holdout
from ncf_tf.evaluation.metrics import measure
from ncf_tf.evaluation.ranking import users_per_block
from ncf_tf.scoring import Users
from ncf_tf.scoring.blend import Proposer

HIDDEN_UNITS = 16
STEPS, USERS_PER_STEP, RATE = 300, 128, 0.02
L2 = 3.0
"""On the loss summed over users, so it matters less the more there are."""
EXCLUDED = np.float32(-1e9)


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
        places, blocks = np.flatnonzero(histories.lengths[holdout.users]), []
        for rows in np.array_split(places, len(places) // users_per_block(histories.n_items) + 1):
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
            blocks.append([part[users, order] for part in (found.features.numpy(), proposers, hits, items)])
        width = max(np.count_nonzero(block[1], axis=1).max(initial=0) for block in blocks)
        features, proposers, hits, items = (
            np.concatenate([block[:, :width] for block in part]) for part in zip(*blocks, strict=True)
        )
        return cls(features, proposers, hits, holdout.n_targets[places], items, places)

    def without(self, member: int, mean: Floats) -> "CandidateLists":
        """The same with no proposal and no score from one member."""
        features, proposers = self.features.copy(), self.proposers & ~(1 << member)
        features[..., member] = mean[member]
        return self._replace(features=features, proposers=proposers, hits=self.hits & (proposers > 0))

    def logits(self, head: keras.Model) -> Floats:
        blocks = np.array_split(self.features, len(self.features) // 1024 + 1)
        return np.concatenate([head(block) for block in blocks])

    def best(self, scores: Floats, count: int) -> Ints:
        """[U, up to `count`]: items in the order of `scores` [U, C]."""
        order = np.argsort(np.where(self.proposers > 0, -scores, np.inf), axis=1)[:, :count]
        return np.take_along_axis(self.items, order, 1)

    def ndcg(self, scores: Floats, k: int) -> float:
        """Of the candidates in the order of `scores` [U, C]. Ties count against a hit."""
        ranked = np.where(self.proposers > 0, scores, -np.inf)
        users, places = np.nonzero(self.hits)
        ranks = np.empty(len(users), int)
        for block in np.array_split(np.arange(len(users)), len(users) // 4096 + 1):
            ranks[block] = (ranked[users[block]] >= ranked[users[block], places[block], None]).sum(1) - 1
        return measure(users, ranks, self.n_targets, k).means().get(f"ndcg@{k}", 0.0)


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

"""The blend's head: the small network that ranks the candidates, and its training."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse, special

from ncf_tf.arrays import Bools, Floats, Ints, blocks
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import WIDEST_ROW, means, measure
from ncf_tf.models.proposals import Proposer
from ncf_tf.models.scorer import Users

HIDDEN_UNITS = 16
STEPS, USERS_PER_STEP, RATE = 300, 128, 0.02
L2, ENOUGH_USERS = 3.0, 700
"""On the loss summed over users. It rises where they are fewer, since a few days' users share their luck."""
EXCLUDED = np.float32(-1e9)


def below(consensus: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Scores in the order of `consensus` that are at least 1 below all of a row's `logits`."""
    top = tf.maximum(tf.reduce_max(consensus, 1, keepdims=True), 1e-6)
    return consensus / top + (tf.reduce_min(logits, 1, keepdims=True) - 2)


def build_head(mean: Floats, variance: Floats, ranks_cold: bool, seed: int = 0) -> keras.Model:
    """Features [B, C, F] -> logits [B, C]: a linear term plus one hidden layer.

    With `ranks_cold`, the last feature is added as it is: the usual logit of a cold item.
    """
    features = keras.Input((None, len(mean)))
    x = keras.layers.Normalization(mean=mean, variance=variance)(features)
    linear = keras.layers.Dense(1, kernel_initializer="zeros", name="linear")(x)
    start = keras.initializers.GlorotNormal(seed)
    hidden = keras.layers.Dense(HIDDEN_UNITS, "relu", kernel_initializer=start, name="hidden")(x)
    deep = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="deep")(hidden)
    logits = keras.ops.squeeze(linear + deep, -1)
    return keras.Model(features, logits + features[..., -1] if ranks_cold else logits, name="head")


class CandidateLists(NamedTuple):
    """Each validation user's distinct candidates, padded to one length C."""

    features: Floats
    """[U, C, F]."""
    proposers: Ints
    """[U, C]: bit m is set if member m proposed the item, and the next for a cold one. 0 for padding."""
    hits: Bools
    """[U, C]: whether it was held out."""
    n_targets: Ints

    @classmethod
    def of(cls, proposer: Proposer, holdout: Holdout) -> "CandidateLists":
        histories, n_members = proposer.members[0].log.histories, len(proposer.members)
        places, parts = np.flatnonzero(histories.lengths[holdout.users]), []
        for rows in (places[block] for block in blocks(len(places), min(proposer.n_items, WIDEST_ROW))):
            found = proposer(Users.of(histories, holdout.users[rows]))
            items, users = found.items.numpy(), np.arange(len(rows))[:, None]
            bits = 1 << np.minimum(np.arange(items.shape[1]) // proposer.each, n_members)
            # One place of each item gathers the bits of all who proposed it. The others become padding.
            _, first, same = np.unique(users * proposer.n_items + items, True, True)
            proposers = np.zeros(items.shape, np.int32)
            np.bitwise_or.at(proposers.ravel(), first[same.ravel()], np.tile(bits, len(rows)))
            proposers[holdout.seen[rows].toarray()[users, items]] = 0
            order = np.argsort(proposers == 0, axis=1, kind="stable")
            hits = holdout.targets[rows].toarray()[users, items] & (proposers > 0)
            own = (part[users, order] for part in (found.features.numpy(), proposers, hits))
            parts.append(cls(*own, holdout.n_targets[rows]))  # type: ignore[call-arg]
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence["CandidateLists"]) -> "CandidateLists":
        """The users of all, as wide as the longest list."""
        width = max(np.count_nonzero(part.proposers, axis=1).max(initial=0) for part in parts)

        def fitted(x: np.ndarray) -> np.ndarray:
            if x.ndim == 1:
                return x
            lacking = width - x.shape[1]
            return np.pad(x, [(0, 0), (0, lacking), (0, 0)][: x.ndim]) if lacking > 0 else x[:, :width]

        return cls(*(np.concatenate(list(map(fitted, column))) for column in zip(*parts, strict=True)))

    def without(self, member: int, mean: Floats) -> "CandidateLists":
        """The same with no proposal and no score from one member."""
        features, proposers = self.features.copy(), self.proposers & ~(1 << member)
        features[..., member] = mean[member]
        return self._replace(features=features, proposers=proposers, hits=self.hits & (proposers > 0))

    def logits(self, head: keras.Model) -> Floats:
        """[U, C]."""
        cost = HIDDEN_UNITS * self.hits.shape[1]
        return np.concatenate([head(self.features[rows]) for rows in blocks(len(self.hits), cost)])

    def ndcg(self, scores: Floats, k: int) -> float:
        """Of the candidates in the order of `scores` [U, C]. Ties count against a hit."""
        ranked = np.where(self.proposers > 0, scores, -np.inf)
        return means(measure(ranked, sparse.csr_array(self.hits), self.n_targets, k)).get(f"ndcg@{k}", 0.0)


class HeadTrainer:
    """Minimises the cross-entropy of a softmax over each user's candidates with their held-out items."""

    def __init__(self, head: keras.Model, k: int, seed: int, users: float) -> None:
        """`users` is how many different ones have a held-out item among their candidates."""
        self._l2 = tf.constant(L2 * max(1, ENOUGH_USERS / users) / users, tf.float32)
        self._head, self._k, self._rng = head, k, np.random.default_rng(seed)
        self._optimizer = keras.optimizers.Adam(RATE)
        self._optimizer.build(head.trainable_weights)
        self._step = tf.function(self._update, autograph=False)

    def _update(self, features: tf.Tensor, listed: tf.Tensor, targets: tf.Tensor, rate: tf.Tensor) -> None:
        weights = self._head.trainable_weights
        with tf.GradientTape() as tape:
            chances = tf.nn.log_softmax(tf.where(listed, self._head(features), EXCLUDED))
            loss = -tf.reduce_sum(targets * chances) / USERS_PER_STEP
            loss += self._l2 * tf.add_n([tf.reduce_sum(tf.square(w)) for w in weights if w.name == "kernel"])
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
        for rate in RATE * (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2:
            batch = self._rng.choice(users, USERS_PER_STEP)
            targets = lists.hits[batch] * each[batch, None]
            self._step(lists.features[batch], listed[batch], targets, tf.constant(rate, tf.float32))

    def calibrate(self, lists: CandidateLists) -> None:
        """A softmax ignores the bias. Set it so that a usual user's chances add up to about 1."""
        totals = special.logsumexp(np.where(lists.proposers > 0, lists.logits(self._head), EXCLUDED), 1)
        self._head.get_layer("linear").bias.assign_sub([np.median(totals[lists.hits.any(1)])])

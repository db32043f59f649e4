"""Cold items, which the catalogue has and no event: what features say of them, and their ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse
from scipy.sparse.linalg import lsqr

from ncf_tf.arrays import Floats, shared
from ncf_tf.data import Interactions
from ncf_tf.data.catalogue import LAUNCH
from ncf_tf.models.baseline import tie_break
from ncf_tf.models.content import FeatureMatrix, taste
from ncf_tf.models.popularity import recent_users
from ncf_tf.models.scorer import Budget, Candidates, Scorer, State, Users
from ncf_tf.networks.ops import frozen, rows_of
from ncf_tf.training.session import Session

FOLDS, RIDGE, ITERATIONS = 4, 2.0, 30
FAVOURITES = 100
RECENT_ITEMS, RECENT_SHARE = 3.0, 0.05
"""Half-lives: in a user's history, and as a share of the log."""


class ColdHead(NamedTuple):
    """logit = log softmax(weights . features) + log odds + offset. The softmax sums to 1 over warm items."""

    weights: tuple[float, ...] = (1.5, 1.5, 0.5, 0.5)
    """Of each of the `ColdItems.features`."""
    odds: tuple[float, ...] = (0.1, 1.0, 0.01)
    """By status (undated, launch, dormant): how often such an item is taken, beside a warm one like it."""
    offset: float | None = None
    """From the log of a chance to the warm scorer's scale. If that is unknown, cold items come last."""


class ColdItems:
    """What features alone say of each item. An item's own events play no part."""

    def __init__(self, log: Interactions) -> None:
        self.n_warm, self.n_items, histories = len(log.item_ids), len(log.all_item_ids), log.histories
        self.status, self._tie_break = log.cold_status, tie_break(histories.sales, self.n_items)
        self._is_launch = frozen(self.status == LAUNCH, tf.bool)
        self.matrix = shared(FeatureMatrix, log.features) if log.features else None
        self.row_cost = 3 * (self.n_items + (self.matrix.n_features if self.matrix else 0))
        if log.features is None:
            return
        matrix = log.features.matrix
        # An item's mean of some value is over its features, each of which has the mean of its items.
        per_feature, per_item = 1 / abs(matrix).sum(0), 1 / np.maximum(abs(matrix).sum(1), 1e-6)
        own = (matrix * matrix) @ per_feature
        lately = 0 if histories.times is None else recent_users(histories, RECENT_SHARE) / RECENT_SHARE
        self._sales = frozen(expected_log_sales(matrix, (histories.sales + lately).astype(float)))
        self._per_feature, self._per_item, self._own = map(
            frozen, (per_feature, per_item * histories.n_items, own)
        )

    def features(self, users: Users, favourites: tf.Tensor, known: tf.Tensor) -> list[tf.Tensor]:
        """Four values, each [B, items]. `favourites` [B, F] are the model's best items for `known` users.

        They are an item's cosine with the user's whole history, and with their latest items; how far it is
        like those favourites; and how well items like it sell.
        """
        zeros = tf.zeros([tf.size(known), self.n_items])
        if self.matrix is None:
            return [zeros] * len(ColdHead().weights)
        size, width = tf.unstack(tf.shape(favourites), 2)
        shares = tf.math.l2_normalize(tf.math.rsqrt(tf.range(width, dtype=tf.float32) + 5)) ** 2
        shares = tf.reshape(tf.cast(known, tf.float32)[:, None] * shares, [-1])
        rows, items = tf.range(size * width) // width, tf.reshape(favourites, [-1])
        profiles = [
            taste(self.matrix, users, None),
            taste(self.matrix, users, RECENT_ITEMS),
            self.matrix.profiles(rows, items, shares, size) * self._per_feature,
        ]
        whole, recent, alike = tf.split(self.matrix.matches(tf.concat(profiles, 0)), 3)
        alike = tf.tensor_scatter_nd_sub(
            alike, tf.stack([rows, items], 1), shares * rows_of(self._own, items)
        )
        return [whole, recent, tf.math.log(0.05 + tf.nn.relu(alike) * self._per_item), zeros + self._sales]

    def log_chances(self, features: Sequence[tf.Tensor], weights: Sequence[float]) -> tf.Tensor:
        """[B, items]: a softmax of the weighted features, which sums to 1 over the warm items."""
        logits = self._tie_break + sum(w * feature for w, feature in zip(weights, features, strict=True))
        return logits - tf.reduce_logsumexp(logits[:, : self.n_warm], 1, keepdims=True)

    def similarities(self, scorer: Scorer, items: tf.Tensor) -> tf.Tensor:
        """A cold item goes by its features. Among a warm one's neighbours, only launches compete."""
        n_warm = self.n_warm
        warm = scorer.similarities(tf.minimum(items, n_warm - 1))[:, :n_warm]
        cosines = self.matrix.cosines(items) if self.matrix else tf.zeros([tf.size(items), 1])
        cosines = cosines * 0.999 + self._tie_break
        lowest, nearest = tf.reduce_min(warm, 1, keepdims=True), tf.math.top_k(warm, 2).values[:, 1:]
        cold = cosines[:, n_warm:]
        cold = tf.where(self._is_launch & (cold > 0), cold * nearest, cold * (lowest + 1) - 1)
        return tf.where(items[:, None] < n_warm, tf.concat([warm, cold], 1), cosines)


class _Query(NamedTuple):
    users: Users
    warm: Any
    has_warm_items: tf.Tensor


class ColdItemScorer(Scorer):
    """The scores of `warm`, followed by those of the cold items.

    A visitor who has only seen cold items gets every item scored as a cold one is.
    """

    def __init__(self, warm: Scorer) -> None:
        super().__init__(log := warm.log, warm.allow_repeats)
        self.warm, self.head, self.n_items = warm, ColdHead(**warm.cold_head or {}), len(log.all_item_ids)
        self.reads, self.explains = warm.reads | {"age"}, warm.explains
        self.serves_visitors = warm.serves_visitors
        # Where cold items come last, a short list never reaches them.
        self.has_index = warm.has_index and self.head.offset is None
        self._cold = ColdItems(log)
        self._odds = frozen(np.pad(np.log(self.head.odds)[self._cold.status], (warm.n_items, 0)))

    @property
    def row_cost(self) -> int:
        return self.warm.row_cost + self._cold.row_cost

    @property
    def pair_cost(self) -> int:
        return max(self.warm.pair_cost, self.n_items)

    def query(self, users: Users) -> _Query:
        own = users.among(self.warm.n_items)
        return _Query(users, self.warm.query(own), own.lengths > 0)

    def scores(self, query: _Query) -> tf.Tensor:
        warm, n_warm = self.warm.scores(query.warm), self.warm.n_items
        favourites = tf.math.top_k(warm, min(FAVOURITES, n_warm)).indices
        features = self._cold.features(query.users, favourites, query.has_warm_items)
        logits = self._cold.log_chances(features, self.head.weights) + self._odds
        if self.head.offset is None:
            logits = (1 + tf.nn.softsign(logits / 8)) / 2
            cold = logits[:, n_warm:] + (tf.reduce_min(warm, 1, keepdims=True) - 1)
        else:
            logits += self.head.offset
            cold = logits[:, n_warm:]
        return tf.where(query.has_warm_items[:, None], tf.concat([warm, cold], 1), logits)

    def scores_of(self, query: _Query, items: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            tf.reduce_all(items < self.warm.n_items) & tf.reduce_all(query.has_warm_items),
            lambda: self.warm.scores_of(query.warm, items),
            lambda: Scorer.scores_of(self, query, items),
        )

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.warm.prediction(scores), 0, 1)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        return self._cold.similarities(self.warm, items)

    def item_vectors(self) -> Floats | None:
        return self.warm.item_vectors()

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        return self.warm.candidates(users.among(self.warm.n_items), count, budget)

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        return self.warm.candidates_cost(budget, longest)

    def fit_more(self, log: Interactions, stage: str, session: Session) -> Scorer:
        return with_cold_items(self.warm.fit_more(log, stage, session))

    def state(self) -> State:
        return self.warm.state()


def with_cold_items(scorer: Scorer) -> Scorer:
    """The scorer, extended if need be to the catalogue's items that have no event."""
    return scorer if scorer.n_items == len(scorer.log.all_item_ids) else ColdItemScorer(scorer)


def expected_log_sales(features: sparse.csr_array, users: Floats) -> Floats:
    """A ridge regression of log `users`, which the first rows of `features` have, for all of its rows.

    Those first rows are each predicted by a fit that left them out, so they are on a par with the others.
    """
    sales, fold = np.log(users / users.mean() + 0.1), np.arange(len(users)) % FOLDS
    sales, expected = sales - sales.mean(), np.zeros(features.shape[0], np.float32)
    for number in range(FOLDS):
        rows, others = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        predicted = features @ lsqr(features[rows], sales[rows], RIDGE**0.5, iter_lim=ITERATIONS)[0]
        expected[others] = predicted[others]
        expected[len(users) :] += predicted[len(users) :] / FOLDS
    return expected

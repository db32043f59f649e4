"""Lets any scorer rank cold items: those of the catalogue that have no event yet."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.counting.expected_sales import expected_log_sales
from ncf_tf.counting.trends import recent_users
from ncf_tf.data import Interactions
from ncf_tf.data.catalogue import LAUNCH
from ncf_tf.scoring.base import Scorer, Users, frozen, rows_of
from ncf_tf.scoring.content import taste
from ncf_tf.scoring.features import FeatureMatrix
from ncf_tf.scoring.item_to_item import tie_break

FAVOURITES = 100
RECENT_ITEMS, RECENT_SHARE = 3.0, 0.05
"""Half-lives: in a user's history, and as a share of the log."""


class ColdHead(NamedTuple):
    """logit = log softmax(weights . clues) + log trust + offset. The softmax sums to 1 over warm items."""

    weights: tuple[float, ...] = (1.5, 1.5, 0.5, 0.5)
    """Of each of the `Clues`."""
    trust: tuple[float, ...] = (0.1, 1.0, 0.01)
    """By status (undated, launch, dormant): how often such an item is taken, beside a warm one like it."""
    offset: float | None = None
    """From the log of a chance to the warm scorer's scale. If that is unknown, cold items come last."""


class Clues:
    """What features alone say of each item for a user. An item's own events play no part in its clues.

    They are its cosine with the user's whole history, and with their latest items; how far it is like the
    items that the model would recommend to them; and how well items like it sell.
    """

    def __init__(self, interactions: Interactions) -> None:
        assert interactions.features is not None
        self.features, histories = FeatureMatrix.shared(interactions.features), interactions.histories
        matrix = interactions.features.matrix
        # An item's mean of some value is over its features, each of which has the mean of its items.
        per_feature, per_item = 1 / abs(matrix).sum(0), 1 / np.maximum(abs(matrix).sum(1), 1e-6)
        own = (matrix * matrix) @ per_feature
        lately = 0 if histories.times is None else recent_users(histories, RECENT_SHARE) / RECENT_SHARE
        self._sales = frozen(expected_log_sales(matrix, (histories.popularity + lately).astype(float)))
        self._per_feature, self._per_item, self._own = map(
            frozen, (per_feature, per_item * histories.n_items, own)
        )

    def __call__(self, users: Users, favourites: tf.Tensor, known: tf.Tensor) -> list[tf.Tensor]:
        """Each [B or 1, items]. `favourites` [B, F] are the model's best items, for users who are `known`."""
        size, width = tf.unstack(tf.shape(favourites), 2)
        shares = tf.math.l2_normalize(tf.math.rsqrt(tf.range(width, dtype=tf.float32) + 5)) ** 2
        shares = tf.reshape(tf.cast(known, tf.float32)[:, None] * shares, [-1])
        rows, items = tf.range(size * width) // width, tf.reshape(favourites, [-1])
        profiles = [
            taste(self.features, users, None),
            taste(self.features, users, RECENT_ITEMS),
            self.features.profiles(rows, items, shares, size) * self._per_feature,
        ]
        whole, recent, alike = tf.split(self.features.matches(tf.concat(profiles, 0)), 3)
        alike = tf.tensor_scatter_nd_sub(
            alike, tf.stack([rows, items], 1), shares * rows_of(self._own, items)
        )
        return [whole, recent, tf.math.log(0.05 + tf.nn.relu(alike) * self._per_item), self._sales[None]]


class Query(NamedTuple):
    users: Users
    warm: Any
    has_warm_items: tf.Tensor


class ColdItemScorer(Scorer):
    """The scores of `warm`, followed by those of the cold items.

    A visitor who has only seen cold items gets every item scored as a cold one is.
    """

    def __init__(self, warm: Scorer, interactions: Interactions, head: ColdHead) -> None:
        self.warm, self.head, self.n_items = warm, head, len(interactions.all_item_ids)
        self.reads, self.explains = warm.reads | {"age"}, warm.explains
        self.serves_visitors = warm.serves_visitors
        self._clues = interactions.features and Clues(interactions)
        status = interactions.cold_status
        self._trust = frozen(np.pad(np.log(head.trust)[status], (warm.n_items, 0)))
        self._is_launch = frozen(status == LAUNCH, tf.bool)
        self._tie_break = tie_break(interactions.histories.popularity, self.n_items)

    @property
    def row_cost(self) -> int:
        return self.warm.row_cost + 3 * (
            self.n_items + (self._clues.features.n_features if self._clues else 0)
        )

    @property
    def pair_cost(self) -> int:
        return max(self.warm.pair_cost, self.n_items)

    def query(self, users: Users) -> Query:
        own = users.among(self.warm.n_items)
        return Query(users, self.warm.query(own), own.lengths > 0)

    def scores(self, query: Query) -> tf.Tensor:
        warm, n_warm = self.warm.scores(query.warm), self.warm.n_items
        logits = tf.zeros([tf.shape(warm)[0], 1]) + self._tie_break
        if self._clues:
            favourites = tf.math.top_k(warm, min(FAVOURITES, n_warm)).indices
            clues = self._clues(query.users, favourites, query.has_warm_items)
            logits += sum(weight * clue for weight, clue in zip(self.head.weights, clues, strict=True))
        logits += self._trust - tf.reduce_logsumexp(logits[:, :n_warm], 1, keepdims=True)
        if self.head.offset is None:
            logits = (1 + tf.nn.softsign(logits / 8)) / 2
            cold = logits[:, n_warm:] + (tf.reduce_min(warm, 1, keepdims=True) - 1)
        else:
            logits += self.head.offset
            cold = logits[:, n_warm:]
        return tf.where(query.has_warm_items[:, None], tf.concat([warm, cold], 1), logits)

    def scores_of(self, query: Query, items: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            tf.reduce_all(items < self.warm.n_items) & tf.reduce_all(query.has_warm_items),
            lambda: self.warm.scores_of(query.warm, items),
            lambda: Scorer.scores_of(self, query, items),
        )

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.warm.prediction(scores), 0, 1)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        """A cold item goes by its features. Among a warm one's neighbours, only launches compete."""
        n_warm = self.warm.n_items
        warm = self.warm.similarities(tf.minimum(items, n_warm - 1))
        cosines = self._clues.features.cosines(items) if self._clues else tf.zeros([tf.size(items), 1])
        cosines = cosines * 0.999 + self._tie_break
        lowest, nearest = tf.reduce_min(warm, 1, keepdims=True), tf.math.top_k(warm, 2).values[:, 1:]
        cold = cosines[:, n_warm:]
        cold = tf.where(self._is_launch & (cold > 0), cold * nearest, cold * (lowest + 1) - 1)
        return tf.where(items[:, None] < n_warm, tf.concat([warm, cold], 1), cosines)

    def item_vectors(self) -> Floats | None:
        return self.warm.item_vectors()

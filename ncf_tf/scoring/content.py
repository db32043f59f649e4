"""Scores from what items are, and not from who took them."""

import numpy as np
import tensorflow as tf

from ncf_tf.data import Interactions
from ncf_tf.data.catalogue import DORMANT, LAUNCH
from ncf_tf.scoring.base import Scorer, Users, frozen
from ncf_tf.scoring.features import FeatureMatrix
from ncf_tf.scoring.item_to_item import TIE_BREAK, tie_break

DORMANT_SHARE = 0.1


def taste(features: FeatureMatrix, users: Users, half_life: float | None, floor: float = 0) -> tf.Tensor:
    """[B, features], of length 1: the sum of a user's items, each counting floor + 2^(-age / half_life)."""
    weights = floor + users.recency(half_life) if half_life else tf.ones_like(users.history.values)
    rows, items = tf.unstack(users.history.indices, 2, axis=1)
    return tf.math.l2_normalize(features.profiles(rows, items, weights, tf.size(users.rows)), 1)


class ContentScorer(Scorer):
    """scores = cosine(the user's taste, item) * popularity^popularity_power, for cold items too."""

    def __init__(
        self,
        interactions: Interactions,
        half_life: float | None = None,
        floor: float | None = None,
        popularity_power: float | None = None,
    ) -> None:
        popularity, status = interactions.histories.popularity, interactions.cold_status
        self._features = FeatureMatrix.shared(interactions.features) if interactions.features else None
        self.n_items, self._half_life, self._floor = len(interactions.all_item_ids), half_life, floor or 0.0
        self.reads = frozenset(["age"] * bool(half_life))
        # A launch has had no chance to sell, so it counts as an average item.
        users = np.append(popularity, np.where(status == LAUNCH, popularity.mean(), 0))
        boost = ((users + 1) / (popularity.mean() + 1)) ** (popularity_power or 0)
        boost[len(popularity) :][status == DORMANT] *= DORMANT_SHARE
        self._boost, self._tie_break = frozen(boost), tie_break(popularity, self.n_items)

    @property
    def row_cost(self) -> int:
        return self.n_items + (self._features.n_features if self._features else 0)

    def query(self, users: Users) -> tf.Tensor:
        if self._features is None:
            return tf.zeros([tf.size(users.rows), 1])
        return taste(self._features, users, self._half_life, self._floor)

    def scores(self, query: tf.Tensor) -> tf.Tensor:
        return (self._features.matches(query) if self._features else query) * self._boost + self._tie_break

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.nn.softsign(tf.nn.relu(scores))

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        cosines = self._features.cosines(items) if self._features else tf.zeros([tf.size(items), 1])
        return cosines * (1 - TIE_BREAK) + self._tie_break

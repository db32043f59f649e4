"""Nearest neighbours by what the items are, and not by who took them."""

from typing import ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field

from ncf_tf.arrays import shared
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.catalogue import DORMANT, LAUNCH
from ncf_tf.data.features import Features
from ncf_tf.models.baseline import RECENCY, TIE_BREAK, Baseline, BaselineScorer, Grid, tie_break
from ncf_tf.models.scorer import Users
from ncf_tf.networks.ops import CompressedRows, frozen, rows_of

DORMANT_SHARE = 0.1
PROFILES_AT_ONCE = 16
"""From 32 columns on, TensorFlow's sparse product takes another path, which is several times slower."""


class FeatureMatrix:
    """The items' features as a sparse [items, features]: from items to a profile of features, and back."""

    def __init__(self, features: Features) -> None:
        matrix = features.matrix
        self.n_items, self.n_features = matrix.shape
        self._rows, self._values = CompressedRows(matrix.indptr, matrix.indices), frozen(matrix.data)
        self._indices = frozen(np.stack(matrix.tocoo().coords, 1), tf.int64)

    def profiles(
        self, users: tf.Tensor, items: tf.Tensor, weights: tf.Tensor, n_users: tf.Tensor
    ) -> tf.Tensor:
        """[B, features]: for each user, the weighted sum of their items' rows. The arguments are entries."""
        (entries, features), places = self._rows.of(tf.cast(items, tf.int32))
        slots = tf.gather(tf.cast(users, tf.int32), entries) * self.n_features + features
        values = tf.gather(weights, entries) * rows_of(self._values, places)
        return tf.reshape(
            tf.math.unsorted_segment_sum(values, slots, n_users * self.n_features), [-1, self.n_features]
        )

    def matches(self, profiles: tf.Tensor) -> tf.Tensor:
        """[B, features] -> each item's dot product with each profile, [B, items]."""
        shape, size = tf.constant([self.n_items, self.n_features], tf.int64), tf.shape(profiles)[0]

        def product(part: tf.Tensor) -> tf.Tensor:
            sparse = {"a_indices": self._indices, "a_values": self._values, "a_shape": shape}
            return tf.transpose(tf.raw_ops.SparseTensorDenseMatMul(**sparse, b=tf.transpose(part)))

        count = tf.maximum(-(-size // PROFILES_AT_ONCE), 1)
        each = -(-size // count)
        padded = tf.pad(profiles, [[0, count * each - size], [0, 0]])
        parts = tf.map_fn(product, tf.reshape(padded, [count, each, self.n_features]))
        return tf.reshape(parts, [-1, self.n_items])[:size]

    def cosines(self, items: tf.Tensor) -> tf.Tensor:
        """Item rows [B] -> [B, items]."""
        size = tf.size(items)
        return tf.minimum(self.matches(self.profiles(tf.range(size), items, tf.ones([size]), size)), 1)


def taste(features: FeatureMatrix, users: Users, half_life: float | None, floor: float = 0) -> tf.Tensor:
    """[B, features], of length 1: the sum of a user's items, each counting floor + 2^(-age / half_life)."""
    weights = users.weights * (floor + users.recency(half_life) if half_life else 1)
    rows, items = tf.unstack(users.history.indices, 2, axis=1)
    return tf.math.l2_normalize(features.profiles(rows, items, weights, tf.size(users.rows)), 1)


class ContentScorer(BaselineScorer):
    """scores = cosine(the user's taste, item) * popularity^popularity_power, for cold items too."""

    def prepare(self) -> None:
        log, popularity, status = self.log, self.log.histories.popularity, self.log.cold_status
        self._features = shared(FeatureMatrix, log.features) if log.features else None
        self.n_items = len(log.all_item_ids)
        self._half_life = self.model.half_life
        self._floor = self.model.floor or 0.0
        self.reads = frozenset(["age"] * bool(self._half_life))
        # A launch has had no chance to sell, so it counts as an average item.
        users = np.append(popularity, np.where(status == LAUNCH, popularity.mean(), 0))
        boost = ((users + 1) / (popularity.mean() + 1)) ** (self.model.popularity_power or 0)
        boost[len(popularity) :][status == DORMANT] *= DORMANT_SHARE
        self._boost, self._tie_break = frozen(boost), tie_break(log.histories.sales, self.n_items)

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


class Content(Baseline):
    """score = cosine(the sum of the user's items, item) * popularity ^ popularity_power.

    An item is the TF-IDF vector of its title and of its row in the catalogue, so it needs no events. In the
    sum it counts floor + 2^(-age / half_life). Settings left at None are chosen on validation rows.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.
        popularity_power: Above 0 favours popular items.

    Example:
        >>> train = ncf_tf.load("orders.csv", items="products.csv")
        >>> ncf_tf.Recommender(ncf_tf.Content()).fit(train).similar("just-launched")
    """

    scorer: ClassVar[type[BaselineScorer]] = ContentScorer

    popularity_power: float | None = Field(default=None, ge=-2, le=2)
    half_life: float | None = Field(default=None, gt=0)
    floor: float | None = Field(default=None, ge=0)

    def lacks(self, log: Interactions, allow_repeats: bool) -> str | None:
        return None if log.features else "--items, or titles, that some items have in common"

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"popularity_power": (0, 0.1, 0.25, 0.5, 1), **({} if histories.ages is None else RECENCY)}

"""The items' features as TensorFlow state: from items to a profile of features, and back."""

from weakref import WeakValueDictionary

import numpy as np
import tensorflow as tf

from ncf_tf.data.features import ItemFeatures
from ncf_tf.scoring.base import CompressedRows, frozen, rows_of

PROFILES_AT_ONCE = 16
"""From 32 columns on, TensorFlow's sparse product takes another path, which is several times slower."""


class FeatureMatrix:
    """[items, features], sparse."""

    def __init__(self, features: ItemFeatures) -> None:
        self.source, matrix = features, features.matrix
        self.n_items, self.n_features = matrix.shape
        self._rows, self._values = CompressedRows(matrix.indptr, matrix.indices), frozen(matrix.data)
        self._indices = frozen(np.stack(matrix.tocoo().coords, 1), tf.int64)

    @classmethod
    def shared(cls, features: ItemFeatures) -> "FeatureMatrix":
        """One copy, however many scorers read it."""
        return _IN_USE.get(features) or _IN_USE.setdefault(features, cls(features))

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


_IN_USE: WeakValueDictionary[ItemFeatures, FeatureMatrix] = WeakValueDictionary()

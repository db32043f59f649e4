"""HistoryMF's layers. Sparse inputs are [B, items], and those of one batch have the same entries."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from ncf_tf.networks.layers import Embedding, Shape, normal, serializable
from ncf_tf.networks.sparse import as_sparse, sparse_product, unit_rows

HALF_LIVES = (1.0, 5.0, 25.0)
"""In items. One more time scale weighs the whole history alike."""
SCALES = len(HALF_LIVES) + 1
NEGLIGIBLE = 2.0**-6


@serializable
class TimeScales(keras.Layer):
    """[history, age] -> [SCALES * B, items]: unit-length rows weighted 2^(-age / half-life).

    An entry whose strength is 0 is absent. With `by_strength`, strengths weigh the last time scale.
    """

    def __init__(self, by_strength: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.by_strength = by_strength

    def call(self, inputs: Sequence[tf.SparseTensor]) -> tf.SparseTensor:
        history = as_sparse(inputs[0])
        ages, n_users = as_sparse(inputs[1], history).values, history.dense_shape[0]
        users, items, present = history.indices[:, 0], history.indices[:, 1], history.values > 0
        newest = tf.math.unsorted_segment_min(tf.where(present, ages, 1e9), users, n_users)
        since = tf.maximum(ages - tf.gather(newest, users), 0)
        lasting = tf.maximum(history.values, NEGLIGIBLE) if self.by_strength else tf.ones_like(since)
        weights = tf.stack([*(2 ** (-since / half_life) for half_life in HALF_LIVES), lasting])
        kept = tf.where(present & (weights >= NEGLIGIBLE))
        scale, entry = kept[:, 0], kept[:, 1]
        indices = tf.stack([scale * n_users + tf.gather(users, entry), tf.gather(items, entry)], 1)
        shape = history.dense_shape * [SCALES, 1]
        return unit_rows(tf.SparseTensor(indices, tf.gather_nd(weights, kept), shape))

    def compute_output_spec(self, inputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, sparse=True)


@serializable
class ItemVectors(Embedding):
    """One table for two uses: ids [B, G] -> [B, G, D], and `TimeScales` -> weighted sums [B, SCALES, D]."""

    def call(self, inputs: tf.Tensor | tf.SparseTensor, training: bool = False) -> tf.Tensor:
        if isinstance(inputs, tf.SparseTensor):
            sums = sparse_product(inputs, self.embeddings, training)
            return tf.transpose(tf.reshape(sums, [SCALES, -1, self.output_dim]), [1, 0, 2])
        return super().call(inputs, training)

    def compute_output_spec(self, inputs: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((None, SCALES if inputs.sparse else None, self.output_dim))


@serializable
class GatedSum(keras.Layer):
    """[B, SCALES, D] -> [B, D], with gates, so that each unit learns its own weights by age."""

    def build(self, shape: Shape) -> None:
        self.gates = self.add_weight(shape[1:], keras.initializers.Constant(0.5), name="gates")

    def call(self, scales: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(scales * self.gates, 1)


@serializable
class RepeatBonus(keras.Layer):
    """[age, count] -> a sparse bonus for each of the user's items, from how lately and often they took it."""

    def build(self, shapes: Sequence[Shape]) -> None:
        self.first = self.add_weight((7, 32), normal(0.3), name="first")
        self.second = self.add_weight((32, 1), "zeros", name="second")

    def call(self, inputs: Sequence[tf.SparseTensor]) -> tf.SparseTensor:
        count = as_sparse(inputs[1])
        ages, users = as_sparse(inputs[0], count).values, count.indices[:, 0]

        def of_user(reduce: Any, values: tf.Tensor) -> tf.Tensor:
            return tf.gather(reduce(values, users, count.dense_shape[0]), users)

        ones = tf.ones_like(ages)
        items, occasions = (of_user(tf.math.unsorted_segment_sum, values) for values in (ones, count.values))
        most = of_user(tf.math.unsorted_segment_max, count.values)
        logs = [tf.math.log(x) for x in (count.values, 1 + ages, items, occasions / items, most)]
        features = tf.stack([*logs, ages / items, ones], 1)
        return count.with_values(0.1 * (tf.nn.relu(features @ self.first) @ self.second)[:, 0])

    def compute_output_spec(self, inputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, sparse=True)

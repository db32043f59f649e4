"""HistoryMF's layers. Sparse inputs are [B, items], and those of one batch have the same entries."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from ncf_tf.networks.features import BUCKETS, add_tables
from ncf_tf.networks.layers import Embedding, Shape, normal, serializable
from ncf_tf.networks.sparse import as_sparse, product_with, sparse_product, unit_rows, used_columns

HALF_LIVES = (1.0, 5.0, 25.0, math.inf)
"""In items. The last time scale weighs the whole history alike."""
SCALES = len(HALF_LIVES)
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
        reach = tf.constant(HALF_LIVES)[:, None] * -math.log2(NEGLIGIBLE)
        scale, entry = tf.unstack(tf.where(present & (since <= reach)), 2, axis=1)
        weights = tf.exp(tf.gather(since, entry) * tf.gather([-math.log(2) / h for h in HALF_LIVES], scale))
        if self.by_strength:
            strengths = tf.maximum(tf.gather(history.values, entry), NEGLIGIBLE)
            weights = tf.where(scale == SCALES - 1, strengths, weights)
        indices = tf.stack([scale * n_users + tf.gather(users, entry), tf.gather(items, entry)], 1)
        return unit_rows(tf.SparseTensor(indices, weights, history.dense_shape * [SCALES, 1]))

    def compute_output_spec(self, inputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, sparse=True)


@serializable
class ItemVectors(Embedding):
    """One table for two uses: ids [B, G] -> [B, G, D], and `TimeScales` -> weighted sums [B, SCALES, D]."""

    def call(self, inputs: tf.Tensor | tf.SparseTensor, training: bool = False) -> tf.Tensor:
        if isinstance(inputs, tf.SparseTensor):
            return tf.transpose(
                tf.reshape(self._sums(inputs, training), [SCALES, -1, self.output_dim]), [1, 0, 2]
            )
        return super().call(inputs, training)

    def _sums(self, rows: tf.SparseTensor, training: bool) -> tf.Tensor:
        return sparse_product(rows, self.embeddings, training)

    def compute_output_spec(self, inputs: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((None, SCALES if inputs.sparse else None, self.output_dim))


@serializable
class FeaturedItemVectors(ItemVectors):
    """An item's vector is its own row plus its `FeatureEmbedding`, as a sparse product, which XLA lacks."""

    # An Embedding would save its own table alone.
    save_own_variables, load_own_variables = keras.Layer.save_own_variables, keras.Layer.load_own_variables

    def build(self, shape: Shape | None = None) -> None:
        if not self.built:
            self.buckets, self.strengths = add_tables(self, self.input_dim)
            self.features = self.add_weight((BUCKETS, self.output_dim), "zeros", name="features")
        super().build(shape)

    def call(self, inputs: tf.Tensor | tf.SparseTensor, training: bool = False) -> tf.Tensor:
        own = super().call(inputs, training)
        if isinstance(inputs, tf.SparseTensor):
            return own
        shared = tf.reshape(self._shared(tf.reshape(inputs, [-1]), training), tf.shape(own))
        return own + tf.ensure_shape(shared, own.shape)

    def _sums(self, rows: tf.SparseTensor, training: bool) -> tf.Tensor:
        used, rows = used_columns(rows)
        return product_with(
            rows, tf.gather(self.embeddings.value, used) + self._shared(used, training), training
        )

    def _shared(self, items: tf.Tensor, training: bool) -> tf.Tensor:
        strengths = tf.gather(self.strengths.value, items)
        entries = tf.where(strengths != 0)
        buckets = tf.cast(tf.gather_nd(tf.gather(self.buckets.value, items), entries), tf.int64)
        shape = tf.stack([tf.size(items, tf.int64), BUCKETS])
        rows = tf.SparseTensor(tf.stack([entries[:, 0], buckets], 1), tf.gather_nd(strengths, entries), shape)
        return sparse_product(rows, self.features, training)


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


@serializable
class AddSparse(keras.Layer):
    """[scores [B, G], sparse [B, all items], item [B, G]] -> scores + sparse[user, item].

    Items that all users share, [1, G], must be distinct.
    """

    def call(self, inputs: Sequence[Any]) -> tf.Tensor:
        scores, extra, items = inputs
        rows, columns, items = extra.indices[:, 0], extra.indices[:, 1], tf.cast(items, tf.int64)
        if items.shape[0] != 1 or scores.shape[0] == 1:
            asked = tf.gather(tf.broadcast_to(items, tf.shape(scores)), rows) == columns[:, None]
            values = tf.where(asked, extra.values[:, None], 0.0)
            return scores + tf.math.unsorted_segment_sum(values, rows, tf.shape(scores)[0])
        places = tf.range(1, tf.size(items, tf.int64) + 1)
        slots = tf.gather(tf.scatter_nd(tf.transpose(items), places, extra.dense_shape[1:]) - 1, columns)
        indices = tf.stack([rows, tf.maximum(slots, 0)], 1)
        return tf.tensor_scatter_nd_add(scores, indices, extra.values * tf.cast(slots >= 0, tf.float32))

    def compute_output_spec(self, inputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape)

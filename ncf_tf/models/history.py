"""HistoryMF, our own model: a descendant of DMF whose user tower reads a history in order."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf
from pydantic import Field

from ncf_tf.models.base import Batch, Examples, Model
from ncf_tf.models.graph import Graph, Sizes, run
from ncf_tf.models.layers import Dot, Lookup, Shape, gaussian, next_seed, sparse_product, unit_rows
from ncf_tf.models.softmax import softmax_loss

HALF_LIVES = (1.0, 5.0, 25.0)
"""In items. One more time scale weighs the whole history alike."""
SCALES = len(HALF_LIVES) + 1
NEGLIGIBLE = 2.0**-6


class TimeScales(keras.Layer):
    """Histories [B, I] -> [SCALES * B, I]: unit-length rows weighted 2^(-age / half-life).

    An entry whose strength is 0 is absent.
    """

    def __init__(self, by_strength: bool, name: str) -> None:
        super().__init__(name=name)
        self.by_strength = by_strength

    def call(self, history: tf.SparseTensor, age: tf.SparseTensor) -> tf.SparseTensor:
        users, items, present = history.indices[:, 0], history.indices[:, 1], history.values > 0
        newest = tf.math.unsorted_segment_min(
            tf.where(present, age.values, 1e9), users, history.dense_shape[0]
        )
        since = tf.maximum(age.values - tf.gather(newest, users), 0)
        lasting = tf.maximum(history.values, NEGLIGIBLE) if self.by_strength else tf.ones_like(since)
        weights = tf.stack([*(2 ** (-since / half_life) for half_life in HALF_LIVES), lasting])
        kept = tf.where(present & (weights >= NEGLIGIBLE))
        scale, entry, n_users = kept[:, 0], kept[:, 1], history.dense_shape[0]
        indices = tf.stack([scale * n_users + tf.gather(users, entry), tf.gather(items, entry)], 1)
        shape = history.dense_shape * [SCALES, 1]
        return unit_rows(tf.SparseTensor(indices, tf.gather_nd(weights, kept), shape))

    def compute_output_spec(self, history: keras.KerasTensor, age: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(history.shape, sparse=True)


class ItemVectors(Lookup):
    """One table for the items that are read, as sparse rows, and for those that are scored, as ids."""

    def __init__(self, items: int, width: int, rng: np.random.Generator, name: str) -> None:
        super().__init__(items, width, gaussian(rng, 0.05), name=name)

    def call(self, inputs: tf.Tensor | tf.SparseTensor, training: bool = False) -> tf.Tensor:
        if isinstance(inputs, tf.SparseTensor):
            sums = sparse_product(inputs, self.embeddings, None, training)
            return tf.transpose(tf.reshape(sums, [SCALES, -1, self.output_dim]), [1, 0, 2])
        return super().call(inputs)

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((None, SCALES if inputs.sparse else None, self.output_dim))


class Mix(keras.Layer):
    """Sums the time scales with a gate for each unit, so that each unit learns its own weights by age."""

    def build(self, shape: Shape) -> None:
        self.gates = self.add_weight(shape[1:], keras.initializers.Constant(0.5), name="gates")

    def call(self, scales: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(scales * self.gates, 1)


class Habits(keras.Layer):
    """A bonus for each item that the user has, from how often and how lately they took it."""

    def __init__(self, rng: np.random.Generator, name: str) -> None:
        super().__init__(name=name)
        self.initializer = gaussian(rng, 0.3)

    def build(self, age_shape: Shape, count_shape: Shape) -> None:
        self.first = self.add_weight((7, 32), self.initializer, name="first")
        self.second = self.add_weight((32, 1), "zeros", name="second")

    def call(self, age: tf.SparseTensor, count: tf.SparseTensor) -> tf.SparseTensor:
        users, n_users, ones = age.indices[:, 0], age.dense_shape[0], tf.ones_like(age.values)

        def of_user(reduce: Any, values: tf.Tensor) -> tf.Tensor:
            return tf.gather(reduce(values, users, n_users), users)

        items, occasions = (of_user(tf.math.unsorted_segment_sum, values) for values in (ones, count.values))
        most = of_user(tf.math.unsorted_segment_max, count.values)
        logs = [tf.math.log(x) for x in (count.values, 1 + age.values, items, occasions / items, most)]
        features = tf.stack([*logs, age.values / items, ones], 1)
        return age.with_values(0.1 * (tf.nn.relu(features @ self.first) @ self.second)[:, 0])

    def compute_output_spec(self, age: keras.KerasTensor, count: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(age.shape, sparse=True)


class HistoryMF(Model):
    """score = cosine(tower(history), item) + the item's bias. No weight belongs to a user.

    The tower sums the vectors of the user's items at several time scales, mixes the sums, and adds the
    output of one hidden layer. Where repeats are allowed, the user's own items get a learned bonus.
    """

    name: ClassVar[str] = "history"
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {
        "factors": (32, 256),
        "temperature": (0.05, 0.3),
    }

    factors: int = Field(128, ge=1, le=1024)
    temperature: float = Field(0.12, gt=0)
    inputs: Literal["ratings", "binary"] = "binary"
    """Whether ratings, quantities and event weights weigh the longest time scale."""

    @property
    def examples(self) -> Examples:
        return "next"

    def build(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        history, age, count = (
            keras.Input((sizes.items,), sparse=True, name=n) for n in ("history", "age", "count")
        )
        item = keras.Input((None,), dtype="int32", name="item")
        vectors = ItemVectors(sizes.items, self.factors, rng, "item_embedding")

        def dense(units: int, name: str) -> keras.Layer:
            initializer = keras.initializers.GlorotUniform(next_seed(rng))
            return keras.layers.Dense(units, kernel_initializer=initializer, name=name)

        # A pair's strength may sum up its later repeats, which are then the very thing to predict.
        scales = vectors(
            TimeScales(self.inputs == "ratings" and not sizes.repeats, "time_scales")(history, age)
        )
        hidden = keras.ops.relu(dense(2 * self.factors, "hidden")(Mix(name="hidden_mix")(scales)))
        p = Mix(name="direct_mix")(scales) + dense(self.factors, "output")(hidden)
        p = keras.layers.UnitNormalization(name="user_unit")(p)
        q = keras.layers.UnitNormalization(name="item_unit")(vectors(item))
        bias = Lookup(sizes.items, 1, "zeros", name="item_bias")(item) * self.temperature
        return Graph.of(
            [history, age, item],
            Dot(name="cosine")(p, q) + keras.ops.squeeze(bias, -1),
            name=self.name,
            sizes=sizes,
            user=([history, age], [p]),
            item=([item], [q, bias]),
            bonus=([age, count], Habits(rng, "habits")(age, count)) if sizes.repeats else None,
            tables={"item_embedding": "item", "item_bias": "item"},
        )

    def total_loss(self, graph: Graph, batch: Batch) -> tf.Tensor:
        (scores,) = run(graph.network, batch, training=True)
        return softmax_loss(scores / self.temperature, batch)

"""Scores from a Keras graph, with the item tower run beforehand."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.networks.inputs import Audiences
from ncf_tf.networks.network import Network
from ncf_tf.networks.towers import Towers
from ncf_tf.scoring.base import (
    DotProduct,
    Scorer,
    Users,
    check_finite,
    cosines,
    frozen,
    inverse_lengths,
    rows_of,
)
from ncf_tf.scoring.visitors import Visitors

TOWER_BLOCK = 16384
# Values in the head's widest layer at a time: enough to fill the cores, few enough to stay in cache.
HEAD_BLOCK = 2**19


class NetworkScorer(Scorer):
    """The query is the user tower's outputs. Call `refresh` after the network's weights change."""

    def __init__(
        self, network: Network, histories: Histories, prediction: Callable[[tf.Tensor], tf.Tensor]
    ) -> None:
        self._network, self._histories, self._prediction = network, histories, prediction
        self.towers, self.n_items = Towers(network.graph), histories.n_items
        self.reads, self.explains = Scorer.reads & network.inputs, "user" not in network.inputs
        outputs = self.towers.outputs["user"]
        self.serves_visitors = self.explains or all(x.dtype == "float32" and not x.sparse for x in outputs)
        self._audiences = Audiences(histories) if "audience" in network.inputs else None
        for weight in network.weights.values():
            check_finite(weight.numpy())
        self._items = [frozen(part, tf.as_dtype(part.dtype)) for part in self._item_tower()]
        query = [(tf.SparseTensorSpec if x.sparse else tf.TensorSpec)(x.shape, x.dtype) for x in outputs]
        pairs = [query, tf.TensorSpec([None, None], tf.int32)]
        self._all = tf.function(self._head_in_blocks, input_signature=[query], autograph=False)
        self._some = tf.function(self._head_on, input_signature=pairs, autograph=False)

    def refresh(self) -> None:
        for variable, part in zip(self._items, self._item_tower(), strict=True):
            variable.assign(part)

    def _item_tower(self) -> list[np.ndarray]:
        blocks = []
        for start in range(0, self.n_items, TOWER_BLOCK):
            rows = np.arange(start, min(start + TOWER_BLOCK, self.n_items), dtype=np.int32)
            audiences = tf.SparseTensor(*self._audiences.of(rows)) if self._audiences else None
            blocks.append(self.towers.items(tf.constant(rows), audiences))
        return [np.concatenate(part) for part in zip(*blocks, strict=True)]

    def _user_tower(self, users: Users) -> list[Any]:
        return self.towers.users(
            tf.maximum(users.rows, 0), {name: getattr(users, name) for name in self.reads}
        )

    @cached_property
    def visitors(self) -> Visitors | None:
        """How a history moves the query, where the user tower reads an id."""
        if self.explains or not self.serves_visitors:
            return None

        def vectors(rows: Ints) -> Floats:
            return _side_by_side(self._user_tower(Users.of(self._histories, rows))).numpy()

        with tf.init_scope():
            return Visitors.fit(self._histories, vectors)

    def query(self, users: Users) -> list[Any]:
        parts = self._user_tower(users)
        if users.requested is None or self.visitors is None:
            return parts
        shapes = [part.shape[1:].as_list() for part in parts]
        moved = tf.split(self.visitors.moved(_side_by_side(parts), users), list(map(math.prod, shapes)), 1)
        return [tf.reshape(part, [-1, *shape]) for part, shape in zip(moved, shapes, strict=True)]

    def scores(self, query: list[Any]) -> tf.Tensor:
        return self._all(query)

    def scores_of(self, query: list[Any], items: tf.Tensor) -> tf.Tensor:
        return self._some(query, items)

    @property
    def pair_cost(self) -> int:
        return self.towers.pair_width + sum(math.prod(part.shape[1:]) for part in self._items)

    def _head_on(self, query: list[Any], items: tf.Tensor) -> tf.Tensor:
        return self.towers.head(query, [rows_of(part, items) for part in self._items])

    def _head_in_blocks(self, query: list[Any]) -> tf.Tensor:
        items = [part.read_value() for part in self._items]
        if self.towers.pair_width == 1:
            return self.towers.head(query, [tf.expand_dims(part, 0) for part in items])
        size = tf.maximum(HEAD_BLOCK // self.towers.pair_width // tf.maximum(tf.shape(query[0])[0], 1), 1)
        count = -(-self.n_items // size)

        def block(i: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            some = [tf.expand_dims(part[i * size : (i + 1) * size], 0) for part in items]
            return i + 1, done.write(i, tf.transpose(self.towers.head(query, some)))

        blocks = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, None])
        _, blocks = tf.while_loop(lambda i, _: i < count, block, (0, blocks), parallel_iterations=2)
        return tf.ensure_shape(tf.transpose(blocks.concat()), [None, self.n_items])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return self._prediction(scores)

    @cached_property
    def _vectors(self) -> tuple[tf.Variable, tf.Variable]:
        """The first vectors that the item tower gives, or else the first item table; and their scales."""
        with tf.init_scope():
            tables = [self._network.weights[n].value for n, s in self._network.tables.items() if s == "item"]
            found = [part for part in (*self._items, *tables) if part.dtype.is_floating]
            vectors = found[0] if found else frozen(np.zeros((self.n_items, 1)))
            if vectors.shape.rank != 2 or vectors.shape[0] != self.n_items:
                vectors = frozen(vectors.numpy()[: self.n_items].reshape(self.n_items, -1))
            return vectors, frozen(inverse_lengths(vectors.numpy()))

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        vectors, scales = self._vectors
        return cosines(vectors.read_value(), scales.read_value(), items)

    def item_vectors(self) -> Floats:
        return self._vectors[0].numpy()

    def dot_product(self) -> DotProduct | None:
        """A user's vector is the slope of their score at the mean item, which for a linear head is exact."""
        real = [part for part in self._items if part.dtype.is_floating]
        if not real:
            return None
        means = [tf.reduce_mean(part, 0) if part.dtype.is_floating else part[0] for part in self._items]

        def slopes(users: Users) -> tf.Tensor:
            query, size = self.query(users), tf.size(users.rows)
            items = [tf.broadcast_to(mean, [size, 1, *mean.shape]) for mean in means]
            varied = [part for part in items if part.dtype.is_floating]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(varied)
                scores = self.towers.head(query, items)
            return _side_by_side(tape.gradient(scores, varied, unconnected_gradients="zero"))

        return DotProduct(slopes, _side_by_side(real).numpy())


def _side_by_side(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(part, [-1, math.prod(part.shape[1:])]) for part in parts], 1)

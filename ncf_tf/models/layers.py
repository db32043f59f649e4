"""The few layers that Keras lacks, or has in a form that is slow here.

B is users, G items for each user, D a vector's width. Items come as [B, G, D], or as [1, G, D] when
every user is scored against the same ones.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Shape = tuple[int | None, ...]

# Up to this many rows, using a whole table is cheaper than finding the rows that a step needs.
WHOLE_TABLE_ROWS = 8192


def next_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**31 - 1))


def gaussian(rng: np.random.Generator, stddev: float = 0.01) -> keras.Initializer:
    """N(0, 0.01²) is where both papers start their weights."""
    return keras.initializers.RandomNormal(stddev=stddev, seed=next_seed(rng))


class Lookup(keras.layers.Embedding):
    """An embedding that reads only the rows asked for; the stock one may copy its table first."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.embeddings.value, inputs)


class FlatDense(keras.layers.Dense):
    """A dense layer as one matrix product; on [B, G, D] the stock one makes a gradient for each of B."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.matmul(tf.reshape(inputs, [-1, inputs.shape[-1]]), self.kernel)
        if self.use_bias:
            outputs = tf.nn.bias_add(outputs, self.bias)
        shape = tf.concat([tf.shape(inputs)[:-1], [self.units]], 0)
        return tf.ensure_shape(tf.reshape(self.activation(outputs), shape), [*inputs.shape[:-1], self.units])


class Dot(keras.Layer):
    """users [B, D] · items [B or 1, G, D] -> [B, G]."""

    def call(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        if items.shape[0] == 1:
            return tf.matmul(users, tf.squeeze(items, 0), transpose_b=True)
        return tf.reduce_sum(users[:, None] * items, -1)

    def compute_output_shape(self, users_shape: Shape, items_shape: Shape) -> Shape:
        return (users_shape[0], items_shape[1])


class WeightedDot(Dot):
    """GMF's output layer, h · (p ⊙ q) + b, computed as (h ⊙ p) · q + b."""

    def __init__(self, initializer: Any, learn_h: bool, use_bias: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initializer, self.learn_h, self.use_bias = initializer, learn_h, use_bias

    def build(self, users_shape: Shape, items_shape: Shape) -> None:
        self.h = self.add_weight((users_shape[-1],), self.initializer, trainable=self.learn_h, name="h")
        if self.use_bias:
            self.bias = self.add_weight((), "zeros", name="bias")

    def call(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        scores = super().call(users * self.h, items)
        return scores + self.bias if self.use_bias else scores


def unit_rows(rows: tf.SparseTensor) -> tf.SparseTensor:
    """Scale each row to length 1."""
    row = rows.indices[:, 0]
    squares = tf.math.unsorted_segment_sum(tf.square(rows.values), row, rows.dense_shape[0])
    return rows.with_values(rows.values * tf.gather(tf.math.rsqrt(squares + 1e-12), row))


class SparseLinear(keras.Layer):
    """Sparse rows [B, N] times a table [N, width], times a kernel [width, units] if there are `units`.

    The table is multiplied into the kernel first, so the sparse product is only `units` wide.
    An entry counts as its value times `scale`, or as its sign when `scale` is None.
    """

    def __init__(
        self,
        width: int,
        units: int | None = None,
        initializers: tuple[Any, Any] = ("zeros", "zeros"),
        *,
        use_bias: bool,
        scale: float | None,
        unit_length: bool,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.width, self.units, self.initializers = width, units, initializers
        self.use_bias, self.scale, self.unit_length = use_bias, scale, unit_length

    def build(self, input_shape: Shape) -> None:
        self.table = self.add_weight((input_shape[-1], self.width), self.initializers[0], name="table")
        if self.units:
            self.kernel = self.add_weight((self.width, self.units), self.initializers[1], name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.units or self.width,), "zeros", name="bias")

    def call(self, rows: tf.SparseTensor, training: bool = False) -> tf.Tensor:
        rows = rows.with_values(tf.sign(rows.values) if self.scale is None else rows.values * self.scale)
        if self.unit_length:
            rows = unit_rows(rows)
        outputs = sparse_product(rows, self.table, self.kernel if self.units else None, training)
        return outputs + self.bias if self.use_bias else outputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.units or self.width)

    def folded(self) -> "SparseLinear":
        """Return a layer with the same outputs whose table has the kernel multiplied in."""
        if not self.units:
            return self
        layer = SparseLinear(
            self.units, use_bias=self.use_bias, scale=self.scale, unit_length=self.unit_length, name=self.name
        )
        layer.build((None, self.table.shape[0]))
        table, kernel, *bias = self.get_weights()
        layer.set_weights([table @ kernel, *bias])
        return layer


def sparse_product(
    rows: tf.SparseTensor, table: keras.Variable, kernel: keras.Variable | None, training: bool
) -> tf.Tensor:
    """rows @ table @ kernel. Of a large table, only the rows in use are read and given a gradient."""
    if table.shape[0] <= WHOLE_TABLE_ROWS:
        weights = tf.convert_to_tensor(table.value)
    else:
        used, columns = tf.unique(rows.indices[:, 1], out_idx=tf.int64)
        shape = tf.stack([rows.dense_shape[0], tf.size(used, tf.int64)])
        rows = tf.SparseTensor(tf.stack([rows.indices[:, 0], columns], 1), rows.values, shape)
        weights = tf.gather(table.value, used)
    if kernel is not None:
        weights = tf.matmul(weights, kernel)
    product = _compressed_product(rows, weights) if training else tf.sparse.sparse_dense_matmul(rows, weights)
    return tf.ensure_shape(product, [None, weights.shape[1]])


def _compressed_product(rows: tf.SparseTensor, dense: tf.Tensor) -> tf.Tensor:
    """The same product many times faster, for entries in the order of their rows, as pipelines give them."""
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=rows.indices, values=rows.values, dense_shape=rows.dense_shape
    )

    @tf.custom_gradient
    def multiply(dense: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            # With `transpose_a`, sums depend on which thread took which rows, and runs would differ.
            transposed = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
            return tf.ensure_shape(tf.raw_ops.SparseMatrixMatMul(a=transposed, b=upstream), dense.shape)

        return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=dense), gradient

    return multiply(dense)


class AddOwn(keras.Layer):
    """Adds a sparse bonus [B, I] to the scores [B, C] of distinct candidates [1, C] that all users share."""

    def call(self, scores: tf.Tensor, bonus: tf.SparseTensor, candidates: tf.Tensor) -> tf.Tensor:
        places = tf.range(1, tf.size(candidates, tf.int64) + 1)
        slots = tf.scatter_nd(tf.cast(tf.transpose(candidates), tf.int64), places, bonus.dense_shape[1:]) - 1
        indices = tf.stack([bonus.indices[:, 0], tf.gather(slots, bonus.indices[:, 1])], 1)
        listed = tf.cast(indices[:, 1] >= 0, tf.float32)
        return tf.tensor_scatter_nd_add(scores, tf.maximum(indices, 0), bonus.values * listed)

    def compute_output_spec(self, scores: keras.KerasTensor, *others: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(scores.shape)

"""Layers that read rows of the user-item matrix without ever making them dense."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from ncf_tf.backend import is_offline
from ncf_tf.networks.layers import Shape, serializable

# Up to this many rows, using a whole table is cheaper than finding the rows that a step needs.
WHOLE_TABLE_ROWS = 8192
# From this many entries on, putting them in order for the faster product pays.
MANY_ENTRIES = 10_000


@serializable
class SparseTower(keras.Layer):
    """`keras.Sequential` for sparse rows and `Dense` layers, of which the first is linear and has no bias.

    Nothing lies between the first two, so training multiplies their weights first. The sparse product is then
    only as wide as the second.
    """

    def __init__(self, layers: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layers = [keras.layers.deserialize(x) if isinstance(x, dict) else x for x in layers]

    def build(self, shape: Shape) -> None:
        for layer in self.layers:
            if not layer.built:
                layer.build(shape)
            shape = layer.compute_output_shape(shape)

    def call(self, rows: tf.SparseTensor, training: bool = False) -> tf.Tensor:
        first, *rest = self.layers
        if training and rest:
            second = rest.pop(0)
            x = second.activation(sparse_product(rows, first.kernel, training, second.kernel) + second.bias)
        else:
            x = sparse_product(rows, first.kernel, training)
        for layer in rest:
            x = layer(x)
        return x

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.layers[-1].units)

    def get_config(self) -> dict[str, Any]:
        layers = [keras.layers.serialize(layer) for layer in self.layers]
        return {"layers": layers, "name": self.name, "trainable": self.trainable}


@serializable
class ScaleRows(keras.Layer):
    """Multiplies each entry by `scale`, or makes it 1 if that is None. Then may give each row length 1."""

    def __init__(self, scale: float | None, unit_length: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.unit_length = scale, unit_length

    def call(self, rows: tf.SparseTensor) -> tf.SparseTensor:
        rows = as_sparse(rows)
        rows = rows.with_values(tf.sign(rows.values) if self.scale is None else rows.values * self.scale)
        return unit_rows(rows) if self.unit_length else rows

    def compute_output_spec(self, rows: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(rows.shape, sparse=True)


def as_sparse(rows: tf.Tensor | tf.SparseTensor, like: tf.SparseTensor | None = None) -> tf.SparseTensor:
    """Dense rows, which a cloned model passes on, as their non-zero entries or as those of `like`."""
    if isinstance(rows, tf.SparseTensor):
        return rows
    return tf.sparse.from_dense(rows) if like is None else like.with_values(tf.gather_nd(rows, like.indices))


def unit_rows(rows: tf.SparseTensor) -> tf.SparseTensor:
    """Scale each row to length 1."""
    row = rows.indices[:, 0]
    squares = tf.math.unsorted_segment_sum(tf.square(rows.values), row, rows.dense_shape[0])
    return rows.with_values(rows.values * tf.gather(tf.math.rsqrt(squares + 1e-12), row))


def sparse_product(
    rows: tf.SparseTensor, table: keras.Variable, training: bool, kernel: keras.Variable | None = None
) -> tf.Tensor:
    """rows @ (table @ kernel). Of a large table, only the rows in use are read and given a gradient."""
    if table.shape[0] <= WHOLE_TABLE_ROWS:
        weights = tf.convert_to_tensor(table.value)
    else:
        used, rows = used_columns(rows)
        weights = tf.gather(table.value, used)
    if kernel is not None:
        weights = tf.matmul(weights, kernel)
    return product_with(rows, weights, training)


def used_columns(rows: tf.SparseTensor) -> tuple[tf.Tensor, tf.SparseTensor]:
    """The numbers of the columns that have an entry, and those columns alone."""
    used, columns = tf.unique(rows.indices[:, 1], out_idx=tf.int64)
    shape = tf.stack([rows.dense_shape[0], tf.size(used, tf.int64)])
    return used, tf.SparseTensor(tf.stack([rows.indices[:, 0], columns], 1), rows.values, shape)


def product_with(rows: tf.SparseTensor, weights: tf.Tensor, training: bool) -> tf.Tensor:
    """rows @ weights, by the quickest operation that the occasion allows."""
    if training:
        product = _compressed_product(rows, weights)
    elif is_offline() and len(rows.values) > MANY_ENTRIES:
        product = _compressed_product(tf.sparse.reorder(rows), weights)
    else:
        product = tf.sparse.sparse_dense_matmul(rows, weights)  # The one that every server has.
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

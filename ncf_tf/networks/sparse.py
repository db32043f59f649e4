"""Layers that read rows of the user-item matrix without ever making them dense."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from ncf_tf.networks.layers import Shape, normal, serializable

# Up to this many rows, using a whole table is cheaper than finding the rows that a step needs.
WHOLE_TABLE_ROWS = 8192
# From this many entries on, putting them in order for the faster product pays.
MANY_ENTRIES = 10_000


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


@serializable
class SparseDense(keras.Layer):
    """`Dense(widths[0], use_bias=False)` on sparse rows and then, if there is a second width, `Dense` again.

    Nothing lies between the two, so training multiplies their weights first: the sparse product is then
    only as wide as the second. Weights start from N(0, stddev²).
    """

    def __init__(self, widths: Sequence[int], stddev: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.widths, self.stddev = tuple(widths), stddev

    def build(self, shape: Shape) -> None:
        self.table = self.add_weight((shape[-1], self.widths[0]), normal(self.stddev), name="table")
        if len(self.widths) > 1:
            self.kernel = self.add_weight(self.widths, normal(self.stddev), name="kernel")
            self.bias = self.add_weight(self.widths[1:], "zeros", name="bias")

    def call(self, rows: tf.SparseTensor, training: bool = False) -> tf.Tensor:
        if len(self.widths) == 1:
            return sparse_product(rows, self.table, training)
        if training:
            return sparse_product(rows, self.table, training, self.kernel) + self.bias
        return tf.matmul(sparse_product(rows, self.table, training), self.kernel) + self.bias

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.widths[-1])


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
    if training:
        product = _compressed_product(rows, weights)
    elif tf.executing_eagerly() and len(rows.values) > MANY_ENTRIES:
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

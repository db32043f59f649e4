"""Layers that no model uses, but that `.keras` files of earlier releases hold."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from ncf_tf.networks.layers import Dot, Embedding, Shape, normal, serializable
from ncf_tf.networks.sparse import sparse_product


@serializable
class SplitEmbedding(Embedding):
    """A separate embedding for each of `widths`. They lie side by side in one table, for one look-up."""

    def __init__(self, input_dim: int, widths: Sequence[int], **kwargs: Any) -> None:
        super().__init__(input_dim, **kwargs | {"output_dim": sum(widths)})
        self.widths = tuple(widths)

    def call(self, inputs: tf.Tensor, training: bool = False) -> list[tf.Tensor]:
        return tf.split(super().call(inputs, training), list(self.widths), -1)

    def compute_output_spec(
        self, inputs: keras.KerasTensor, training: bool = False
    ) -> list[keras.KerasTensor]:
        return [keras.KerasTensor((*inputs.shape, width)) for width in self.widths]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"widths": self.widths}


@serializable
class WeightedDot(Dot):
    """`Multiply` and then `Dense(1)`: [p, q] -> h · (p ⊙ q) + b, computed as (h ⊙ p) · q + b.

    Unless `learn_h`, h stays as it starts, at 1.
    """

    def __init__(self, learn_h: bool = True, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learn_h, self.use_bias = learn_h, use_bias

    def build(self, shapes: Sequence[Shape]) -> None:
        start = "lecun_uniform" if self.learn_h else "ones"
        self.h = self.add_weight((shapes[0][-1],), start, trainable=self.learn_h, name="h")
        if self.use_bias:
            self.bias = self.add_weight((), "zeros", name="bias")

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        scores = super().call([inputs[0] * self.h, inputs[1]])
        return scores + self.bias if self.use_bias else scores


@serializable
class SparseDense(keras.Layer):
    """A `SparseTower` of one or two linear layers."""

    def __init__(self, widths: Sequence[int], stddev: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.widths, self.stddev = tuple(widths), stddev

    def build(self, shape: Shape) -> None:
        self.table = self.add_weight((shape[-1], self.widths[0]), normal(self.stddev), name="table")
        if len(self.widths) > 1:
            self.kernel = self.add_weight(self.widths, normal(self.stddev), name="kernel")
            self.bias = self.add_weight(self.widths[1:], "zeros", name="bias")

    def call(self, rows: tf.SparseTensor, training: bool = False) -> tf.Tensor:
        first = sparse_product(rows, self.table, training)
        return first if len(self.widths) == 1 else tf.matmul(first, self.kernel) + self.bias

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.widths[-1])

"""The layers that Keras lacks, or has in a form that is slow here. Each says which stock layers it equals.

B is the number of users, G the items for each user, and D a vector's width. Users come as [B, D]. Items
come as [B, G, D], or as [1, G, D] when every user is scored against the same ones.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

Shape = tuple[int | None, ...]

serializable = keras.saving.register_keras_serializable("ncf_tf")
_sums_rows = ContextVar("sums_rows", default=False)


def normal(stddev: float = 0.01) -> keras.Initializer:
    """N(0, 0.01²) is where both papers start their weights."""
    return keras.initializers.RandomNormal(stddev=stddev)


@contextmanager
def row_gradients() -> Iterator[None]:
    """Let embeddings give a gradient for each id, for an optimiser that adds up those of a repeated id."""
    token = _sums_rows.set(True)
    try:
        yield
    finally:
        _sums_rows.reset(token)


@tf.custom_gradient
def _with_dense_gradient(table: tf.Tensor) -> tuple[tf.Tensor, Any]:
    return tf.identity(table), lambda upstream: tf.convert_to_tensor(upstream)


@serializable
class Embedding(keras.layers.Embedding):
    """`keras.layers.Embedding`, started from N(0, 0.01²). It reads only the rows that are asked for."""

    def __init__(self, input_dim: int, output_dim: int, **kwargs: Any) -> None:
        super().__init__(input_dim, output_dim, **{"embeddings_initializer": normal()} | kwargs)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        table = self.embeddings.value
        if training and not _sums_rows.get():
            # Keras's Adam squares a repeated id's gradients before it adds them, and so steps too far.
            table = _with_dense_gradient(tf.convert_to_tensor(table))
        return tf.gather(table, inputs)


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
class Dense(keras.layers.Dense):
    """`keras.layers.Dense` as one matrix product. On [B, G, D], the stock one makes a gradient for each B."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.matmul(tf.reshape(inputs, [-1, inputs.shape[-1]]), self.kernel)
        if self.use_bias:
            outputs = tf.nn.bias_add(outputs, self.bias)
        shape = tf.concat([tf.shape(inputs)[:-1], [self.units]], 0)
        return tf.ensure_shape(tf.reshape(self.activation(outputs), shape), [*inputs.shape[:-1], self.units])


@serializable
class ConcatDense(keras.Layer):
    """`Concatenate` and then `Dense`: [p, q] -> activation(W [p ; q] + b).

    That is W₁ p + W₂ q + b, so each half is computed once for a user or an item, not once for every pair.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        kernel_initializer: str = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.activation = units, keras.activations.get(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, shapes: Sequence[Any]) -> None:
        self.user_half = Dense(self.units, name=f"{self.name}_user")
        self.item_half = Dense(self.units, use_bias=False, name=f"{self.name}_item")
        self.user_half.build(shapes[0])
        self.item_half.build(shapes[1])
        # How W starts depends on its whole height.
        whole = self.kernel_initializer((shapes[0][-1] + shapes[1][-1], self.units))
        self.user_half.kernel.assign(whole[: shapes[0][-1]])
        self.item_half.kernel.assign(whole[shapes[0][-1] :])

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.join(self.user_half(inputs[0]), self.item_half(inputs[1]))

    def join(self, user_half: tf.Tensor, item_half: tf.Tensor) -> tf.Tensor:
        """The part that is left to do for each pair."""
        if len(item_half.shape) > len(user_half.shape):
            user_half = keras.ops.expand_dims(user_half, 1)
        return self.activation(user_half + item_half)

    def compute_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (*shapes[1][:-1], self.units)


@serializable
class Dot(keras.Layer):
    """`keras.layers.Dot` for a user and each of their items: [p, q] -> p · q, as [B, G]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        users, items = inputs
        if items.shape[0] == 1:
            return tf.matmul(users, tf.squeeze(items, 0), transpose_b=True)
        return tf.reduce_sum(users[:, None] * items, -1)

    def compute_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (shapes[0][0], shapes[1][1])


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

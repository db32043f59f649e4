"""The layers of the NCF networks. Each equals stock Keras layers, which it names, and is quicker here.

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
    """N(0, 0.01²) is where both papers start their embeddings, and DMF its layers."""
    return keras.initializers.RandomNormal(stddev=stddev)


@serializable
class Embedding(keras.layers.Embedding):
    """`keras.layers.Embedding`, started from N(0, 0.01²). It reads only the rows that are asked for."""

    def __init__(self, input_dim: int, output_dim: int, **kwargs: Any) -> None:
        super().__init__(input_dim, output_dim, **{"embeddings_initializer": normal()} | kwargs)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return lookup(self.embeddings, inputs, training)


def lookup(table: keras.Variable, rows: tf.Tensor, training: bool) -> tf.Tensor:
    """These rows of a table of weights."""
    if training and not _sums_rows.get():
        # Keras's Adam squares a repeated id's gradients before it adds them, and so steps too far.
        return tf.gather(_with_dense_gradient(tf.convert_to_tensor(table.value)), rows)
    return tf.gather(table.value, rows)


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
class Concatenate(keras.Layer):
    """`keras.layers.Concatenate` for a user and each of their items: [p, q] -> [p ; q]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        p, q = inputs[0][:, None], inputs[1]
        pairs = tf.zeros_like(p[..., :1] + q[..., :1])
        return tf.concat([p + pairs, q + pairs], -1)

    def compute_output_shape(self, shapes: Sequence[Any]) -> Shape:
        return (*shapes[1][:-1], shapes[0][-1] + shapes[1][-1])


@serializable
class Logit(keras.Layer):
    """`Dense(1)` as the output layer: x [B, G, D] -> h · x + b, as [B, G].

    Args:
        fixed: The first this many weights of h start at 1, and are not learned.
    """

    def __init__(self, fixed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fixed = fixed

    def build(self, shape: Any) -> None:
        self.h = self.add_weight(shape[-1:], "lecun_uniform", trainable=self.fixed < shape[-1], name="h")
        self.h.assign(tf.concat([tf.ones(self.fixed), self.h[self.fixed :]], 0))
        self.bias = self.add_weight((), "zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        h = tf.concat([tf.stop_gradient(self.h[: self.fixed]), self.h[self.fixed :]], 0)
        return tf.reduce_sum(x * h, -1) + self.bias

    def of_product(self, p: tf.Tensor, q: tf.Tensor, *rest: tf.Tensor) -> tf.Tensor:
        """The same for x = [p ⊙ q ; rest], without making it: h · (p ⊙ q) = (h ⊙ p) · q."""
        h, *others = tf.split(self.h, [x.shape[-1] for x in (p, *rest)])
        terms = [tf.tensordot(x, part, 1) for x, part in zip(rest, others, strict=True)]
        return sum(terms, _dot(h * p, q) + self.bias)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[:-1]


@serializable
class Dot(keras.Layer):
    """`keras.layers.Dot` for a user and each of their items: [p, q] -> p · q, as [B, G]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return _dot(*inputs)

    def compute_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (shapes[0][0], shapes[1][1])


@serializable
class LogOdds(keras.Layer):
    """A chance p -> the logit log(p / (1 - p)), with p kept at least `floor` from 0 and from 1."""

    def __init__(self, floor: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.floor = floor

    def call(self, p: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.maximum(p, self.floor) / tf.maximum(1 - p, self.floor))


def _dot(p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    if q.shape[0] == 1:
        return tf.matmul(p, tf.squeeze(q, 0), transpose_b=True)
    return tf.reduce_sum(p[:, None] * q, -1)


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

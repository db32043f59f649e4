"""What GMF, MLP and NeuMF share (He et al. 2017): embeddings, the tower, the loss, the preset."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from pydantic import Field

from ncf_tf.common.errors import SettingsError
from ncf_tf.models.base import Batch, Model
from ncf_tf.models.graph import Graph, Sizes, Tensors, run
from ncf_tf.models.layers import FlatDense, Lookup, WeightedDot, gaussian, next_seed

WIDEST_TOWER = 4096
NCF_PAPER: Mapping[str, Any] = {
    "factors": 8,
    "l2": 0.0,
    "weight_l2": 0.0,
    "negatives": 4,
    "batch_size": 256,
    "base_rate": 0.001,
    "scale_betas": True,
}


class Embedded(NamedTuple):
    """Inputs `user` [B] and `item` [B, G], and their embeddings."""

    sizes: Sizes
    user: keras.KerasTensor
    item: keras.KerasTensor
    p: keras.KerasTensor
    q: keras.KerasTensor

    def graph(self, name: str, user_side: Tensors, item_side: Tensors, logits: keras.KerasTensor) -> Graph:
        return Graph.of(
            [self.user, self.item],
            logits,
            name=name,
            sizes=self.sizes,
            user=([self.user], user_side),
            item=([self.item], item_side),
            tables={"user_embedding": "user", "item_embedding": "item"},
            embeddings=[self.p, self.q],
        )


def embed(sizes: Sizes, width: int, rng: np.random.Generator) -> Embedded:
    user = keras.Input((), dtype="int32", name="user")
    item = keras.Input((None,), dtype="int32", name="item")
    p = Lookup(sizes.users, width, gaussian(rng), name="user_embedding")(user)
    q = Lookup(sizes.items, width, gaussian(rng), name="item_embedding")(item)
    return Embedded(sizes, user, item, p, q)


def gmf_output(learn_h: bool, use_bias: bool, rng: np.random.Generator) -> WeightedDot:
    initializer = keras.initializers.LecunUniform(next_seed(rng)) if learn_h else "ones"
    return WeightedDot(initializer, learn_h, use_bias, name="gmf")


def split_layer(
    p: keras.KerasTensor, q: keras.KerasTensor, units: int, rng: np.random.Generator
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Return the two halves of W [p ; q] + b, so that each is computed once and not once a pair."""
    limit = float(np.sqrt(6 / (2 * p.shape[-1] + units)))  # Glorot's, for the undivided layer

    def half(name: str, use_bias: bool) -> FlatDense:
        initializer = keras.initializers.RandomUniform(-limit, limit, next_seed(rng))
        return FlatDense(units, use_bias=use_bias, kernel_initializer=initializer, name=name)

    return half("mlp_0_user", True)(p), half("mlp_0_item", False)(q)


def tower_width(factors: int, layers: int) -> int:
    """The width of the MLP's embeddings: factors * 2^(layers - 1)."""
    width = max(1, factors * 2**layers // 2)
    if width > WIDEST_TOWER:
        raise SettingsError(
            f"{factors} factors and {layers} layers make a tower {width:,} wide, and the limit is "
            f"{WIDEST_TOWER:,}. Lower --factors or --layers."
        )
    return width


def tower(
    p: keras.KerasTensor, q: keras.KerasTensor, factors: int, layers: int, rng: np.random.Generator
) -> tuple[keras.KerasTensor, keras.KerasTensor, keras.KerasTensor]:
    """Return the first layer's halves and the logits of h · tower([p ; q]). Layer `mlp_<layers>` is h."""
    widths = [factors * 2**depth for depth in reversed(range(layers))] + [1]
    user_half, item_half = split_layer(p, q, widths[0], rng)
    hidden = keras.ops.expand_dims(user_half, 1) + item_half
    if layers:
        hidden = keras.ops.relu(hidden)
    for depth in range(1, layers + 1):
        is_output = depth == layers
        kind = keras.initializers.LecunUniform if is_output else keras.initializers.GlorotUniform
        hidden = FlatDense(
            widths[depth],
            activation=None if is_output else "relu",
            kernel_initializer=kind(next_seed(rng)),
            name=f"mlp_{depth}",
        )(hidden)
    return user_half, item_half, keras.ops.squeeze(hidden, -1)


class NcfModel(Model):
    paper: ClassVar[Mapping[str, Any]] = NCF_PAPER
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {"factors": (8, 96), "l2": (1e-4, 0.02)}

    factors: int = Field(32, ge=1, le=1024)
    l2: float = Field(0.002, ge=0)
    """Each example adds l2 * (|p|² + |q|²)."""
    weight_l2: float = Field(1e-5, ge=0)
    """Each example adds this times the squared layer weights, which could otherwise grow to undo `l2`."""

    def total_loss(self, graph: Graph, batch: Batch) -> tf.Tensor:
        """Binary cross-entropy, where column 0 of `item` is observed and the others are not."""
        logits, p, q = run(graph.probe, batch, training=True)
        weight = batch["weight"]
        labels = tf.one_hot(0, logits.shape[1])
        total = tf.reduce_sum(weight * (tf.nn.softplus(logits) - labels * logits))
        if self.l2:
            squares = tf.reduce_sum(p * p, -1, keepdims=True) + tf.reduce_sum(q * q, -1)
            total += self.l2 * tf.reduce_sum(weight * squares)
        kernels = [w for w in graph.network.trainable_weights if w.name in ("kernel", "h")]
        if self.weight_l2 and kernels:
            total += self.weight_l2 * tf.reduce_sum(weight) * sum(tf.reduce_sum(w * w) for w in kernels)
        return total

"""The settings and the loss that GMF, MLP and NeuMF share (He et al. 2017)."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import keras
import tensorflow as tf
from pydantic import BeforeValidator, Field

from ncf_tf.errors import SettingsError
from ncf_tf.models.neural import NeuralModel
from ncf_tf.networks import losses
from ncf_tf.networks.network import Batch, forward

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
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=WIDEST_TOWER)], ...],
    BeforeValidator(lambda value: value.strip("[]()").split(",") if isinstance(value, str) else value),
    Field(min_length=1, max_length=8),
]


class NcfModel(NeuralModel):
    paper: ClassVar[Mapping[str, Any]] = NCF_PAPER
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {"factors": (8, 96), "l2": (1e-4, 0.02)}

    factors: int = Field(default=32, ge=1, le=1024)
    loss: Literal["binary", "bpr"] = "binary"
    l2: float = Field(default=0.002, ge=0)
    weight_l2: float = Field(default=1e-5, ge=0)

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        """Each example adds l2 * (|p|² + |q|²), and weight_l2 * the squared weights of the layers."""
        embeddings = [layer.output for layer in graph.layers if isinstance(layer, keras.layers.Embedding)]
        outputs = [graph.outputs[0], *keras.tree.flatten(embeddings)]
        logits, *vectors = forward(keras.Model(graph.input, outputs), batch)
        weight = batch["weight"]
        total = (losses.bpr if self.loss == "bpr" else losses.binary_cross_entropy)(logits, weight)
        if self.l2:
            squares = sum(tf.reshape(tf.reduce_sum(v * v, -1), [tf.shape(weight)[0], -1]) for v in vectors)
            total += self.l2 * tf.reduce_sum(weight * squares)
        kernels = [w for w in graph.trainable_weights if w.name in ("kernel", "h")]
        if self.weight_l2 and kernels:
            total += self.weight_l2 * tf.reduce_sum(weight) * sum(tf.reduce_sum(w * w) for w in kernels)
        return total


class TowerModel(NcfModel):
    """The settings of the MLP's tower."""

    layers: int = Field(default=3, ge=0, le=8)
    widths: Widths | None = None
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @property
    def tower(self) -> tuple[int, tuple[int, ...]]:
        """The width of the embeddings, and those of the hidden layers."""
        widths = self.widths or tuple(self.factors * 2**depth for depth in reversed(range(self.layers)))
        if widths and widths[0] > WIDEST_TOWER:
            raise SettingsError(
                f"{self.factors} factors and {self.layers} layers make a tower {widths[0]:,} wide, and the "
                f"limit is {WIDEST_TOWER:,}. Lower --factors or --layers."
            )
        return (widths[0] if widths else max(1, self.factors // 2)), widths

"""Deep matrix factorisation, as in the paper (Xue et al. 2017)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import keras
import tensorflow as tf
from pydantic import Field

from ncf_tf.data import Interactions
from ncf_tf.models.neural import NeuralModel
from ncf_tf.networks.layers import Dot, normal
from ncf_tf.networks.network import Batch, forward
from ncf_tf.networks.sparse import ScaleRows, SparseDense
from ncf_tf.training.settings import Training

FLOOR = 1e-6


class PaperDMF(NeuralModel):
    """ŷ = max(1e-6, cosine(p, q)). One tower makes p from the user's row of the rating matrix, and another
    makes q from the item's column. A tower's first layer is linear; the others have a bias and a ReLU.

    A step's distinct users come as sparse `history` rows, and its distinct items as sparse `audience`
    columns. `user_slot` [B] and `item_slot` [B, G] say which of them to score, and the cosines are [B, G].
    `ncf_tf.DMF` is this model when it is given one of these losses, and describes the settings.
    """

    paper: ClassVar[Mapping[str, Any]] = {
        "factors": 64,
        "loss": "normalized",
        "inputs": "ratings",
        "user_width": 512,
        "item_width": 1024,
        "negatives": 7,
        "batch_size": 256,
        "base_rate": 0.0001,
    }

    factors: int = Field(default=64, ge=1, le=1024)
    layers: int = Field(default=2, ge=1, le=8)
    user_width: int = Field(default=128, ge=1, le=8192)
    item_width: int = Field(default=128, ge=1, le=8192)
    loss: Literal["normalized", "binary", "squared"] = "normalized"
    inputs: Literal["ratings", "binary"] = "binary"
    l2: float = Field(default=0.0, ge=0)

    def build(self, users: int, items: int, top_rating: float = 1.0) -> keras.Model:
        history = keras.Input((items,), sparse=True, name="history")
        audience = keras.Input((users,), sparse=True, name="audience")
        user_slot = keras.Input((), dtype="int32", name="user_slot")
        item_slot = keras.Input((None,), dtype="int32", name="item_slot")

        scale = top_rating if self.inputs == "ratings" else None
        p = self.tower("user", history, self._widths(self.user_width), scale)
        q = self.tower("item", audience, self._widths(self.item_width), scale)
        p = keras.ops.take(keras.layers.UnitNormalization(name="user_unit")(p), user_slot, axis=0)
        q = keras.ops.take(keras.layers.UnitNormalization(name="item_unit")(q), item_slot, axis=0)

        inputs = {"history": history, "audience": audience, "user_slot": user_slot, "item_slot": item_slot}
        return keras.Model(inputs, Dot(name="cosine")([p, q]), name=self.name)

    def tower(self, side: str, rows: keras.KerasTensor, widths: list[int], scale: float | None) -> Any:
        x = SparseDense(widths[:2], name=f"{side}_0")(ScaleRows(scale)(rows))  # The first two layers
        x = keras.ops.relu(x) if len(widths) > 1 else x
        for depth, units in enumerate(widths[2:], 2):
            x = keras.layers.Dense(units, "relu", kernel_initializer=normal(), name=f"{side}_{depth}")(x)
        return x

    def _widths(self, first: int) -> list[int]:
        return [max(self.factors, first >> depth) for depth in range(self.layers - 1)] + [self.factors]

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.maximum(scores, FLOOR)

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        total = self.data_loss(forward(graph, batch), batch)
        if self.l2:
            squares = sum(tf.reduce_sum(w * w) for w in graph.weights if w.name != "bias")
            total += self.l2 * tf.reduce_sum(batch["weight"]) * squares
        return total

    def data_loss(self, cosines: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The label y is the rating over the highest rating; 1 if `loss` is binary; and 0 for a negative."""
        observed, predicted = tf.one_hot(0, tf.shape(cosines)[1]), self.prediction(cosines)
        y = observed if self.loss == "binary" else observed * batch["strength"][:, None]
        if self.loss == "squared":
            losses = tf.square(y - predicted)
        else:
            losses = -y * tf.math.log(predicted) - (1 - y) * tf.math.log(tf.maximum(1 - predicted, FLOOR))
        return tf.reduce_sum(batch["weight"] * losses)

    def build_options(self, interactions: Interactions, training: Training) -> Mapping[str, Any]:
        return {"top_rating": float(interactions.histories.top_rating)}

    @property
    def usual_negatives(self) -> int:
        return 7

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        return {"base_rate": 0.0002}

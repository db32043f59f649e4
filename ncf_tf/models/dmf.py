"""Deep matrix factorisation, as in section 3 of Xue et al. 2017. `softmax_dmf.py` has our variant.

The examples are in `training/negatives.py`, and the step in `training/loop.py`. `neural.py` joins them to the
network.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import keras
import tensorflow as tf
from keras import KerasTensor
from keras.layers import Dense
from pydantic import Field

from ncf_tf.data import Interactions
from ncf_tf.models.neural import NeuralModel
from ncf_tf.networks.layers import Dot, LogOdds, normal
from ncf_tf.networks.network import Batch, forward
from ncf_tf.networks.sparse import ScaleRows, SparseTower
from ncf_tf.training.session import Training

FLOOR = 1e-6
"""The paper's μ."""


class PaperDMF(NeuralModel):
    """One tower makes p from the user's row of the rating matrix Y, and one makes q from the item's column.

        l₁ = W₁ x        lᵢ = relu(Wᵢ lᵢ₋₁ + bᵢ)        ŷ = max(μ, cosine(p, q))

    The first layer is linear, with no bias. `history` holds the rows of Y for a step's distinct users, and
    `audience` the columns for its distinct items, both sparse. `user_slot` [B] and `item_slot` [B, G] are
    places among those, and say which pairs to score. The output is the logit of ŷ, [B, G], as in NCF.
    `ncf_tf.DMF` is this model when it is given one of these losses, and describes the settings.
    """

    source: ClassVar[str] = "Xue et al. 2017"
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

    loss: Literal["normalized", "binary", "squared"] = "normalized"
    factors: int = Field(default=64, ge=1, le=1024)
    layers: int = Field(default=2, ge=1, le=8)
    user_width: int = Field(default=128, ge=1, le=8192)
    item_width: int = Field(default=128, ge=1, le=8192)
    inputs: Literal["ratings", "binary"] = "ratings"
    l2: float = Field(default=0.0, ge=0)

    def build(self, users: int, items: int, top_rating: float = 1.0) -> keras.Model:
        history = keras.Input((items,), sparse=True, name="history")
        audience = keras.Input((users,), sparse=True, name="audience")
        user_slot = keras.Input((), dtype="int32", name="user_slot")
        item_slot = keras.Input((None,), dtype="int32", name="item_slot")

        p = self.tower("user", history, self.user_width, top_rating)
        q = self.tower("item", audience, self.item_width, top_rating)
        p = keras.ops.take(keras.layers.UnitNormalization(name="user_unit")(p), user_slot, axis=0)
        q = keras.ops.take(keras.layers.UnitNormalization(name="item_unit")(q), item_slot, axis=0)
        inputs = {"history": history, "audience": audience, "user_slot": user_slot, "item_slot": item_slot}
        return keras.Model(inputs, self.output(Dot(name="cosine")([p, q])), name=self.name)

    def tower(self, side: str, rows: KerasTensor, width: int, top_rating: float) -> KerasTensor:
        """Rows of Y -> vectors. Rows arrive divided by the highest rating, and are first scaled back."""
        first, *rest = self.widths(width)
        x = ScaleRows(top_rating if self.inputs == "ratings" else None)(rows)
        layers = [Dense(first, use_bias=False, kernel_initializer=normal(), name=f"{side}_layer_1")]
        for i, units in enumerate(rest, 2):
            layers.append(Dense(units, "relu", kernel_initializer=normal(), name=f"{side}_layer_{i}"))
        return SparseTower(layers, name=f"{side}_tower")(x)

    def widths(self, first: int) -> list[int]:
        """Each layer is half as wide as the one before, down to `factors`, which the last one has."""
        return [max(self.factors, first >> depth) for depth in range(self.layers - 1)] + [self.factors]

    def output(self, cosine: KerasTensor) -> KerasTensor:
        return LogOdds(FLOOR, name="logit")(cosine)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.maximum(scores, FLOOR)

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        total = self.data_loss(forward(graph, batch), batch)
        if self.l2:
            squares = sum(tf.reduce_sum(w * w) for w in graph.weights if w.name != "bias")
            total += self.l2 * tf.reduce_sum(batch["weight"]) * squares
        return total

    def data_loss(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The paper's three losses. Its own, the normalised cross-entropy, is

            L = -Σ [y log ŷ + (1 - y) log(1 - ŷ)],  with y = the rating / the highest rating

        and y = 0 for a negative. "binary" has y = 1 for every rating, and "squared" is Σ (y - ŷ)².
        """
        y = tf.one_hot(0, tf.shape(logits)[1])
        if self.loss != "binary":
            y *= batch["strength"][:, None]
        if self.loss == "squared":
            return tf.reduce_sum(batch["weight"] * tf.square(y - tf.sigmoid(logits)))
        return tf.reduce_sum(batch["weight"] * (tf.nn.softplus(logits) - y * logits))

    def build_options(self, log: Interactions, training: Training) -> Mapping[str, Any]:
        return {"top_rating": float(log.histories.top_rating)}

    @property
    def usual_negatives(self) -> int:
        return 7

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        # The first gradients of a cosine are huge. Remembered for long, they would keep later steps short.
        return {"base_rate": 0.0002, "scale_betas": True}

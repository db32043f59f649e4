"""Deep matrix factorisation (Xue et al. 2017)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf
from pydantic import Field

from ncf_tf.models.base import Batch, Examples, Model
from ncf_tf.models.graph import Graph, Sizes, run
from ncf_tf.models.layers import Dot, SparseLinear, gaussian
from ncf_tf.models.softmax import softmax_loss

FLOOR = 1e-6


class DMF(Model):
    """The cosine of two towers: one reads the user's row of the rating matrix, one the item's column.

    A step's distinct users come as sparse `history` rows and its distinct items as sparse `audience`
    columns. `user_slot` [B] and `item_slot` [B or 1, G] say which of them to score.
    """

    name: ClassVar[str] = "dmf"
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
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {
        "factors": (16, 256),
        "temperature": (0.04, 0.3),
    }

    factors: int = Field(64, ge=1, le=1024)
    layers: int = Field(2, ge=1, le=8)
    """The first is linear, with no bias; the last is `factors` wide."""
    user_width: int = Field(128, ge=1, le=8192)
    item_width: int = Field(128, ge=1, le=8192)
    loss: Literal["softmax", "normalized", "binary", "squared"] = "softmax"
    """The last three are the paper's. `softmax` is ours, and comes with unit-length inputs, no last
    ReLU, and the predicted entries hidden from both towers."""
    inputs: Literal["ratings", "binary"] = "binary"
    temperature: float = Field(0.1, gt=0)
    l2: float = Field(0.0, ge=0)
    """Each example adds this times the squares of all weights but the biases."""

    @property
    def examples(self) -> Examples:
        return "hidden" if self.loss == "softmax" else "pairs"

    @property
    def usual_negatives(self) -> int:
        return 4 if self.loss == "softmax" else 7

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        return {} if self.loss == "softmax" else {"base_rate": 0.0002}

    def build(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        history = keras.Input((sizes.items,), sparse=True, name="history")
        audience = keras.Input((sizes.users,), sparse=True, name="audience")
        user_slot = keras.Input((), dtype="int32", name="user_slot")
        item_slot = keras.Input((None,), dtype="int32", name="item_slot")
        scale = sizes.top_rating if self.inputs == "ratings" else None
        p = self._tower("user", history, self.user_width, scale, rng)
        q = self._tower("item", audience, self.item_width, scale, rng)
        chosen = [keras.ops.take(p, user_slot, axis=0), keras.ops.take(q, item_slot, axis=0)]
        return Graph.of(
            [history, audience, user_slot, item_slot],
            Dot(name="cosine")(*chosen),
            name=self.name,
            sizes=sizes,
            user=([history], [p]),
            item=([audience], [q]),
            head=chosen,
            tables={"user_0": "item", "item_0": "user"},
        )

    def _tower(
        self, side: str, rows: keras.KerasTensor, width: int, scale: float | None, rng: np.random.Generator
    ) -> keras.KerasTensor:
        widths = [max(self.factors, width >> depth) for depth in range(self.layers - 1)] + [self.factors]
        stddev = 0.1 if self.loss == "softmax" else 0.01
        # This one layer holds the first two, since it multiplies the linear first into the second.
        hidden = SparseLinear(
            widths[0],
            widths[1] if self.layers > 1 else None,
            (gaussian(rng, stddev), gaussian(rng, stddev)),
            use_bias=self.layers > 1,
            scale=scale,
            unit_length=self.loss == "softmax",
            name=f"{side}_0",
        )(rows)
        for depth in range(2, self.layers):
            layer = keras.layers.Dense(
                widths[depth], kernel_initializer=gaussian(rng, stddev), name=f"{side}_{depth}"
            )
            hidden = layer(keras.ops.relu(hidden))
        if self.layers > 1 and self.loss != "softmax":
            hidden = keras.ops.relu(hidden)
        return keras.layers.UnitNormalization(name=f"{side}_unit")(hidden)

    def total_loss(self, graph: Graph, batch: Batch) -> tf.Tensor:
        (cosines,) = run(graph.network, batch, training=True)
        if self.loss == "softmax":
            total = softmax_loss(cosines / self.temperature, batch)
        else:
            total = tf.reduce_sum(batch["weight"] * self._pair_losses(cosines, batch["strength"]))
        if self.l2:
            squares = sum(tf.reduce_sum(w * w) for w in graph.network.weights if w.name != "bias")
            total += self.l2 * tf.reduce_sum(batch["weight"]) * squares
        return total

    def _pair_losses(self, cosines: tf.Tensor, strength: tf.Tensor) -> tf.Tensor:
        observed = tf.one_hot(0, tf.shape(cosines)[1])
        labels = observed if self.loss == "binary" else observed * strength[:, None]
        predicted = self.prediction(cosines)
        if self.loss == "squared":
            return tf.square(labels - predicted)
        return -labels * tf.math.log(predicted) - (1 - labels) * tf.math.log(tf.maximum(1 - predicted, FLOOR))

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return (1 + scores) / 2 if self.loss == "softmax" else tf.maximum(scores, FLOOR)

    def serving_tower(self, graph: Graph) -> keras.Model:
        history, first, *later = graph.user_tower.operations
        hidden = first.folded()(history.output)
        for operation in later:
            hidden = operation(hidden)
        return keras.Model({"history": history.output}, [hidden])

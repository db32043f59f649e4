"""HistoryMF, our own model: a descendant of DMF whose user tower reads a history in order."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import keras
import tensorflow as tf
from pydantic import Field

from ncf_tf.data import Interactions
from ncf_tf.models.neural import NeuralModel
from ncf_tf.networks.history import (
    AddSparse,
    FeaturedItemVectors,
    GatedSum,
    ItemVectors,
    RepeatBonus,
    TimeScales,
)
from ncf_tf.networks.layers import Dot, Embedding, normal
from ncf_tf.networks.network import Batch, forward
from ncf_tf.training.sampler import Sampler
from ncf_tf.training.session import Training
from ncf_tf.training.softmax import NextItems, softmax_cross_entropy


class HistoryMF(NeuralModel):
    """score = cosine(tower(history), item) + the item's bias. No weight belongs to a user.

    The tower sums the vectors of the user's items at several time scales, mixes the sums, and adds the
    output of one hidden layer. Where the user's own items can be listed, they get a learned bonus.
    The graph takes sparse `history` and `age` [B, items] and `item` [B, G], and gives scores [B, G].

    Args:
        factors: The width of the vectors.
        temperature: What scores are divided by in the softmax.
        inputs: With "ratings", ratings, quantities and event weights weigh the longest time scale.
        features: Whether an item's vector draws on its title and its row in the catalogue, if it has any.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.HistoryMF()).fit(train)
        >>> model.recommend(history=["i3", "i13"], explain=True)
    """

    name: ClassVar[str] = "history"
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {
        "factors": (32, 256),
        "temperature": (0.05, 0.3),
    }

    factors: int = Field(default=128, ge=1, le=1024)
    temperature: float = Field(default=0.12, gt=0)
    inputs: Literal["ratings", "binary"] = "binary"
    features: bool = True

    def build(self, users: int, items: int, repeats: bool = False, features: bool = False) -> keras.Model:
        history, age, count = (
            keras.Input((items,), sparse=True, name=n) for n in ("history", "age", "count")
        )
        item = keras.Input((None,), dtype="int32", name="item")
        inputs = {"history": history, "age": age, "item": item}
        table = FeaturedItemVectors if features else ItemVectors
        vectors = table(items, self.factors, embeddings_initializer=normal(0.05), name="item_embedding")

        # A pair's strength may sum up its later repeats, which are then the very thing to predict.
        sums = vectors(
            TimeScales(self.inputs == "ratings" and not repeats, name="time_scales")([history, age])
        )
        hidden = keras.layers.Dense(2 * self.factors, "relu", name="hidden")(
            GatedSum(name="hidden_mix")(sums)
        )
        p = GatedSum(name="direct_mix")(sums) + keras.layers.Dense(self.factors, name="output")(hidden)
        p = keras.layers.UnitNormalization(name="user_unit")(p)

        q = keras.layers.UnitNormalization(name="item_unit")(vectors(item))
        bias = Embedding(items, 1, embeddings_initializer="zeros", name="item_bias")(item) * self.temperature

        score = Dot(name="cosine")([p, q]) + keras.ops.squeeze(bias, -1)
        if repeats:
            inputs["count"] = count
            score = AddSparse(name="own_items")([score, RepeatBonus(name="habits")([age, count]), item])
        return keras.Model(inputs, score, name=self.name)

    def build_options(self, log: Interactions, training: Training) -> Mapping[str, Any]:
        repeats = log.lists_own(training.allow_repeats)
        return {"repeats": repeats, "features": self.features and bool(log.features)}

    @property
    def sampler(self) -> type[Sampler]:
        return NextItems

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        return softmax_cross_entropy(forward(graph, batch), self.temperature, batch)

    def validation_loss(self, scores: tf.Tensor) -> tf.Tensor:
        return -tf.nn.log_softmax(scores / self.temperature)[:, 0]

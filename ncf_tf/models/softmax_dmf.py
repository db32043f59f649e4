"""Our variant of DMF, which predicts hidden parts of each history through a softmax."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import tensorflow as tf
from keras import KerasTensor
from keras.layers import Dense
from pydantic import Field

from ncf_tf.models.dmf import PaperDMF
from ncf_tf.networks.layers import normal
from ncf_tf.networks.network import Batch
from ncf_tf.networks.sparse import ScaleRows, SparseTower
from ncf_tf.training.sampler import Sampler
from ncf_tf.training.session import Training
from ncf_tf.training.softmax import HiddenItems, softmax_cross_entropy


def _doubled(name: str, most: int) -> Any:
    """A width of the paper's model, whose default is twice as large under the softmax."""
    width = PaperDMF.model_fields[name].default
    return Field(default_factory=lambda given: width * (1 + (given.get("loss") == "softmax")), ge=1, le=most)


class DMF(PaperDMF):
    """The cosine of two towers: one reads the user's row of the rating matrix, and one the item's column.

    With the default loss, rows have unit length, the last layer has no ReLU, and the entries to predict are
    hidden from both towers. With any other loss, this is the paper's model, in `dmf.py`.

    Args:
        factors: The width of each tower's last layer.
        layers: How many layers a tower has. Each is half as wide as the one before, down to `factors`.
        user_width, item_width: The widths of the first layers.
        loss: Our "softmax", or the paper's "normalized", "binary" or "squared".
        inputs: Whether the matrix holds "ratings" or is "binary".
        temperature: What cosines are divided by in the softmax.
        l2: The weight, in each example's loss, of the squares of all weights but the biases.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.DMF(loss="normalized")).fit(train)
    """

    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {
        "factors": (16, 256),
        "temperature": (0.04, 0.3),
    }

    loss: Literal["softmax", "normalized", "binary", "squared"] = "softmax"  # type: ignore[assignment]
    factors: int = _doubled("factors", 1024)
    user_width: int = _doubled("user_width", 8192)
    item_width: int = _doubled("item_width", 8192)
    temperature: float = Field(default=0.1, gt=0)

    def tower(self, side: str, rows: KerasTensor, width: int, top_rating: float) -> KerasTensor:
        if self.loss != "softmax":
            return super().tower(side, rows, width, top_rating)
        x = ScaleRows(top_rating if self.inputs == "ratings" else None, unit_length=True)(rows)
        layers = []
        for i, units in enumerate(self.widths(width), 1):
            activation = "relu" if 1 < i < self.layers else None
            layers.append(
                Dense(units, activation, i > 1, kernel_initializer=normal(0.1), name=f"{side}_layer_{i}")
            )
        return SparseTower(layers, name=f"{side}_tower")(x)

    def output(self, cosine: KerasTensor) -> KerasTensor:
        return cosine if self.loss == "softmax" else super().output(cosine)

    def validation_loss(self, scores: tf.Tensor) -> tf.Tensor:
        if self.loss != "softmax":
            return super().validation_loss(scores)
        return -tf.nn.log_softmax(scores / self.temperature)[:, 0]

    def data_loss(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        if self.loss != "softmax":
            return super().data_loss(outputs, batch)
        return softmax_cross_entropy(outputs, self.temperature, batch)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return (1 + scores) / 2 if self.loss == "softmax" else super().prediction(scores)

    def idle_settings(self, training: Training) -> dict[str, str]:
        return {} if self.loss == "softmax" else {"temperature": "under a loss other than the softmax"}

    @property
    def sampler(self) -> type[Sampler]:
        return HiddenItems if self.loss == "softmax" else super().sampler

    @property
    def usual_negatives(self) -> int:
        return 4 if self.loss == "softmax" else super().usual_negatives

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        return {} if self.loss == "softmax" else super().training_defaults

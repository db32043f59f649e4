"""What training, evaluation and serving may ask of a model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.common.settings import Settings
from ncf_tf.models.graph import Graph, Sizes

Batch = Mapping[str, Any]
Examples = Literal["pairs", "hidden", "next"]


class Model(Settings):
    """A model's settings. They build its graph and define its loss, and know nothing of training loops."""

    name: ClassVar[str]
    paper: ClassVar[Mapping[str, Any] | None] = None
    """The model's and the training's settings under the `paper` preset."""
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """Settings worth tuning, and their ranges on a log scale."""

    @abstractmethod
    def build(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        """Return a fresh network."""

    @abstractmethod
    def total_loss(self, graph: Graph, batch: Batch) -> tf.Tensor:
        """Return the loss summed over a batch, each example counted by its `weight`."""

    @property
    def examples(self) -> Examples:
        """What it learns from: pairs with sampled negatives, hidden parts of histories, or what came next."""
        return "pairs"

    @property
    def usual_negatives(self) -> int:
        """For each positive, unless the training settings say."""
        return 4

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        """Where this model departs from the general training defaults."""
        return {}

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map the network's output into [0, 1], keeping its order."""
        return tf.sigmoid(scores)

    @property
    def parts(self) -> Sequence["Model"]:
        """The models to pre-train and fuse into this one."""
        return ()

    @property
    def mixes(self) -> Sequence[Sequence[float]]:
        """The ways to fuse `parts`, each as a share for every part. Validation picks one."""
        return ()

    def fuse(self, parts: Sequence[Graph], shares: Sequence[float]) -> dict[str, np.ndarray]:
        """Return this model's weights, made from its trained `parts`."""
        raise NotImplementedError

    def serving_tower(self, graph: Graph) -> keras.Model:
        """Return the user tower with whatever does not depend on the request worked out."""
        return graph.user_tower

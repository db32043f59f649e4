"""A trained model as JSON and named arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ncf_tf.data import Interactions
from ncf_tf.models import Model
from ncf_tf.models.graph import Graph, Sizes
from ncf_tf.training.fusion import Fused
from ncf_tf.training.trainer import Trained

Arrays = Mapping[str, np.ndarray]


def _prefix(part: Model) -> str:
    return f"parts/{part.name}/"


def stored(model: Model, trained: Trained) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    about: dict[str, Any] = {"epochs_needed": trained.epochs_needed, "epochs": trained.records}
    arrays = trained.graph.values()
    if isinstance(trained, Fused):
        about["fusion"] = {
            "shares": trained.shares,
            "tuned_epochs": trained.tuned_epochs,
            "epochs_needed": [part.epochs_needed for part in trained.parts],
        }
        for kind, part in zip(model.parts, trained.parts, strict=True):
            arrays |= {_prefix(kind) + name: value for name, value in part.graph.values().items()}
    return about, arrays


def restored(
    model: Model, about: Mapping[str, Any], arrays: Arrays, log: Interactions, allow_repeats: bool
) -> Trained:
    def graph(kind: Model, prefix: str = "") -> Graph:
        built = kind.build(Sizes.of(log.histories, allow_repeats), np.random.default_rng(0))
        built.assign({name: arrays[prefix + name] for name in built.weights})
        return built

    whole = (graph(model), log, tuple(about["epochs"]), about["epochs_needed"])
    if "fusion" not in about:
        return Trained(*whole)
    fusion = about["fusion"]
    parts = [
        Trained(graph(kind, _prefix(kind)), log, (), needed)
        for kind, needed in zip(model.parts, fusion["epochs_needed"], strict=True)
    ]
    return Fused(*whole, parts, fusion["shares"], fusion["tuned_epochs"])

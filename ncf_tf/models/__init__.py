"""One file a model: settings that build a functional Keras graph and define its loss."""

from typing import Any

from ncf_tf.common.errors import SettingsError
from ncf_tf.models.base import Model
from ncf_tf.models.dmf import DMF
from ncf_tf.models.gmf import GMF
from ncf_tf.models.history import HistoryMF
from ncf_tf.models.mlp import MLP
from ncf_tf.models.neumf import NeuMF

MODELS: dict[str, type[Model]] = {model.name: model for model in (GMF, MLP, NeuMF, DMF, HistoryMF)}


def model_named(name: str, **settings: Any) -> Model:
    if name.lower() not in MODELS:
        raise SettingsError(f"There is no model {name!r}; choose from {', '.join(MODELS)}.")
    return MODELS[name.lower()](**settings)

"""One file a model. `base.py` has the contract that they all keep."""

from ncf_tf.models.base import Fitted, Model, State
from ncf_tf.models.gmf import GMF
from ncf_tf.models.history import HistoryMF
from ncf_tf.models.mlp import MLP
from ncf_tf.models.neumf import NeuMF
from ncf_tf.models.neural import NeuralModel
from ncf_tf.models.registry import MODELS, model_class, model_named
from ncf_tf.models.softmax_dmf import DMF

MODELS.update({model.name: model for model in (GMF, MLP, NeuMF, DMF, HistoryMF)})

__all__ = [
    "DMF",
    "GMF",
    "MLP",
    "MODELS",
    "Fitted",
    "HistoryMF",
    "Model",
    "NeuMF",
    "NeuralModel",
    "State",
    "model_class",
    "model_named",
]

"""One file for each family of models, with its settings, what it counts or trains, and its scorer.

`base.py` and `scorer.py` have the contract that they all keep. To add a model, list it here.
"""

from ncf_tf.models.base import MODELS, Model, model_class
from ncf_tf.models.blend import Blend
from ncf_tf.models.content import Content
from ncf_tf.models.ease import EASE, RecencyEASE
from ncf_tf.models.factorisation import ALS, BPR
from ncf_tf.models.history import HistoryMF
from ncf_tf.models.item_knn import ItemKNN
from ncf_tf.models.item_to_item import BuyAgain
from ncf_tf.models.looked_at import LookedAt
from ncf_tf.models.ncf import GMF, MLP, NeuMF
from ncf_tf.models.neural import NeuralModel
from ncf_tf.models.next_item import LastItem, NextItem
from ncf_tf.models.popularity import Popularity, RecentPopularity
from ncf_tf.models.scorer import Scorer
from ncf_tf.models.softmax_dmf import DMF

NETWORKS = (GMF, MLP, NeuMF, DMF, HistoryMF)
BASELINES = (
    Popularity,
    RecentPopularity,
    BuyAgain,
    LookedAt,
    ItemKNN,
    EASE,
    RecencyEASE,
    NextItem,
    LastItem,
    Content,
    ALS,
    BPR,
)
MODELS.update({model.name: model for model in (*NETWORKS, Blend, *BASELINES)})


__all__ = ["MODELS", "Model", "NeuralModel", "Scorer", "model_class"]

"""One file a model. `base.py` has the contract that they all keep."""

from ncf_tf.models.als import ALS
from ncf_tf.models.base import Fitted, Model, State
from ncf_tf.models.blend import Blend
from ncf_tf.models.bpr import BPR
from ncf_tf.models.buy_again import BuyAgain
from ncf_tf.models.content import Content
from ncf_tf.models.ease import EASE
from ncf_tf.models.gmf import GMF
from ncf_tf.models.history import HistoryMF
from ncf_tf.models.item_knn import ItemKNN
from ncf_tf.models.last_item import LastItem
from ncf_tf.models.mlp import MLP
from ncf_tf.models.neumf import NeuMF
from ncf_tf.models.neural import NeuralModel
from ncf_tf.models.next_item import NextItem
from ncf_tf.models.popularity import Popularity
from ncf_tf.models.recency_ease import RecencyEASE
from ncf_tf.models.recent_popularity import RecentPopularity
from ncf_tf.models.registry import MODELS, model_class, model_named
from ncf_tf.models.softmax_dmf import DMF

NETWORKS = (GMF, MLP, NeuMF, DMF, HistoryMF)
COUNTED = (
    Popularity,
    RecentPopularity,
    BuyAgain,
    ItemKNN,
    EASE,
    RecencyEASE,
    NextItem,
    LastItem,
    Content,
    ALS,
    BPR,
)
MODELS.update({model.name: model for model in (*NETWORKS, Blend, *COUNTED)})

__all__ = [
    "ALS",
    "BPR",
    "DMF",
    "EASE",
    "GMF",
    "MLP",
    "MODELS",
    "Blend",
    "BuyAgain",
    "Content",
    "Fitted",
    "HistoryMF",
    "ItemKNN",
    "LastItem",
    "Model",
    "NeuMF",
    "NeuralModel",
    "NextItem",
    "Popularity",
    "RecencyEASE",
    "RecentPopularity",
    "State",
    "model_class",
    "model_named",
]

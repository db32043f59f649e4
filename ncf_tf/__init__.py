"""Neural collaborative filtering in Keras: load, split, fit, evaluate, recommend, export."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ncf_tf.backend import import_tensorflow
from ncf_tf.errors import DataError, NcfError, RefusedError, RunError, SettingsError, TrainingError

if TYPE_CHECKING:
    from ncf_tf.comparison import compare, evaluate
    from ncf_tf.data import Interactions, k_core, split
    from ncf_tf.evaluation.verdict import paired_test
    from ncf_tf.models import Model, NeuralModel
    from ncf_tf.models.blend import Blend
    from ncf_tf.models.content import Content
    from ncf_tf.models.ease import EASE, RecencyEASE
    from ncf_tf.models.factorisation import ALS, BPR
    from ncf_tf.models.history import HistoryMF
    from ncf_tf.models.item_knn import ItemKNN
    from ncf_tf.models.item_to_item import BuyAgain
    from ncf_tf.models.looked_at import LookedAt
    from ncf_tf.models.ncf import GMF, MLP, NeuMF
    from ncf_tf.models.next_item import LastItem, NextItem
    from ncf_tf.models.popularity import Popularity, RecentPopularity
    from ncf_tf.models.softmax_dmf import DMF
    from ncf_tf.reading import load
    from ncf_tf.recommender import Recommender, fuse
    from ncf_tf.runs.run import Run
    from ncf_tf.training.datasets import negative_samples

__version__ = "1.0.0"
__all__ = [
    "ALS",
    "BPR",
    "DMF",
    "EASE",
    "GMF",
    "MLP",
    "Blend",
    "BuyAgain",
    "Content",
    "DataError",
    "HistoryMF",
    "Interactions",
    "ItemKNN",
    "LastItem",
    "LookedAt",
    "Model",
    "NcfError",
    "NeuMF",
    "NeuralModel",
    "NextItem",
    "Popularity",
    "RecencyEASE",
    "RecentPopularity",
    "Recommender",
    "RefusedError",
    "Run",
    "RunError",
    "SettingsError",
    "TrainingError",
    "compare",
    "evaluate",
    "fuse",
    "k_core",
    "load",
    "negative_samples",
    "paired_test",
    "split",
]
_WITHOUT_TENSORFLOW = {
    "Interactions": "data",
    "k_core": "data",
    "load": "reading",
    "paired_test": "evaluation.verdict",
    "split": "data",
}
_HOMES = {
    **_WITHOUT_TENSORFLOW,
    "Recommender": "recommender",
    "Run": "runs.run",
    "compare": "comparison",
    "evaluate": "comparison",
    "fuse": "recommender",
    "negative_samples": "training.datasets",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and reading data do not wait for TensorFlow."""
    if name not in __all__:
        raise AttributeError(f"module 'ncf_tf' has no attribute {name!r}")
    if name not in _WITHOUT_TENSORFLOW:
        import_tensorflow()
    return getattr(import_module(f"ncf_tf.{_HOMES.get(name, 'models')}"), name)


# Keras can load a saved network only once its layers are defined.
if "keras" in sys.modules and sys.modules["keras"].config.backend() == "tensorflow":
    import_module("ncf_tf.networks")

"""Interactions, what they mean, and how they are split. Nothing here imports TensorFlow.

Start at `interactions`. Its events become likes in `feedback`, and each user's items in `histories`;
`splitting` holds some out, and `combining` adds later ones. What is known of items is the `catalogue`, from
which come `features` for models and `rules` for lists.
"""

from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.combining import combine, scorable, with_catalogue
from ncf_tf.data.histories import Histories
from ncf_tf.data.ids import as_ids
from ncf_tf.data.interactions import Interactions, Origin, SplitName
from ncf_tf.data.splitting import check_trainable, k_core, split
from ncf_tf.data.storage import read_interactions, write_interactions
from ncf_tf.data.synthetic import demo

__all__ = [
    "Catalogue",
    "Histories",
    "Interactions",
    "Origin",
    "SplitName",
    "as_ids",
    "check_trainable",
    "combine",
    "demo",
    "k_core",
    "read_interactions",
    "scorable",
    "split",
    "with_catalogue",
    "write_interactions",
]

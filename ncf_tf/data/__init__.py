"""Read a source into Interactions, and split it. Nothing here imports TensorFlow."""

from ncf_tf.data.histories import Histories
from ncf_tf.data.interactions import Interactions, Origin, SplitName
from ncf_tf.data.loading import check_trainable, load
from ncf_tf.data.splitting import split
from ncf_tf.data.synthetic import demo

__all__ = ["Histories", "Interactions", "Origin", "SplitName", "check_trainable", "demo", "load", "split"]

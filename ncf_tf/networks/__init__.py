"""What networks and scorers are made of. Importing this lets Keras load their `.keras` files."""

from ncf_tf.networks import features, history, layers, retired, sparse

__all__ = ["features", "history", "layers", "retired", "sparse"]

"""What networks and scorers are made of. Importing this lets Keras load their `.keras` files."""

from ncf_tf.networks import history, layers, retired, sparse

__all__ = ["history", "layers", "retired", "sparse"]

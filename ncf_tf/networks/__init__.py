"""What the neural models are made of. Importing this lets Keras load their `.keras` files."""

from ncf_tf.networks import history_layers, layers, sparse

__all__ = ["history_layers", "layers", "sparse"]

"""Neural collaborative filtering in Keras."""

__version__ = "0.1.0"

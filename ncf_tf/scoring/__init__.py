"""Scorers: what a fitted model ranks with, in stock TensorFlow operations."""

from ncf_tf.scoring.base import Scorer, Users, cosines, frozen, inverse_lengths, rows_of

__all__ = ["Scorer", "Users", "cosines", "frozen", "inverse_lengths", "rows_of"]

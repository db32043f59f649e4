"""Scorers: what a fitted model ranks with, in stock TensorFlow operations."""

from ncf_tf.scoring.base import (
    CompressedRows,
    Lists,
    Scorer,
    Users,
    cosines,
    frozen,
    inverse_lengths,
    rows_of,
)

__all__ = ["CompressedRows", "Lists", "Scorer", "Users", "cosines", "frozen", "inverse_lengths", "rows_of"]

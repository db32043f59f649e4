"""Weighted matrix factorisation by alternating least squares (Hu, Koren and Volinsky, ICDM 2008)."""

from typing import Any

import tensorflow as tf
from pydantic import Field

from ncf_tf.data import Histories
from ncf_tf.models.counted import Grid
from ncf_tf.models.factorisation import Factorisation
from ncf_tf.scoring.item_to_item import squashed


class ALS(Factorisation):
    """score = p_u . q_i, minimising the sum over all pairs of c (x - score)², plus l2 (|P|² + |Q|²).

    For an observed pair x is 1 and c is `alpha`; for any other, 0 and 1. Fitting needs the `implicit` extra.
    Settings left at None are chosen on validation rows.

    Args:
        factors: The width of the vectors.
        l2: The penalty on their size.
        alpha: How many unobserved pairs an observed one is worth.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.ALS(factors=32)).fit(train)
    """

    alpha: float | None = Field(None, gt=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"l2": (0.3, 3, 10, 30, 100, 300, 1000), "alpha": (1, 2, 4, 8, 16, 32, 64)}

    def solver(self, seed: int) -> Any:
        from implicit.cpu.als import AlternatingLeastSquares

        return AlternatingLeastSquares(self.factors, self.l2, self.alpha, random_state=seed)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return squashed(scores)

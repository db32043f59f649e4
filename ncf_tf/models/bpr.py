"""Bayesian personalised ranking (Rendle et al., UAI 2009)."""

from typing import Any

import tensorflow as tf
from pydantic import Field

from ncf_tf.data import Histories
from ncf_tf.models.counted import Grid
from ncf_tf.models.factorisation import Factorisation


class BPR(Factorisation):
    """score = p_u . q_i + b_i, maximising log sigmoid(an observed item's score - another's) by SGD.

    Fitting needs the `implicit` extra. Settings left at None are chosen on validation rows.

    Args:
        factors: The width of the vectors.
        l2: The penalty on their size.
        learning_rate: Of SGD.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.BPR(factors=32)).fit(train)
    """

    learning_rate: float | None = Field(None, gt=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"l2": (0.001, 0.003, 0.01, 0.03, 0.1), "learning_rate": (0.003, 0.01, 0.03)}

    def solver(self, seed: int) -> Any:
        from implicit.cpu.bpr import BayesianPersonalizedRanking

        # Its threads race with each other, so only one gives the same result for the same seed.
        return BayesianPersonalizedRanking(
            self.factors, self.learning_rate, self.l2, num_threads=1, random_state=seed
        )

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(scores)

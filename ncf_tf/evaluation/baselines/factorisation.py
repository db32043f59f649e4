"""Matrix factorisation from the optional `implicit` package: ALS and BPR."""

from typing import Any

from scipy import sparse

from ncf_tf.evaluation.baselines.recipe import Recipe, Rows
from ncf_tf.evaluation.ranking import Scorer

_FACTORS = 64


def als(rows: Rows) -> Recipe:
    """Weighted alternating least squares (Hu, Koren and Volinsky 2008)."""
    from implicit.cpu.als import AlternatingLeastSquares

    def build(l2: float, alpha: float) -> Scorer:
        return _fit(rows, AlternatingLeastSquares, regularization=l2, alpha=alpha)

    return Recipe(build, {"l2": (0.3, 3, 10, 30, 100, 300, 1000), "alpha": (1, 2, 4, 8, 16, 32, 64)})


def bpr(rows: Rows) -> Recipe:
    """Bayesian personalised ranking (Rendle et al. 2009)."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    def build(l2: float, learning_rate: float) -> Scorer:
        # Its threads race with each other, so only one gives the same result for the same seed.
        return _fit(
            rows, BayesianPersonalizedRanking, regularization=l2, learning_rate=learning_rate, num_threads=1
        )

    return Recipe(build, {"l2": (0.001, 0.003, 0.01, 0.03, 0.1), "learning_rate": (0.003, 0.01, 0.03)})


def _fit(rows: Rows, model_class: Any, **settings: float) -> Scorer:
    from threadpoolctl import threadpool_limits

    histories = rows.histories
    matrix = histories.matrix()
    # implicit has threads of its own, and BLAS threads inside them slow it many times over.
    with threadpool_limits(1, "blas"):
        model = model_class(factors=_FACTORS, random_state=rows.seed, **settings)
        # This constructor narrows the indices to the 32 bits that implicit needs.
        model.fit(sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape), False)
    user_factors, item_factors = model.user_factors, model.item_factors
    return lambda users: user_factors[users] @ item_factors.T

"""ALS and BPR. The optional `implicit` package fits them, and is not needed after that."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field
from scipy import sparse

from ncf_tf.arrays import Floats
from ncf_tf.data import Histories
from ncf_tf.errors import SettingsError
from ncf_tf.models.baseline import Arrays, Baseline, BaselineScorer, Counts, Grid, squashed
from ncf_tf.models.scorer import Users
from ncf_tf.models.vectors import VectorScorer, Visitors
from ncf_tf.networks.ops import frozen, rows_of


class FactorScorer(BaselineScorer, VectorScorer):
    """score = user's vector . item's vector. The query is the first, which a request's history moves."""

    reads = frozenset()
    explains = False

    def prepare(self) -> None:
        self._users, self._items = frozen(self.arrays["users"]), frozen(self.arrays["items"])

    @cached_property
    def _visitors(self) -> Visitors:
        with tf.init_scope():
            return Visitors.fit(self.log.histories, lambda rows: self.arrays["users"][rows])

    def query(self, users: Users) -> tf.Tensor:
        learned = rows_of(self._users, tf.maximum(users.rows, 0))
        return learned if users.requested is None else self._visitors.moved(learned, users)

    def scores(self, query: tf.Tensor) -> tf.Tensor:
        return tf.matmul(query, self._items, transpose_b=True)

    def scores_of(self, query: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(rows_of(self._items, items) * query[:, None], 2)

    @property
    def pair_cost(self) -> int:
        return int(self._items.shape[1])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return self.model.prediction(scores)

    def vectors(self) -> tf.Variable:
        return self._items

    def dot_product(self) -> tuple[Callable[[Users], tf.Tensor], Floats]:
        return self.query, self._items.numpy()


class Factorisation(Baseline):
    """What the two share."""

    scorer: ClassVar[type[BaselineScorer]] = FactorScorer

    factors: int = Field(default=64, ge=1, le=1024)
    l2: float | None = Field(default=None, gt=0)

    @abstractmethod
    def solver(self, seed: int) -> Any:
        """An unfitted model of `implicit`."""

    @abstractmethod
    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map dot products into [0, 1]."""

    def weighted(self, histories: Histories) -> sparse.csr_array:
        """The matrix to fit, with the weights of the events."""
        return histories.matrix(histories.weights)

    def require_packages(self) -> None:
        if find_spec("implicit") is None:
            raise SettingsError(f"{self.name} needs the implicit package: pip install 'ncf-tf[implicit]'.")

    def learn(self, counts: Counts, seed: int) -> Arrays:
        from threadpoolctl import threadpool_limits

        matrix = self.weighted(counts.histories)
        # implicit has threads of its own, and BLAS threads inside them slow it many times over.
        with threadpool_limits(1, "blas"):
            solver = self.solver(seed)
            # This constructor narrows the indices to the 32 bits that implicit needs.
            solver.fit(sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape), False)
        return {"users": solver.user_factors, "items": solver.item_factors}


class ALS(Factorisation):
    """Weighted matrix factorisation by alternating least squares (Hu, Koren and Volinsky, ICDM 2008).

    score = p_u . q_i, minimising the sum over all pairs of c (x - score)², plus l2 (|P|² + |Q|²).

    For an observed pair x is 1 and c is `alpha`; for any other, 0 and 1. Fitting needs the `implicit` extra.
    Settings left at None are chosen on validation rows.

    Args:
        factors: The width of the vectors.
        l2: The penalty on their size.
        alpha: How many unobserved pairs an observed one is worth.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.ALS(factors=32)).fit(train)
    """

    alpha: float | None = Field(default=None, gt=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"l2": (0.3, 3, 10, 30, 100, 300, 1000), "alpha": (1, 2, 4, 8, 16, 32, 64)}

    def solver(self, seed: int) -> Any:
        from implicit.cpu.als import AlternatingLeastSquares

        return AlternatingLeastSquares(self.factors, self.l2, self.alpha, random_state=seed)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return squashed(scores)


class BPR(Factorisation):
    """Bayesian personalised ranking (Rendle et al., UAI 2009).

    score = p_u . q_i + b_i, maximising log sigmoid(an observed item's score - another's) by SGD.

    Fitting needs the `implicit` extra. Settings left at None are chosen on validation rows.

    Args:
        factors: The width of the vectors.
        l2: The penalty on their size.
        learning_rate: Of SGD.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.BPR(factors=32)).fit(train)
    """

    learning_rate: float | None = Field(default=None, gt=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"l2": (0.001, 0.003, 0.01, 0.03, 0.1), "learning_rate": (0.003, 0.01, 0.03)}

    def weighted(self, histories: Histories) -> sparse.csr_array:
        """`implicit` draws entries and ignores their values, so a heavy pair is there several times."""
        weights = np.ones(len(histories.items)) if histories.weights is None else histories.weights
        times = np.maximum(np.rint(weights / max(weights.min(), 0.1)), 1)  # At most about ten times as many
        items = np.repeat(histories.items, times.astype(int))
        indptr = np.append(0, np.cumsum(times, dtype=int))[histories.indptr]
        return sparse.csr_array((np.ones(len(items), np.float32), items, indptr), histories.matrix().shape)

    def solver(self, seed: int) -> Any:
        from implicit.cpu.bpr import BayesianPersonalizedRanking

        # Its threads race with each other, so only one gives the same result for the same seed.
        return BayesianPersonalizedRanking(
            self.factors, self.learning_rate, self.l2, num_threads=1, random_state=seed
        )

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(scores)

"""What ALS and BPR share: the optional `implicit` package fits them, and is not needed after that."""

from abc import abstractmethod
from importlib.util import find_spec
from typing import Any

import tensorflow as tf
from pydantic import Field
from scipy import sparse

from ncf_tf.counting.counts import Counts
from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.models.counted import Arrays, CountedModel
from ncf_tf.scoring.factors import FactorScorer


class Factorisation(CountedModel):
    factors: int = Field(64, ge=1, le=1024)
    l2: float | None = Field(None, gt=0)

    @abstractmethod
    def solver(self, seed: int) -> Any:
        """An unfitted model of `implicit`."""

    @abstractmethod
    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map dot products into [0, 1]."""

    def require_packages(self) -> None:
        if find_spec("implicit") is None:
            raise SettingsError(f"{self.name} needs the implicit package: pip install 'ncf-tf[implicit]'.")

    def learn(self, counts: Counts, seed: int) -> Arrays:
        from threadpoolctl import threadpool_limits

        matrix = counts.histories.matrix()
        # implicit has threads of its own, and BLAS threads inside them slow it many times over.
        with threadpool_limits(1, "blas"):
            solver = self.solver(seed)
            # This constructor narrows the indices to the 32 bits that implicit needs.
            solver.fit(sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape), False)
        return {"users": solver.user_factors, "items": solver.item_factors}

    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> FactorScorer:
        return FactorScorer(arrays["users"], arrays["items"], interactions.histories, self.prediction)

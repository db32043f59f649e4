"""Each user's distinct items: what models and baselines learn from."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Histories:
    """Distinct user-item pairs as compressed rows, with each user's items in ascending order."""

    n_items: int
    indptr: Ints
    """[users + 1], int64: user u owns the entries indptr[u]:indptr[u + 1]."""
    items: Ints
    """[pairs], int32."""
    strengths: Floats
    """[pairs], float32 in (0, 1]. For ratings, the rating over the highest rating."""
    ages: Floats | None
    """[pairs], float32: how many of the user's items are newer, the mean of that among ties.

    None when the log has no times.
    """
    times: Floats | None
    """[pairs], float64: when the pair last occurred."""
    counts: Ints
    """[pairs], int32: on how many occasions the pair occurred."""
    top_rating: float = 1.0
    """What a strength of 1 stands for: the highest rating, or 1 where there are no ratings."""

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.indptr)

    @property
    def users(self) -> Ints:
        """The user of every entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.lengths)

    def matrix(self, values: Floats | None = None) -> sparse.csr_array:
        """The users-by-items matrix holding `values`, or ones."""
        data = np.ones(len(self.items), np.float32) if values is None else values
        return sparse.csr_array((data, self.items, self.indptr), shape=(self.n_users, self.n_items))

"""From the ranks of held-out items to HR, NDCG, recall, precision and MRR."""

from dataclasses import dataclass

import numpy as np

from ncf_tf.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Ranking:
    """Each metric for each user of a holdout, under keys such as "ndcg@10"."""

    per_user: dict[str, Floats]

    def means(self) -> dict[str, float]:
        """The mean of each metric over users. Empty when there are no users."""
        return {name: float(values.mean()) for name, values in self.per_user.items() if len(values)}


def measure(rows: Ints, ranks: Ints, n_targets: Ints, k: int) -> Ranking:
    """Score users, given that user `rows[t]` has a target at `ranks[t]`, counted from 0.

    NDCG is the sum of 1 / log2(rank + 2) over the hits, divided by its highest possible value.
    """
    rows, ranks = rows[ranks < k], ranks[ranks < k]
    hits = np.bincount(rows, minlength=len(n_targets))
    gain = np.bincount(rows, 1 / np.log2(ranks + 2), minlength=len(n_targets))
    most_hits = np.minimum(n_targets, k)
    ideal = np.cumsum(1 / np.log2(np.arange(most_hits.max(initial=0)) + 2))[most_hits - 1]
    reciprocal = np.zeros(len(n_targets))
    np.maximum.at(reciprocal, rows, 1 / (ranks + 1))
    return Ranking(
        {
            f"hr@{k}": (hits > 0).astype(float),
            f"ndcg@{k}": gain / ideal,
            f"recall@{k}": hits / n_targets,
            f"precision@{k}": hits / k,
            f"mrr@{k}": reciprocal,
        }
    )

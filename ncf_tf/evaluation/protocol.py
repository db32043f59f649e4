"""The papers' test (He et al. 2017, section 4.1): where does a model rank each user's held-out items?

The papers hold out each user's latest item (`data/splitting.py`) and rank it among 99 items that the user
lacks. That is the *sampled* protocol. The *full* one ranks it among every item that the user lacks. A
`Holdout` has those items, and draws the negatives.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy import sparse

from ncf_tf.arrays import BLOCK, Floats, Ints, best_columns, blocks
from ncf_tf.errors import SettingsError, TrainingError
from ncf_tf.evaluation.holdout import Holdout

Score = Callable[[Ints], Floats]
"""Users [B] -> a fresh, writable float32 [B, items], with or without the cold items."""
PairScore = Callable[[Ints, Ints], Floats]
"""Users [B] and items [B, G] -> [B, G]."""
Metrics = dict[str, Floats]
"""A value for each user, under keys such as "ndcg@10"."""
Cutoffs = int | Sequence[int]
"""One value of k, or several. The first is the one that choices and the verdict go by."""

PAIR_COST = 64
"""A pair's score comes from whole embeddings."""
WIDEST_ROW = BLOCK // 16
"""Each block reads every item's vector, so even a large catalogue is ranked for several users at once."""


def measure(scores: Floats, targets: sparse.csr_array, n_targets: Ints, k: Cutoffs) -> Metrics:
    """Rank each user's targets among that user's candidates. Ties count against a target.

        rank   = 1 + the other candidates that score at least as high
        HR@k   = 1 if a target is in the top k, else 0
        NDCG@k = Σ 1 / log2(rank + 1) over the targets in the top k, over its highest possible value

    Args:
        scores: [B, C], with -inf for what is no candidate. It is overwritten.
        targets: [B, C]: which of the candidates were held out.
        n_targets: [B]: those, and the held-out items that are no candidates, and so are misses.
        k: The length of the lists, or several.
    """
    users, columns = targets.nonzero()
    own = scores[users, columns]
    # The papers have one target for each user. Where there are more, the best comes first.
    own = own[np.lexsort((-own, users))]
    scores[users, columns] = -np.inf
    # Only the k best rivals can keep a target out of the top k, so nothing is sorted in full.
    rivals = np.take_along_axis(scores, best_columns(scores, max(cutoffs(k))), 1)
    rivals_ahead = (rivals[users] >= own[:, None]).sum(1)
    targets_ahead = np.arange(len(users)) - np.searchsorted(users, users)
    ranks = 1 + rivals_ahead + targets_ahead

    metrics: Metrics = {}
    for length in cutoffs(k):
        hit_users, places = users[ranks <= length], ranks[ranks <= length]
        hits = np.bincount(hit_users, minlength=len(scores))
        gain = np.bincount(hit_users, 1 / np.log2(places + 1), minlength=len(scores))
        most_hits = np.minimum(n_targets, length)
        ideal = np.cumsum(1 / np.log2(np.arange(most_hits.max(initial=0)) + 2))[most_hits - 1]
        reciprocal = np.zeros(len(scores))
        np.maximum.at(reciprocal, hit_users, 1 / places)
        metrics |= {
            f"hr@{length}": (hits > 0).astype(float),
            f"ndcg@{length}": gain / ideal,
            f"recall@{length}": hits / n_targets,
            f"precision@{length}": hits / length,
            f"mrr@{length}": reciprocal,
        }
    return metrics


def rank_sampled(score: PairScore, holdout: Holdout, k: Cutoffs) -> Metrics:
    """Rank each user's targets among the holdout's negatives for that user."""
    items, targets = holdout.candidates()
    parts = []
    for rows in blocks(len(holdout), PAIR_COST * items.shape[1]):
        scores = finite(score(holdout.users[rows], np.maximum(items[rows], 0)))
        scores[items[rows] < 0] = -np.inf
        parts.append(measure(scores, targets[rows], holdout.n_targets[rows], k))
    return joined(parts)


def rank_full(score: Score, holdout: Holdout, k: Cutoffs) -> Metrics:
    """Rank each user's targets among every item that the user has not seen."""
    return joined(
        measure(part.unseen(scores), part.targets, part.n_targets, k)
        for part, scores in scored(score, holdout)
    )


def scored(score: Score, holdout: Holdout) -> Iterator[tuple[Holdout, Floats]]:
    """Yield a block of the holdout's users at a time, with their scores for all items."""
    for rows in blocks(len(holdout), min(holdout.n_items, WIDEST_ROW)):
        part = holdout[rows]
        scores = finite(score(part.users)) if len(part) else np.empty((0, part.n_items), np.float32)
        yield part.warm if scores.shape[1] < part.n_items else part, scores


def joined(parts: Iterable[Metrics]) -> Metrics:
    """The metrics of several blocks of users, as one."""
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def means(metrics: Metrics) -> dict[str, float]:
    """The mean of each metric over users. Empty when there are no users."""
    return {name: float(values.mean()) for name, values in metrics.items() if len(values)}


def cutoffs(k: Cutoffs) -> list[int]:
    """The distinct values of k, in the order given."""
    values = list(dict.fromkeys(np.ravel(k).tolist()))
    if not values or not all(isinstance(value, int) and value >= 1 for value in values):
        raise SettingsError(f"k must be at least 1, and a whole number or a list of them, not {k!r}.")
    return values


def finite(scores: Floats) -> Floats:
    """The scores, unless one is NaN or infinite. That is an error, and never a hit."""
    if scores.size and not np.isfinite([scores.min(), scores.max()]).all():
        raise TrainingError(
            "The model gave a score that is not a finite number, so its ranking means nothing. "
            "Train it again with a lower --learning-rate."
        )
    return scores

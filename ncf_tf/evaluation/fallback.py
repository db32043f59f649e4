"""What a visitor with no history gets: what has always been popular, or what is popular now."""

import numpy as np

from ncf_tf.arrays import Floats
from ncf_tf.counting.trends import recent_users
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.evaluation.intervals import Interval, paired_difference
from ncf_tf.evaluation.metrics import measure
from ncf_tf.evaluation.ranking import Scorer, rank_full
from ncf_tf.evaluation.validation import ValidationSplit

HALF_LIVES = (0.01, 0.025, 0.05, 0.1, 0.2)
"""As shares of the log."""
PROBED_USERS = 2_000
"""Enough to show a gross fault."""


def fallback_scores(log: Interactions, half_life: float | None) -> Floats:
    """For all items, the share of users who have each; with a half-life, who took it lately."""
    histories = log.histories
    users = recent_users(histories, half_life) if half_life else histories.popularity
    return np.pad(users / histories.n_users, (0, len(log.cold_ids))).astype(np.float32)


def fallback_half_life(split: ValidationSplit, k: int) -> float | None:
    """The best on validation rows, or None unless it beats plain popularity beyond chance."""
    holdout = split.holdout
    if holdout is None or not times_differ(split.rows.times):
        return None
    users, items = holdout.targets.nonzero()

    def ndcg(half_life: float | None) -> Floats:
        scores = fallback_scores(split.rows, half_life)
        ranks = len(scores) - 1 - np.searchsorted(np.sort(scores), scores[items])
        return measure(users, ranks, holdout.n_targets, k).per_user[f"ndcg@{k}"]

    best = max(HALF_LIVES, key=lambda half_life: ndcg(half_life).sum())
    gain = paired_difference(ndcg(best), ndcg(None))
    # The best of several looks better than it is, so it must clear three standard errors, not two.
    return best if gain.low > (gain.mean - gain.low) / 2 else None


def lead_over_popularity(split: ValidationSplit, scores: Scorer, k: int) -> Interval | None:
    """A model's, in NDCG on validation rows."""
    if split.holdout is None:
        return None
    holdout, popularity = split.holdout.sample(PROBED_USERS), split.rows.histories.popularity.astype("f4")
    scorers = (scores, lambda users: np.tile(popularity, (len(users), 1)))
    return paired_difference(*(rank_full(scorer, holdout, k).per_user[f"ndcg@{k}"] for scorer in scorers))

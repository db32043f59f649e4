"""What is popular, always or lately: two baselines, and the list for a user with no history."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field

from ncf_tf.arrays import Floats
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.data.targets import share_newer
from ncf_tf.evaluation.protocol import Score, measure, rank_full
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.evaluation.verdict import Interval, paired_difference
from ncf_tf.models.baseline import Baseline, BaselineScorer, Grid
from ncf_tf.models.scorer import Budget, Candidates, Users
from ncf_tf.networks.ops import frozen, most, rows_of

HALF_LIVES = (0.01, 0.025, 0.05, 0.1, 0.2)
"""As shares of the log."""
PROBED_USERS = 2_000
"""Enough to show a gross fault."""


class FixedOrder:
    """Scores that are the same for everyone, and so are sorted once."""

    def __init__(self, scores: Floats) -> None:
        self._scores, self._order = frozen(scores), frozen(np.argsort(-scores, kind="stable"), tf.int32)
        self._mean, self._variance = float(scores.mean(dtype=float)), float(scores.var(dtype=float))

    def candidates(self, users: Users, count: tf.Tensor) -> Candidates:
        """The best items, as many as the highest `count`, for each user."""
        ones = tf.ones_like(users.rows, tf.float32)
        items = tf.tile(self._order[None, : most(count)], [tf.size(ones), 1])
        return Candidates(
            items, self._of(items), self._of, lambda: (self._mean * ones, self._variance * ones)
        )

    def _of(self, items: tf.Tensor) -> tf.Tensor:
        return rows_of(self._scores, items)


class PopularityScorer(BaselineScorer):
    """An item's score is its share of the users."""

    reads = frozenset()
    explains, has_index = False, True

    @property
    def uses_order(self) -> bool:
        return "half_life" in self.chosen

    def prepare(self) -> None:
        self.shares = frozen(popular_shares(self.log, self.chosen.get("half_life"))[: self.n_items])

    def query(self, users: Users) -> tf.Tensor:
        return users.rows

    def scores(self, query: tf.Tensor) -> tf.Tensor:
        return tf.tile(self.shares[None], [tf.size(query), 1])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return scores

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        return self.scores(items)

    @cached_property
    def _order(self) -> FixedOrder:
        with tf.init_scope():
            return FixedOrder(self.shares.numpy())

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        return self._order.candidates(users, count)

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        return 4 * longest


class Popularity(Baseline):
    """score = the share of users who have the item. It has no settings.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.Popularity()).fit(train)
    """

    scorer: ClassVar[type[BaselineScorer]] = PopularityScorer


class RecentPopularity(Baseline):
    """score = the share of users who have the item, each counting 2^(-newer / half_life).

    `newer` is the share of the log that came after the user took the item.

    Args:
        half_life: As a share of the log. None chooses it on validation rows.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.RecentPopularity(half_life=0.05)).fit(train)
    """

    scorer: ClassVar[type[BaselineScorer]] = PopularityScorer
    name: ClassVar[str] = "recent-popularity"
    needs_times: ClassVar[bool] = True

    half_life: float | None = Field(default=None, gt=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"half_life": (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1)}


def recent_users(histories: Histories, half_life: float) -> Floats:
    """Each item's users, who count 2^(-share of the log that is newer / half_life) in any unit of time."""
    return np.bincount(histories.items, successes(histories, half_life), histories.n_items).astype(np.float32)


def successes(histories: Histories, half_life: float | None) -> Floats:
    """For each pair, what it adds to its item's popularity."""
    if not half_life or histories.times is None:
        return histories.successes
    return histories.successes * np.exp2(-share_newer(histories.times) / half_life)


def popular_shares(log: Interactions, half_life: float | None) -> Floats:
    """For all items, the share of users who have each; with a half-life, who took it lately."""
    histories = log.histories
    users = recent_users(histories, half_life) if half_life else histories.sales
    return np.pad(
        users / np.float64(histories.n_users * histories.successes.max()), (0, len(log.cold_ids))
    ).astype(np.float32)


def fallback_half_life(split: ValidationSplit, k: int) -> float | None:
    """The half-life of a visitor's list: the best on validation, or None unless it beats plain popularity."""
    if split.holdout is None or not times_differ(split.rows.times):
        return None
    holdout = split.holdout.warm

    def ndcg(half_life: float | None) -> Floats:
        # A visitor has seen nothing, so everyone's rivals are those at the top of the one list.
        shares = popular_shares(split.rows, half_life)
        top = np.argsort(-shares[: holdout.n_items])[: 2 * k]
        scores = np.tile(shares[top], (len(holdout), 1))
        return measure(scores, holdout.targets[:, top], holdout.n_targets, k)[f"ndcg@{k}"]

    best = max(HALF_LIVES, key=lambda half_life: ndcg(half_life).sum())
    gain = paired_difference(ndcg(best), ndcg(None))
    # The best of several looks better than it is, so it must clear three standard errors, not two.
    return best if gain.low > (gain.mean - gain.low) / 2 else None


def lead_over_popularity(split: ValidationSplit, scores: Score, k: int) -> Interval | None:
    """A model's, in NDCG on validation rows."""
    if split.holdout is None:
        return None
    holdout = split.holdout.warm.sample(PROBED_USERS)
    popularity = split.rows.histories.sales
    scorers = (scores, lambda users: np.tile(popularity, (len(users), 1)))
    return paired_difference(*(rank_full(scorer, holdout, k)[f"ndcg@{k}"] for scorer in scorers))

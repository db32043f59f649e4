"""Baselines that only count: popularity, recent popularity and buying again."""

import numpy as np
from scipy import sparse

from ncf_tf.common.arrays import Floats, Ints, row_entries
from ncf_tf.data.histories import Histories
from ncf_tf.evaluation.baselines.recipe import Recipe, Rows
from ncf_tf.evaluation.ranking import Scorer

RECENCY = {"half_life": (1, 2.5, 5, 10, 20, 40, 80), "floor": (0.001, 0.005, 0.02, 0.1, 0.5)}
_TIME_STEPS = 1_000


def popularity(rows: Rows) -> Recipe:
    """An item's score is its number of users."""
    return Recipe(lambda: _same_for_all(users_per_item(rows.histories)))


def recent_popularity(rows: Rows) -> Recipe:
    """A user counts 2^(-share of the log that is newer / half_life), whatever unit the times are in."""
    histories = rows.histories
    assert histories.times is not None
    steps = np.sort(histories.times)[np.arange(_TIME_STEPS) * len(histories.times) // _TIME_STEPS]
    newer = 1 - np.searchsorted(steps, histories.times, "right") / _TIME_STEPS

    def build(half_life: float) -> Scorer:
        return _same_for_all(np.bincount(histories.items, np.exp2(-newer / half_life), histories.n_items))

    return Recipe(build, {"half_life": (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1)})


def buy_again(rows: Rows) -> Recipe:
    """The user's own items by count and recency, then the rest by popularity."""
    histories, backfill = rows.histories, tie_breaker(rows.histories)

    def build(half_life: float | None = None, floor: float = 0) -> Scorer:
        def score(users: Ints) -> Floats:
            return weighted_rows(histories, users, half_life, floor, count_power=1).toarray() + 100 * backfill

        return score

    return Recipe(build, {} if histories.ages is None else {**RECENCY, "half_life": (3, 10, 30, 100, 300)})


def users_per_item(histories: Histories) -> Floats:
    return histories.popularity.astype(np.float32)


def tie_breaker(histories: Histories) -> Floats:
    """Popularity, scaled to order only the items about which a baseline has nothing to say."""
    counts = users_per_item(histories)
    return counts * np.float32(1e-6 / counts.max())


def weighted_rows(
    histories: Histories, users: Ints, half_life: float | None, floor: float, count_power: float
) -> sparse.csr_array:
    """[B, items] holding count^count_power * (floor + 2^(-age / half_life)) for the users' own items."""
    _, entries = row_entries(histories.indptr, users)
    weights = histories.counts[entries] ** float(count_power)
    if half_life is not None and histories.ages is not None:
        weights *= floor + np.exp2(-histories.ages[entries] / half_life)
    indptr = np.zeros(len(users) + 1, np.int32)
    np.cumsum(histories.indptr[users + 1] - histories.indptr[users], out=indptr[1:])
    return sparse.csr_array(
        (weights.astype(np.float32), histories.items[entries], indptr), shape=(len(users), histories.n_items)
    )


def _same_for_all(scores: Floats | Ints) -> Scorer:
    row = scores.astype(np.float32)
    return lambda users: np.tile(row, (len(users), 1))

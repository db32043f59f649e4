"""How strongly each user-item pair counts, on a scale from just above 0 to 1."""

import numpy as np

from ncf_tf.arrays import Floats, Ints

HIGHEST_RATING = 100
_LONG_TAIL = 10
_FULL_STRENGTH_QUANTILE = 0.99
_WEAKEST = 1e-6


def pair_strengths(
    starts: Ints, ratings: Floats | None, weights: Floats | None, *, quantities: bool
) -> tuple[Floats, float]:
    """Return each pair's strength, and the rating that a strength of 1 stands for.

    The events of pair p begin at `starts[p]`, oldest first.
    """
    strengths: Floats = np.ones(len(starts), np.float32)
    top_rating = 1.0
    if ratings is not None and ratings.any():
        if quantities or is_long_tailed(ratings.max(), ratings[ratings > 0]):
            strengths = _from_quantities(starts, ratings)
        else:
            top_rating = float(ratings.max())
            strengths = _latest_ratings(starts, ratings) / top_rating
    if weights is not None and len(weights):
        strengths = strengths * np.maximum.reduceat(weights, starts) / weights.max()
    return np.clip(strengths, _WEAKEST, 1).astype(np.float32), top_rating


def is_long_tailed(top: float, ratings: Floats) -> bool:
    """Whether numbers that reach `top` are too spread out to be ratings."""
    return bool(top > min(HIGHEST_RATING, _LONG_TAIL * float(np.median(ratings))))


def _latest_ratings(starts: Ints, ratings: Floats) -> Floats:
    """A pair that was never rated gets the mean of the others: it says neither good nor bad."""
    places = np.where(ratings > 0, np.arange(len(ratings), dtype=np.int32), -1)
    latest = np.maximum.reduceat(places, starts)
    chosen, rated = ratings[latest], latest >= 0
    chosen[~rated] = chosen[rated].mean(dtype=np.float64)
    return chosen


def _from_quantities(starts: Ints, amounts: Floats) -> Floats:
    """log(1 + total) over the same of a high quantile, so that one bulk order cannot flatten the rest."""
    totals = np.add.reduceat(amounts, starts, dtype=np.float64)
    totals[totals == 0] = totals[totals > 0].min()
    return np.log1p(totals) / np.log1p(np.quantile(totals, _FULL_STRENGTH_QUANTILE, method="higher"))

"""Which events are likes. A user-item pair that has events, but no like among them, is a dislike."""

from typing import NamedTuple

import numpy as np

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.strengths import HIGHEST_RATING, is_long_tailed

DISLIKE, TOO_LOW, NO_OPINION, LIKE = np.array([-2, -1, 0, 1], np.int8)
"""What a row says by itself. TOO_LOW is below --min-rating; NO_OPINION leaves it to the rating, if any."""

_TOP_QUANTILE = 0.99
_FEWEST_HIGH_RATINGS = 0.2


class Scale(NamedTuple):
    """What a log's numbers are."""

    amounts: bool
    """They add up, as quantities and play counts do, and a negative one is a return."""
    midpoint: float = 0.0
    """A rating up to this is a dislike."""


def find_scale(ratings: Floats, quantities: bool) -> Scale:
    """Tell stars from amounts. `quantities` is true where the source calls them amounts."""
    rated = ratings[ratings > 0]
    if quantities or not len(rated):
        return Scale(quantities)
    # A quantile, so that one mistyped rating cannot move the scale.
    top = float(np.quantile(rated, _TOP_QUANTILE, method="higher"))
    midpoint = max(0.0, (min(0.0, float(ratings.min())) + top) / 2) if top > 1 else 0.0
    # People rate what they chose, so high ratings are never rare. High counts are.
    counted = (rated > top / 2).mean() < _FEWEST_HIGH_RATINGS and len(np.unique(rated)) > 3
    # Counts that reach only 2 or 3 show it by falling off steeply from 1.
    ones, twos = (rated == 1).sum(), (rated == 2).sum()
    falling = ones > 0.6 * len(rated) and twos > max(1, len(rated) - ones - twos)
    if counted or falling or is_long_tailed(top, rated) or rated.max() > HIGHEST_RATING:
        return Scale(True)
    return Scale(False, midpoint)


def find_likes(
    starts: Ints, scale: Scale | None, times: Floats | None, ratings: Floats | None, opinions: Ints
) -> Bools:
    """Return which events are part of a like. The events of pair p begin at `starts[p]`.

    The latest opinion stands, and a dislike wins a tie. An event with no opinion, such as a view, is a like
    unless an opinion says otherwise.
    """
    against, approves = opinions == DISLIKE, opinions == LIKE
    counts, rejected = opinions >= NO_OPINION, np.zeros(len(starts), bool)
    if ratings is not None and scale is not None:
        counts &= ratings >= 0
        if scale.amounts:
            returned = -np.add.reduceat(np.minimum(ratings, 0), starts, dtype=np.float64)
            bought = np.add.reduceat(np.maximum(ratings, 0), starts, dtype=np.float64)
            # Fractions in float32 do not cancel exactly.
            rejected = (returned > 0) & (returned >= bought * (1 - 1e-6))
        else:
            low = np.where(opinions == NO_OPINION, ratings <= scale.midpoint, opinions == TOO_LOW)
            against |= (ratings < 0) | (low & (ratings > 0))
            approves = (approves | (ratings > 0)) & ~against
    counts &= ~against

    def latest(chosen: Bools) -> Floats:
        return np.maximum.reduceat(np.where(chosen, 0 if times is None else times, -np.inf), starts)

    if against.any():
        rejected |= np.logical_or.reduceat(against, starts) & (latest(against) >= latest(approves))
    return counts & ~np.repeat(rejected, np.diff(starts, append=len(counts)))


def describe_rule(dislikes: bool, scale: Scale | None, min_rating: float | None) -> list[str]:
    """A sentence for the summary, unless the log has no numbers to interpret."""
    if scale is None:
        return []
    if not dislikes:
        return ["Every rating counts as a like, as in the papers. With --dislikes, low ones do not."]
    if min_rating is not None:
        return [f"Ratings below {min_rating:g}, and unrated events, are dislikes."]
    if scale.amounts:
        return ["The numbers are amounts, not stars: each is a like, unless all of it is returned."]
    if not scale.midpoint:
        return ["Positive ratings are likes, and negative ones dislikes. --min-rating moves the line."]
    rule = f"Ratings of {scale.midpoint:g} or less are dislikes, and higher ones likes."
    return [f"{rule} --min-rating moves the line, and --no-dislikes removes it."]

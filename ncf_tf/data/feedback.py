"""What ratings and types of event mean: which events are likes, and how strongly each like counts.

A user-item pair that has events, but no like among them, is a dislike. The functions here take events that
are sorted by pair and then by time: those of pair p begin at `starts[p]`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.ids import abridged

DISLIKE, TOO_LOW, NO_OPINION, LIKE = np.array([-2, -1, 0, 1], np.int8)
"""What a row says by itself. TOO_LOW is below --min-rating; NO_OPINION leaves it to the rating, if any."""

_HIGHEST_RATING = 100
_LONG_TAIL = 10
"""No scale of ratings reaches this many times its median."""
_FEWEST_HIGH_RATINGS = 0.2
_WEAKEST = 1e-6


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
        return Scale(amounts=quantities)
    top = _top(rated)
    # People rate what they chose, so high ratings are never rare. High counts are.
    rarely_high = (rated > top / 2).mean() < _FEWEST_HIGH_RATINGS and len(np.unique(rated)) > 3
    # Counts that reach only 2 or 3 show it by falling off steeply from 1.
    ones, twos = (rated == 1).sum(), (rated == 2).sum()
    falling = ones > 0.6 * len(rated) and twos > max(1, len(rated) - ones - twos)
    if rarely_high or falling or _is_long_tailed(top, rated) or rated.max() > _HIGHEST_RATING:
        return Scale(amounts=True)
    bottom = min(0.0, float(ratings.min()))
    return Scale(amounts=False, midpoint=max(0.0, (bottom + top) / 2) if top > 1 else 0.0)


def _top(numbers: Floats) -> float:
    """A high quantile, which one mistyped rating or one bulk order cannot move."""
    return float(np.quantile(numbers, 0.99, method="higher"))


def _is_long_tailed(top: float, ratings: Floats) -> bool:
    """Whether numbers that reach `top` are too spread out to be ratings."""
    return bool(top > min(_HIGHEST_RATING, _LONG_TAIL * float(np.median(ratings))))


def find_likes(
    starts: Ints, scale: Scale | None, times: Floats | None, ratings: Floats | None, opinions: Ints
) -> Bools:
    """Return which events are part of a like.

    The latest opinion stands, and a dislike wins a tie. An event with no opinion, such as a view, is a like
    unless an opinion says otherwise.
    """
    against, approves = opinions == DISLIKE, opinions == LIKE
    liked = opinions >= NO_OPINION
    rejected_pairs = np.zeros(len(starts), bool)
    if ratings is not None and scale is not None:
        liked &= ratings >= 0
        if scale.amounts:
            returned = -np.add.reduceat(np.minimum(ratings, 0), starts, dtype=np.float64)
            bought = np.add.reduceat(np.maximum(ratings, 0), starts, dtype=np.float64)
            # Fractions in float32 do not cancel exactly.
            rejected_pairs = (returned > 0) & (returned >= bought * (1 - 1e-6))
        else:
            low = np.where(opinions == NO_OPINION, ratings <= scale.midpoint, opinions == TOO_LOW)
            against |= (ratings < 0) | (low & (ratings > 0))
            approves = (approves | (ratings > 0)) & ~against

    def latest(chosen: Bools) -> Floats:
        return np.maximum.reduceat(np.where(chosen, 0 if times is None else times, -np.inf), starts)

    if against.any():
        rejected_pairs |= np.logical_or.reduceat(against, starts) & (latest(against) >= latest(approves))
    return liked & ~against & ~np.repeat(rejected_pairs, np.diff(starts, append=len(liked)))


def pair_strengths(
    starts: Ints, ratings: Floats | None, weights: Floats | None, *, quantities: bool
) -> tuple[Floats, float]:
    """Return each pair's strength, from just above 0 to 1, and the rating that 1 stands for."""
    strengths: Floats = np.ones(len(starts), np.float32)
    top_rating = 1.0
    if ratings is not None and ratings.any():
        if quantities or _is_long_tailed(ratings.max(), ratings[ratings > 0]):
            totals = np.add.reduceat(ratings, starts, dtype=np.float64)
            totals[totals == 0] = totals[totals > 0].min()
            strengths = np.log1p(totals) / np.log1p(_top(totals))
        else:
            top_rating = float(ratings.max())
            strengths = _latest_ratings(starts, ratings) / top_rating
    if weights is not None and len(weights):
        strengths = strengths * np.maximum.reduceat(weights, starts) / weights.max()
    return np.clip(strengths, _WEAKEST, 1).astype(np.float32), top_rating


def _latest_ratings(starts: Ints, ratings: Floats) -> Floats:
    """A pair that was never rated gets the mean of the others: it says neither good nor bad."""
    places = np.where(ratings > 0, np.arange(len(ratings), dtype=np.int32), -1)
    latest = np.maximum.reduceat(places, starts)
    chosen, rated = ratings[latest], latest >= 0
    chosen[~rated] = chosen[rated].mean(dtype=np.float64)
    return chosen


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


def describe_types(types: Mapping[str, list[Any]], targets: Sequence[str]) -> list[str]:
    """Sentences for the summary, unless the log has no types of event. The commonest come first."""
    if not types:
        return []
    ranked = sorted(types.items(), key=lambda entry: -entry[1][0])
    role = {name: "target" if name in targets else "evidence" for name in types if targets}
    listed = [
        f"{name!r} ({count:,}, {role.get(name, meaning) if meaning == 'like' else meaning})"
        for name, (count, meaning) in ranked
    ]
    lines = [f"Event types: {abridged(listed, 200)}. --event-weight NAME=W: 0 is neither, -1 a dislike."]
    if targets:
        lines.append(
            f"The target is {' or '.join(map(repr, targets))}: only that hides an item, and models are "
            "judged on it. In training, --target names others, and --target all counts every like."
        )
    elif sum(meaning == "like" for _, meaning in types.values()) > 1:
        lines.append("Every like hides its item. If only some are the goal, train with --target NAME.")
    return lines

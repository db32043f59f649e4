"""A clickstream's targets, which are the events that count as success, and the evidence of all the others.

As in `feedback.py`, events are sorted by pair and then by time, and those of pair p begin at `starts[p]`.
"""

import numpy as np

from ncf_tf.arrays import Bools, Floats, Ints

LOOK_HALF_LIVES = (0.005, 0.02, 0.05, 0.15, 1.0)
"""As shares of the log."""
TIME_STEPS = 1_000
PRIOR_EVENTS = 100
"""A rare type is taken to convert as the others do, until it has about this many events."""


def share_newer(times: Floats) -> Floats:
    """For each time, the share of them that are later: an age that suits any unit, and any shop's pace."""
    steps = np.sort(times)[np.arange(TIME_STEPS) * len(times) // TIME_STEPS]
    return 1 - np.searchsorted(steps, times, "right") / TIME_STEPS


def looks(
    starts: Ints, is_target: Bools, types: Ints, times: Floats | None, weights: Floats | None
) -> Floats:
    """[pairs, half-lives]: the sum, over a pair's other events, of their type's worth * 2^(-age / half-life).

    A type is worth how often a target follows it, so its name plays no part. The commonest is worth 1.
    """
    if is_target.all():
        return np.zeros((len(starts), len(LOOK_HALF_LIVES)), np.float32)
    when = np.where(is_target, 1.0, 0.0) if times is None else times
    first = np.minimum.reduceat(np.where(is_target, when, np.inf), starts)
    first = np.repeat(first, np.diff(starts, append=len(types)))
    # What came with a target, or after it, did not foretell it.
    before, kinds = ~is_target & (when < first), np.unique(types, return_inverse=True)[1]
    followed = before & np.isfinite(first)
    usual = (followed.sum() + 1) / (before.sum() + 1)
    rates = (np.bincount(kinds, followed) + PRIOR_EVENTS * usual) / (
        np.bincount(kinds, before) + PRIOR_EVENTS
    )
    worth = rates[kinds] * ~is_target * (1 if weights is None else weights)
    worth /= worth[kinds == np.bincount(kinds, ~is_target).argmax()].max()
    ages = 0 if times is None else share_newer(times)
    sums = [np.add.reduceat(worth * np.exp2(-ages / life), starts) for life in LOOK_HALF_LIVES]
    return np.stack(sums, 1, dtype=np.float32)

"""Whether held-out events belong to the users that they are listed under."""

import numpy as np

from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.intervals import Interval, mean_interval
from ncf_tf.evaluation.ranking import PairScorer

DRAWS = 20
FEWEST_USERS = 10


def affinity(scorer: PairScorer, holdout: Holdout) -> Interval:
    """How often a user's own held-out item outscores one held out for somebody else.

    Popularity counts on both sides, so it is 0.5 for any model when the items were dealt out at random.
    """
    targets, rng = holdout.targets, np.random.default_rng(0)
    lengths = np.diff(targets.indptr)
    rows = np.flatnonzero(lengths)
    if len(rows) < FEWEST_USERS:
        return Interval(0.5, 0.0, 1.0)
    own = targets.indices[
        targets.indptr[rows, None] + rng.integers(lengths[rows, None], size=(len(rows), DRAWS))
    ]
    donors = (np.arange(len(rows))[:, None] + rng.integers(1, len(rows), own.shape)) % len(rows)
    others = np.take_along_axis(own, donors, 0)
    mine, theirs = np.hsplit(scorer(holdout.users[rows], np.hstack([own, others])), 2)
    # An item that the user has could not have been held out for them, and would score high.
    fair = ~holdout.seen[np.repeat(rows, DRAWS), others.ravel()].reshape(own.shape)
    # Two users with the same item say nothing of tastes, and on the day of a promotion they are many.
    fair &= own != others
    if fair.any(1).sum() < 2:
        return Interval(0.5, 0.5, 0.5) if (own == others).all() else Interval(0.5, 0.0, 1.0)
    wins = ((mine > theirs) + 0.5 * (mine == theirs)) * fair
    return mean_interval(wins.sum(1)[fair.any(1)] / fair.sum(1)[fair.any(1)])

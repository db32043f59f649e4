"""A dot product that stands in for any scorer, even one with hidden layers.

A user's vector is made from their exact scores for a few anchor items. An item's vector is fitted, on a
sample of users, to predict its score from those. For a scorer that is a dot product itself, that is exact.
This is the CUR decomposition of the matrix of scores.
"""

from typing import NamedTuple

import numpy as np

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.scoring import Scorer, Users

ANCHORS, USERS, USERS_PER_BLOCK = 160, 512, 32
LOST_VARIANCE = 0.002
SAMPLED_ITEMS = 50_000


class StandIn(NamedTuple):
    """score ≈ mean + (the user's scores for `anchors` @ `to_user`) . `items`[item]."""

    anchors: Ints
    to_user: Floats
    """[anchors, D + 1]. The last column gives the user's mean score."""
    items: Floats
    """[items, D]. Its columns have mean 0 and are uncorrelated."""

    @classmethod
    def of(cls, scorer: Scorer, histories: Histories) -> "StandIn":
        rng = np.random.default_rng(0)
        users = rng.permutation(np.flatnonzero(histories.lengths))[:USERS]
        blocks = np.array_split(users, -(-len(users) // USERS_PER_BLOCK))
        queries = [scorer.query(Users.of(histories, block)) for block in blocks]

        def scores_of(items: Ints) -> Floats:
            pairs = zip(queries, blocks, strict=True)
            return np.vstack([scorer.scores_of(q, np.tile(np.int32(items), (len(b), 1))) for q, b in pairs])

        # Popular items are the ones that are recommended, and the best learned.
        lots = rng.random(scorer.n_items) ** (1 / (histories.popularity + 1.0))
        anchors = np.argsort(-lots)[:ANCHORS].astype(np.int32)
        left, singular, right = np.linalg.svd(scores_of(anchors).astype(float), full_matrices=False)
        kept = singular > 1e-4 * singular[0]
        # Users' vectors then have the same spread in every direction, so distances between items' vectors
        # are differences in score, which is what clustering should go by.
        root = len(users) ** 0.5
        to_user, weights = right[kept].T / singular[kept] * root, (left[:, kept] / root).astype(np.float32)
        items, start = np.zeros((scorer.n_items, kept.sum()), np.float32), 0
        for group in np.array_split(np.arange(len(blocks)), -(-len(blocks) // 4)):
            scores = np.vstack([scorer.scores(queries[number]) for number in group])
            for part in _parts(scorer.n_items):
                items[part] += scores[:, part].T @ weights[start : start + len(scores)]
            start += len(scores)

        mean, sample = items.mean(0, np.float64), items[:: scorer.n_items // SAMPLED_ITEMS + 1]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
        axes = axes[:, np.cumsum(variances) >= LOST_VARIANCE * variances.sum()]
        for part in _parts(scorer.n_items):
            items[part, : axes.shape[1]] = (items[part] - mean.astype(np.float32)) @ axes.astype(np.float32)
        return cls(
            anchors, (to_user @ np.column_stack([axes, mean])).astype(np.float32), items[:, : axes.shape[1]]
        )


def _parts(n_items: int) -> list[slice]:
    return [slice(start, start + SAMPLED_ITEMS) for start in range(0, n_items, SAMPLED_ITEMS)]

"""Lists for a user who is in the table of users and has no events: what users like them have taken.

    score = an item's popularity + (the user's attributes - the mean user's) · W

W is a ridge regression of who has each of the most popular items. Any model's ranker can use it.
"""

import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Interactions
from ncf_tf.data.features import Features
from ncf_tf.evaluation.protocol import measure
from ncf_tf.evaluation.verdict import FEWEST_USERS, paired_difference
from ncf_tf.models.content import FeatureMatrix
from ncf_tf.models.popularity import successes
from ncf_tf.networks.ops import frozen, rows_of
from ncf_tf.progress import logger

MOST_ITEMS, MOST_FEATURES = 1_000, 1_000
L2S = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
FOLDS, MOST_JUDGED = 5, 2_000
"""The second is in each fold."""


def _examples(log: Interactions, half_life: float | None) -> tuple[sparse.csr_array, sparse.csr_array, Ints]:
    """Everyone's commonest attributes; the log's users' shares in the popular items; and those items."""
    assert log.user_features is not None
    histories, matrix = log.histories, log.user_features.matrix
    shares = histories.matrix(successes(histories, half_life) / histories.successes.max())
    items = np.argsort(-shares.sum(0), kind="stable")[:MOST_ITEMS]
    holders = (matrix[: histories.n_users] != 0).sum(0)
    return matrix[:, np.argsort(-holders, kind="stable")[:MOST_FEATURES]], shares[:, items], items


def _regressions(
    x: sparse.csr_array, y: sparse.csr_array, l2s: tuple[float, ...]
) -> list[tuple[Floats, Floats]]:
    """For each penalty, W and what it gives the mean user."""
    mean, n = x.mean(0), x.shape[0]
    values, axes = np.linalg.eigh((x.T @ x).toarray().astype(float) - n * np.outer(mean, mean))
    right = axes.T @ ((x.T @ y).toarray() - n * np.outer(mean, y.mean(0)))
    return [(w, mean @ w) for w in (axes @ (right / (np.maximum(values, 0) + l2)[:, None]) for l2 in l2s)]


def attributes_l2(log: Interactions, half_life: float | None, k: int) -> float | None:
    """The penalty with the best lists for held-out users. None unless those beat popularity."""
    if log.user_features is None:
        return None
    x, y, items = _examples(log, half_life)
    targets = log.pairs(log.liked & log.is_target)
    counts, x = targets.sum(1), x[: y.shape[0]]
    judged, fold = (counts > 0) & (np.diff(x.indptr) > 0), np.arange(len(counts)) % FOLDS
    if judged.sum() < FEWEST_USERS:
        return None
    # Ties count against a list, so any noise that broke them would look like a gain.
    ndcg, tie_break = [], 1e-9 * np.random.default_rng(0).random(len(items))
    for number in range(FOLDS):
        others, rows = np.flatnonzero(fold != number), np.flatnonzero(judged & (fold == number))[:MOST_JUDGED]
        popular = np.tile(y[others].mean(0) + tie_break, (len(rows), 1))
        lists = [
            popular,
            *(popular + x[rows] @ w - usual for w, usual in _regressions(x[others], y[others], L2S)),
        ]
        ndcg.append(
            [measure(scores, targets[rows][:, items], counts[rows], k)[f"ndcg@{k}"] for scores in lists]
        )
    plain, *tried = np.hstack(ndcg)
    best = int(np.argmax(np.mean(tried, 1)))
    beats = paired_difference(tried[best], plain).low > 0
    found = f"NDCG@{k} {tried[best].mean():.4f} from their attributes, and {plain.mean():.4f} from popularity"
    logger.info(
        "Users with no events get %s. Held-out users had %s.",
        "lists by attributes" if beats else "popular items",
        found,
    )
    return L2S[best] if beats else None


class ByAttributes:
    """That regression, fitted to all of the log's users, as TensorFlow state."""

    def __init__(self, log: Interactions, half_life: float | None, l2: float) -> None:
        x, y, items = _examples(log, half_life)
        ((weights, usual),) = _regressions(x[: y.shape[0]], y, (l2,))
        self._features = FeatureMatrix(Features(x, log.user_ids[:0]))
        self._weights, self._usual, self._items = (
            frozen(weights),
            frozen(usual),
            frozen(items[:, None], tf.int32),
        )
        self._known = frozen(np.append(False, np.diff(x.indptr) > 0), tf.bool)

    def knows(self, rows: tf.Tensor) -> tf.Tensor:
        """Rows of `all_user_ids` [B] -> whether each has any attributes."""
        return rows_of(self._known, rows + 1)

    def scores(self, rows: tf.Tensor, popular: tf.Tensor) -> tf.Tensor:
        """[B, items], from the same rows and `popular` [1, items]."""
        size = tf.size(rows)
        own = (
            self._features.profiles(tf.range(size), rows, tf.ones([size]), size) @ self._weights - self._usual
        )
        own = tf.transpose(tf.where(self.knows(rows)[:, None], own, 0.0))
        moved = popular + tf.transpose(tf.scatter_nd(self._items, own, [popular.shape[1], size]))
        return tf.clip_by_value(moved, 0, 1)

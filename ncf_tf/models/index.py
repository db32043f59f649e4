"""Finds the best items of a large catalogue without scoring all of them: a clustered index of vectors."""

import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.arrays import Floats, Ints, blocks
from ncf_tf.models.scorer import Budget, Candidates, Scorer, Users
from ncf_tf.networks.ops import frozen, most, padded, rows_of

PAGE = 32
PAGES_PER_CLUSTER, ROWS_PER_CLUSTER, ROUNDS = 16, 40, 6
ANCHORS, USERS, USERS_PER_BLOCK = 160, 320, 32
LOST_VARIANCE = 0.002
SAMPLED_ITEMS = 50_000
REACH = 3.0
"""How many standard deviations above its mean a page may well have its best item."""
LENGTH_POWER = 6
"""A page is read for its long vectors, which win dot products. So they count most in its mean and spread."""


class Index:
    """The most promising pages -> their best items by a dot product -> the scorer's scores."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        anchors, to_user, vectors = low_rank(scorer)
        places = paged(vectors)
        # The shortest vector fills the gaps. Copies of a good item would crowd out other candidates.
        pages = np.where(places >= 0, places, np.einsum("nd,nd->n", vectors, vectors).argmin())
        self._pages, self._width = frozen(pages, tf.int32), vectors.shape[1]
        self._anchors, self._to_user = frozen(anchors[None], tf.int32), frozen(to_user)
        self._variances = frozen(np.einsum("nd,nd->d", vectors, vectors) / len(vectors))
        parts = [
            _encoded(vectors[pages[block]], places[block] >= 0)
            for block in blocks(len(pages), PAGE * self._width)
        ]
        centres, spreads, units, codes = map(np.concatenate, zip(*parts, strict=True))
        self._centres, self._spreads, self._units = map(frozen, (centres, spreads, units))
        self._codes = frozen(codes, tf.int8)

    def cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        pairs = (ANCHORS + budget.spare + 2 * longest) * self._scorer.pair_cost
        return pairs + self._pages.shape[0] + budget.pages * PAGE * self._width

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        query, size = self._scorer.query(users), tf.size(users.rows)
        user = self._scorer.scores_of(query, tf.tile(self._anchors, [size, 1])) @ self._to_user
        user, mean = user[:, :-1], user[:, -1]

        usual = tf.matmul(user, self._centres, transpose_b=True)
        promise = usual + tf.norm(user, axis=1, keepdims=True) * self._spreads
        own_pages, own_count = budget.pages + count // PAGE, count + budget.spare
        n_pages = tf.minimum(most(own_pages), self._pages.shape[0])
        pages = tf.math.top_k(promise, n_pages).indices
        codes = tf.reshape(
            tf.cast(rows_of(self._codes, pages), tf.float32), [size, n_pages * PAGE, self._width]
        )
        rough = tf.reshape(tf.matmul(codes, user[:, :, None]), [size, n_pages, PAGE])
        rough = (
            rough * rows_of(self._units, pages)[..., None] + tf.gather(usual, pages, batch_dims=1)[..., None]
        )

        # Beyond its own share, a row reads nothing, and repeats its first candidate.
        rough = tf.where(tf.range(n_pages)[:, None] < own_pages[:, None, None], rough, -np.inf)
        rough = tf.reshape(rough, [size, n_pages * PAGE])
        best = tf.math.top_k(rough, tf.minimum(most(own_count), n_pages * PAGE))
        listed = tf.reshape(rows_of(self._pages, pages), [size, n_pages * PAGE])
        items = tf.gather(listed, best.indices, batch_dims=1)
        is_own = (tf.range(tf.shape(items)[1]) < own_count[:, None]) & (best.values > -np.inf)
        items = tf.where(is_own, items, items[:, :1])
        if self._scorer.lists_own:
            # A bonus for the user's own items is no part of any vector.
            rows, own = tf.unstack(tf.cast(users.history.indices, tf.int32), 2, axis=1)
            order = tf.argsort(rows)
            own = padded(tf.gather(rows, order), tf.gather(own, order), size, -1)
            items = tf.concat([items, tf.where(own >= 0, own, items[:, :1])], 1)
        return Candidates(
            items,
            self._scorer.scores_of(query, items),
            lambda others: self._scorer.scores_of(query, others),
            lambda: (mean, tf.reduce_sum(user * user * self._variances, 1)),
        )


def low_rank(scorer: Scorer) -> tuple[Ints, Floats, Floats]:
    """A dot product that approximates any scorer, even one with hidden layers: the CUR decomposition.

        score ≈ mean + (the user's scores for `anchors` @ `to_user`) · `items`[item]

    An item's vector is fitted, on a sample of users, to predict its score from their exact scores for a few
    anchor items. For a scorer that is a dot product itself, that is exact.

    Returns:
        `anchors`; `to_user` [anchors, D + 1], whose last column gives the user's mean score; and `items`
        [items, D], whose columns have mean 0 and are uncorrelated.
    """
    rng, histories = np.random.default_rng(0), scorer.log.histories
    users = rng.permutation(np.flatnonzero(histories.lengths))[:USERS]
    groups = np.array_split(users, -(-len(users) // USERS_PER_BLOCK))
    asked = [Users.of(histories, group) for group in groups]
    if scorer.serves_visitors:  # The same users once more, as visitors with one item
        lengths = [histories.lengths[group] for group in groups]
        asked += [
            each.as_visitors(np.cumsum(n) - 1 - rng.integers(n))
            for each, n in zip(asked, lengths, strict=True)
        ]
    queries, groups = list(map(scorer.query, asked)), [each.rows for each in asked]

    def scores_of(items: Ints) -> Floats:
        pairs = zip(queries, groups, strict=True)
        return np.vstack([scorer.scores_of(q, np.tile(np.int32(items), (len(b), 1))) for q, b in pairs])

    # Popular items are the ones that are recommended, and the best learned.
    lots = rng.random(scorer.n_items) ** (1 / (histories.popularity + 1.0))
    anchors = np.argsort(-lots)[:ANCHORS].astype(np.int32)
    left, singular, right = np.linalg.svd(scores_of(anchors).astype(float), full_matrices=False)
    kept = singular > 1e-4 * singular[0]
    # Users' vectors then have the same spread in every direction, so distances between items' vectors
    # are differences in score, which is what clustering should go by.
    root = len(left) ** 0.5
    to_user, weights = right[kept].T / singular[kept] * root, (left[:, kept] / root).astype(np.float32)
    items, start = np.zeros((scorer.n_items, kept.sum()), np.float32), 0
    for first in range(0, len(queries), 4):
        scores = np.vstack([scorer.scores(query) for query in queries[first : first + 4]])
        for part in blocks(scorer.n_items, ANCHORS):
            items[part] += scores[:, part].T @ weights[start : start + len(scores)]
        start += len(scores)

    mean, sample = items.mean(0, np.float64), items[:: scorer.n_items // SAMPLED_ITEMS + 1]
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
    axes = axes[:, np.cumsum(variances) >= LOST_VARIANCE * variances.sum()]
    for part in blocks(scorer.n_items, ANCHORS):
        items[part, : axes.shape[1]] = (items[part] - mean.astype(np.float32)) @ axes.astype(np.float32)
    return (anchors, (to_user @ np.column_stack([axes, mean])).astype(np.float32), items[:, : axes.shape[1]])


def paged(vectors: Floats) -> Ints:
    """[pages, PAGE]: item numbers. A cluster's last page is filled up with -1.

    k-means finds large clusters. Each is then halved again and again, across its longest axis.
    """
    rng = np.random.default_rng(0)
    clusters = -(-len(vectors) // (PAGE * PAGES_PER_CLUSTER))
    # Long vectors are the ones that win dot products, so they get more of the clusters.
    lots = rng.exponential(size=len(vectors)) / (np.einsum("nd,nd->n", vectors, vectors) + 1e-12)
    sample = vectors[np.argsort(lots)[: clusters * ROWS_PER_CLUSTER]]
    centres = sample[:clusters]
    for _ in range(ROUNDS):
        members = _members(_nearest(sample, centres), len(centres))
        centres = (members @ sample)[members.sum(1) > 0] / members.sum(1)[members.sum(1) > 0, None]
    members = _members(_nearest(vectors, centres), len(centres))
    groups = np.split(members.indices, members.indptr[1:-1])
    pages = [page for items in groups for page in _halved(items, vectors[items])]
    return np.array([np.append(page, [-1] * (PAGE - len(page))) for page in pages], np.int32)


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    half = (centres * centres).sum(1) / 2
    return np.concatenate(
        [(vectors[rows] @ centres.T - half).argmax(1) for rows in blocks(len(vectors), 4 * len(centres))]
    )


def _members(nearest: Ints, clusters: int) -> sparse.csr_array:
    ones = np.ones(len(nearest), np.float32)
    return sparse.csr_array((ones, (nearest, np.arange(len(nearest)))), (clusters, len(nearest)))


def _halved(items: Ints, vectors: Floats) -> list[Ints]:
    if len(items) <= PAGE:
        return [items] if len(items) else []
    centred = vectors - vectors.mean(0)
    along = centred @ centred[0]
    for _ in range(3):
        along = centred @ ((along / (np.abs(along).max() + 1e-30)) @ centred)
    first, second = np.split(np.argsort(along), [-(-len(items) // PAGE) // 2 * PAGE])
    return _halved(items[first], vectors[first]) + _halved(items[second], vectors[second])


def _encoded(pages: np.ndarray, is_used: np.ndarray) -> tuple[np.ndarray, ...]:
    """Vectors [pages, PAGE, D] as each page's centre and spread, and 8-bit steps from that centre."""
    lengths = (np.linalg.norm(pages, axis=2) + 1e-12) * is_used
    weights = (lengths / lengths.max(1, keepdims=True)) ** LENGTH_POWER
    centres = (pages * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)
    steps = pages - centres[:, None]
    units = np.maximum(np.abs(steps).max((1, 2)), 1e-12) / 127
    spreads = REACH * np.sqrt(np.average((steps * steps).mean(2), 1, weights))
    return centres, spreads, units, np.rint(steps / units[:, None, None]).astype(np.int8)

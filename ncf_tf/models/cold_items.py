"""Cold items, which the catalogue has and no event: how a scorer ranks them, and the blend learns to."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize, sparse, special
from scipy.sparse.linalg import lsqr

from ncf_tf.arrays import Bools, Floats, Ints, blocks, sample_size, shared
from ncf_tf.data import Interactions
from ncf_tf.data.catalogue import LAUNCH
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.models.baseline import tie_break
from ncf_tf.models.content import FeatureMatrix, taste
from ncf_tf.models.popularity import recent_users
from ncf_tf.models.scorer import Budget, Candidates, Scorer, State, Users
from ncf_tf.networks.ops import frozen, rows_of
from ncf_tf.training.session import Session

FOLDS, RIDGE, ITERATIONS = 4, 2.0, 30
FAVOURITES = 100
RECENT_ITEMS, RECENT_SHARE = 3.0, 0.05
"""Half-lives: in a user's history, and as a share of the log."""
FEWEST_USERS, MOST_USERS = 100, 1_000
RIVALS = 300
PRIOR_USERS = 3.0
"""The default head counts as this much evidence."""


class ColdHead(NamedTuple):
    """logit = log softmax(weights . features) + log odds + offset. The softmax sums to 1 over warm items."""

    weights: tuple[float, ...] = (1.5, 1.5, 0.5, 0.5)
    """Of each of the `ColdFeatures`."""
    odds: tuple[float, ...] = (0.1, 1.0, 0.01)
    """By status (undated, launch, dormant): how often such an item is taken, beside a warm one like it."""
    offset: float | None = None
    """From the log of a chance to the warm scorer's scale. If that is unknown, cold items come last."""


class ColdFeatures:
    """What features alone say of each item for a user. An item's own events play no part.

    The four values are its cosine with the user's whole history, and with their latest items; how far it is
    like the items that the model would recommend to them; and how well items like it sell.
    """

    def __init__(self, log: Interactions) -> None:
        assert log.features is not None
        self.matrix, histories = shared(FeatureMatrix, log.features), log.histories
        matrix = log.features.matrix
        # An item's mean of some value is over its features, each of which has the mean of its items.
        per_feature, per_item = 1 / abs(matrix).sum(0), 1 / np.maximum(abs(matrix).sum(1), 1e-6)
        own = (matrix * matrix) @ per_feature
        lately = 0 if histories.times is None else recent_users(histories, RECENT_SHARE) / RECENT_SHARE
        self._sales = frozen(expected_log_sales(matrix, (histories.popularity + lately).astype(float)))
        self._per_feature, self._per_item, self._own = map(
            frozen, (per_feature, per_item * histories.n_items, own)
        )

    def __call__(self, users: Users, favourites: tf.Tensor, known: tf.Tensor) -> list[tf.Tensor]:
        """Each [B or 1, items]. `favourites` [B, F] are the model's best items, for users who are `known`."""
        size, width = tf.unstack(tf.shape(favourites), 2)
        shares = tf.math.l2_normalize(tf.math.rsqrt(tf.range(width, dtype=tf.float32) + 5)) ** 2
        shares = tf.reshape(tf.cast(known, tf.float32)[:, None] * shares, [-1])
        rows, items = tf.range(size * width) // width, tf.reshape(favourites, [-1])
        profiles = [
            taste(self.matrix, users, None),
            taste(self.matrix, users, RECENT_ITEMS),
            self.matrix.profiles(rows, items, shares, size) * self._per_feature,
        ]
        whole, recent, alike = tf.split(self.matrix.matches(tf.concat(profiles, 0)), 3)
        alike = tf.tensor_scatter_nd_sub(
            alike, tf.stack([rows, items], 1), shares * rows_of(self._own, items)
        )
        return [whole, recent, tf.math.log(0.05 + tf.nn.relu(alike) * self._per_item), self._sales[None]]


class _Query(NamedTuple):
    users: Users
    warm: Any
    has_warm_items: tf.Tensor


class ColdItemScorer(Scorer):
    """The scores of `warm`, followed by those of the cold items.

    A visitor who has only seen cold items gets every item scored as a cold one is.
    """

    def __init__(self, warm: Scorer) -> None:
        super().__init__(log := warm.log, warm.allow_repeats)
        self.warm, self.head, self.n_items = warm, ColdHead(**warm.cold_head), len(log.all_item_ids)
        self.reads, self.explains = warm.reads | {"age"}, warm.explains
        self.serves_visitors = warm.serves_visitors
        # Where cold items come last, a short list never reaches them.
        self.has_index = warm.has_index and self.head.offset is None
        self._features = log.features and ColdFeatures(log)
        status = log.cold_status
        self._odds = frozen(np.pad(np.log(self.head.odds)[status], (warm.n_items, 0)))
        self._is_launch = frozen(status == LAUNCH, tf.bool)
        self._tie_break = tie_break(log.histories.popularity, self.n_items)

    @property
    def row_cost(self) -> int:
        return self.warm.row_cost + 3 * (
            self.n_items + (self._features.matrix.n_features if self._features else 0)
        )

    @property
    def pair_cost(self) -> int:
        return max(self.warm.pair_cost, self.n_items)

    def query(self, users: Users) -> _Query:
        own = users.among(self.warm.n_items)
        return _Query(users, self.warm.query(own), own.lengths > 0)

    def scores(self, query: _Query) -> tf.Tensor:
        warm, n_warm = self.warm.scores(query.warm), self.warm.n_items
        logits = tf.zeros([tf.shape(warm)[0], 1]) + self._tie_break
        if self._features:
            favourites = tf.math.top_k(warm, min(FAVOURITES, n_warm)).indices
            features = self._features(query.users, favourites, query.has_warm_items)
            logits += sum(
                weight * feature for weight, feature in zip(self.head.weights, features, strict=True)
            )
        logits += self._odds - tf.reduce_logsumexp(logits[:, :n_warm], 1, keepdims=True)
        if self.head.offset is None:
            logits = (1 + tf.nn.softsign(logits / 8)) / 2
            cold = logits[:, n_warm:] + (tf.reduce_min(warm, 1, keepdims=True) - 1)
        else:
            logits += self.head.offset
            cold = logits[:, n_warm:]
        return tf.where(query.has_warm_items[:, None], tf.concat([warm, cold], 1), logits)

    def scores_of(self, query: _Query, items: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            tf.reduce_all(items < self.warm.n_items) & tf.reduce_all(query.has_warm_items),
            lambda: self.warm.scores_of(query.warm, items),
            lambda: Scorer.scores_of(self, query, items),
        )

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.warm.prediction(scores), 0, 1)

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        """A cold item goes by its features. Among a warm one's neighbours, only launches compete."""
        n_warm = self.warm.n_items
        warm = self.warm.similarities(tf.minimum(items, n_warm - 1))
        cosines = self._features.matrix.cosines(items) if self._features else tf.zeros([tf.size(items), 1])
        cosines = cosines * 0.999 + self._tie_break
        lowest, nearest = tf.reduce_min(warm, 1, keepdims=True), tf.math.top_k(warm, 2).values[:, 1:]
        cold = cosines[:, n_warm:]
        cold = tf.where(self._is_launch & (cold > 0), cold * nearest, cold * (lowest + 1) - 1)
        return tf.where(items[:, None] < n_warm, tf.concat([warm, cold], 1), cosines)

    def item_vectors(self) -> Floats | None:
        return self.warm.item_vectors()

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        return self.warm.candidates(users, count, budget)

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        return self.warm.candidates_cost(budget, longest)

    def fit_more(self, log: Interactions, stage: str, session: Session) -> Scorer:
        return with_cold_items(self.warm.fit_more(log, stage, session))

    def state(self) -> State:
        return self.warm.state()


def with_cold_items(scorer: Scorer) -> Scorer:
    """The scorer, extended if need be to the catalogue's items that have no event."""
    return scorer if scorer.n_items == len(scorer.log.all_item_ids) else ColdItemScorer(scorer)


def expected_log_sales(features: sparse.csr_array, users: Floats) -> Floats:
    """A ridge regression of log `users`, which the first rows of `features` have, for all of its rows.

    Those first rows are each predicted by a fit that left them out, so they are on a par with the others.
    """
    sales, fold = np.log(users / users.mean() + 0.1), np.arange(len(users)) % FOLDS
    sales, expected = sales - sales.mean(), np.zeros(features.shape[0], np.float32)
    for number in range(FOLDS):
        rows, others = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        predicted = features @ lsqr(features[rows], sales[rows], RIDGE**0.5, iter_lim=ITERATIONS)[0]
        expected[others] = predicted[others]
        expected[len(users) :] += predicted[len(users) :] / FOLDS
    return expected


def fit_cold_head(
    log: Interactions, holdout: Holdout, users: Ints, favourites: Ints, offset: float
) -> ColdHead:
    """`favourites` [U, F] are the best warm items of `users`, which are rows of `holdout`.

    Few held-out items are cold, or none. So the weights are learned from all of them, as if each were cold,
    and from one item hidden from each history, which stands for lasting taste. Only the odds are learned from
    the cold ones: how many were taken, over how many those weights expect.
    """
    usual, n_warm = ColdHead(offset=offset), len(log.item_ids)
    if log.features is None:
        return usual
    rng, features = np.random.default_rng(0), ColdFeatures(log)
    sample = rng.permutation(len(users))[: sample_size(holdout.n_items, FEWEST_USERS, MOST_USERS)]
    groups = [sample[rows] for rows in blocks(len(sample), 2 * holdout.n_items)]

    def features_of(block: Ints, hidden: Ints | None = None) -> Floats:
        asked = Users.of(log.histories, holdout.users[users[block]])
        if hidden is not None:
            rows, items = asked.history.indices.numpy().T
            asked = asked.where(items != hidden[rows])
        found = features(asked, tf.constant(favourites[block], tf.int32), tf.fill([len(block)], True))
        return np.stack(np.broadcast_arrays(*found))

    examples, histories = [], log.histories
    for block in groups:
        own = holdout.users[users[block]]
        hidden = histories.items[histories.indptr[own] + rng.integers(histories.lengths[own])]
        as_targets = hidden[:, None] == np.arange(holdout.n_items)
        examples.append(_examples(features_of(block), holdout.targets[users[block]].toarray(), n_warm, rng))
        examples.append(_examples(features_of(block, hidden), as_targets, n_warm, rng))
    weights = _softmax_regression(*map(np.concatenate, zip(*examples, strict=True)))
    if holdout.n_items == n_warm:
        return usual._replace(weights=tuple(weights.tolist()))

    expected = np.zeros(holdout.n_items - n_warm)
    for block in groups:
        logits = np.tensordot(weights.astype(np.float32), features_of(block), 1)
        chances = np.exp(logits[:, n_warm:] - special.logsumexp(logits[:, :n_warm], 1, keepdims=True))
        expected += chances.sum(0) / len(sample)
    # Each user counts once, however much they took.
    targets = holdout.targets[users]
    taken = (1 / np.maximum(targets.sum(1), 1)) @ targets
    expected, taken, buyers = expected * taken[:n_warm].sum(), taken[n_warm:], targets.sum(0)[n_warm:]
    status = log.cold_status
    seen, due = np.bincount(status, taken, 3), np.bincount(status, expected, 3)
    # Any item that first sold in these rows was a launch. Its first buyer only shows that it was.
    debuts = buyers > 0
    seen[LAUNCH], due[LAUNCH] = (taken[debuts] * (1 - 1 / buyers[debuts])).sum(), expected[debuts].sum()
    odds = (seen + PRIOR_USERS * np.array(usual.odds)) / (due + PRIOR_USERS)
    odds[LAUNCH] = odds.max()
    return ColdHead(tuple(weights.tolist()), tuple(odds.tolist()), offset)


def _examples(
    features: Floats, targets: Bools, n_warm: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Features [F, B, items] -> the targets' [B, F], and sampled rivals' [B, R, F] with their log-weights."""
    some = targets.any(1)
    wanted = np.einsum(
        "fbi,bi->bf", features, targets / np.maximum(targets.sum(1, keepdims=True), 1, dtype="f4")
    )
    logits = np.tensordot(np.array(ColdHead().weights, np.float32), features[..., :n_warm], 1)
    # Most of a softmax lies in a few items, so those are drawn more often and weigh less.
    chances = (special.softmax(logits, 1) + 1 / n_warm) / 2
    points = (np.arange(RIVALS) + rng.random((len(targets), 1))) / RIVALS
    drawn = np.array([np.searchsorted(np.cumsum(row), at) for row, at in zip(chances, points, strict=True)])
    rows, drawn = np.arange(len(targets))[:, None], np.minimum(drawn, n_warm - 1)
    rivals = np.moveaxis(features[:, rows, drawn], 0, -1)
    return wanted[some], rivals[some], -np.log(chances[rows, drawn])[some]


def _softmax_regression(targets: Floats, rivals: Floats, log_weights: Floats) -> Floats:
    usual = np.array(ColdHead().weights)

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits, off = rivals @ weights + log_weights, weights - usual
        value = special.logsumexp(logits, 1).sum() - (targets @ weights).sum() + PRIOR_USERS * off @ off / 2
        slope = np.einsum("br,brf->f", special.softmax(logits, 1), rivals) - targets.sum(0)
        return value, slope + PRIOR_USERS * off

    return optimize.minimize(loss, usual, jac=True, method="L-BFGS-B", tol=1e-5).x

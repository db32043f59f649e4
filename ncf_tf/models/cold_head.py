"""How the blend learns, from validation rows, where cold items belong among its candidates."""

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from ncf_tf.arrays import Bools, Floats, Ints, blocks, sample_size
from ncf_tf.data import Interactions
from ncf_tf.data.catalogue import LAUNCH
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.models.cold_items import ColdFeatures, ColdHead
from ncf_tf.models.scorer import Users

FEWEST_USERS, MOST_USERS = 100, 1_000
RIVALS = 300
PRIOR_USERS = 3.0
"""The default head counts as this much evidence."""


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

from collections import Counter

import numpy as np
import pytest
from helpers import clubs, log_of
from scipy.special import logsumexp
from scipy.stats import chisquare

import ncf_tf
from ncf_tf.training.divisions import RandomDivider
from ncf_tf.training.examples import Shard
from ncf_tf.training.lists import Lists
from ncf_tf.training.pairs import MatrixPairs, Pairs


def epoch(examples, number=1, seed=0):
    examples.begin(seed, number)
    return list(examples.batches(Shard()))


def columns(batches):
    return [np.concatenate([batch[name] for batch in batches]) for name in ("user", "item", "weight")]


@pytest.mark.parametrize("seed", range(4))
def test_an_epoch_holds_each_pair_once_and_no_negative_that_the_user_has(seed):
    rng = np.random.default_rng(seed)
    has = rng.random((30, 17)) < rng.random((30, 1))
    has[0], has[:, 0] = True, True
    histories = log_of([(f"{u:02}", f"{i:02}") for u, i in np.argwhere(has)]).histories
    users, items, weight = columns(epoch(Pairs(histories, 3, batch_size=50)))
    real = weight[:, 0] > 0
    assert sorted(zip(users[real], items[real, 0], strict=True)) == [tuple(pair) for pair in np.argwhere(has)]
    np.testing.assert_array_equal(weight[real, 1:] > 0, ~has[users[real, None], items[real, 1:]])
    np.testing.assert_array_equal(weight[real, 1:].all(1), ~has.all(1)[users[real]])


def test_negatives_are_uniform_fresh_and_seeded():
    histories = log_of([("a", i) for i in "0347"] + [("b", i) for i in "125689"]).histories
    examples = Pairs(histories, 500, batch_size=1002)
    users, items, _ = columns(epoch(examples))
    counts = Counter(items[users == 0, 1:].ravel())
    assert set(counts) == {1, 2, 5, 6, 8, 9}
    assert chisquare(list(counts.values())).pvalue > 0.001
    assert (columns(epoch(examples))[1] == items).all()
    assert (columns(epoch(examples, number=2))[1] != items).any()
    assert (columns(epoch(examples, seed=1))[1] != items).any()


def as_dense(rows):
    matrix = np.zeros(rows.dense_shape)
    matrix[tuple(rows.indices.numpy().T)] = rows.values
    return matrix


def test_dmf_gets_each_distinct_row_and_column_once():
    histories = ncf_tf.load(clubs()).histories
    matrix = histories.matrix(histories.strengths).toarray()
    batch = epoch(MatrixPairs(histories, 3, batch_size=400))[0]
    rows, audiences = as_dense(batch["history"]), as_dense(batch["audience"])
    assert (len(rows), len(audiences)) == (len(np.unique(batch["user"])), len(np.unique(batch["item"])))
    np.testing.assert_allclose(rows[batch["user_slot"]], matrix[batch["user"]])
    np.testing.assert_allclose(audiences[batch["item_slot"]], matrix.T[batch["item"]])


def test_what_is_predicted_is_hidden_from_both_towers():
    histories = ncf_tf.load(clubs()).histories
    whole = histories.matrix().toarray() > 0
    examples = Lists(histories, RandomDivider(histories), 4, 120, audiences=True)
    batch = epoch(examples)[0]
    shown, asked, audience = (
        as_dense(batch["history"]) > 0,
        batch["target"].numpy() > 0,
        as_dense(batch["audience"]),
    )
    assert shown.any(1).all() and asked.any(1).all() and not (shown & asked).any()
    assert sorted(map(bytes, shown | asked)) == sorted(map(bytes, whole))
    np.testing.assert_array_equal((audience > 0).sum(1), shown.sum(0))
    np.testing.assert_array_equal(batch["offset"] < -1e6, shown)


def test_a_sampled_softmax_estimates_the_whole_one():
    histories = ncf_tf.data.demo(users=400, items=600, events=6000).histories
    examples = Lists(histories, RandomDivider(histories), 4, 16, audiences=False)
    logits = 0.2 * np.log(np.bincount(histories.items))
    batches = epoch(examples)
    assert batches[0]["item"].shape == (1, 160)
    estimates = [np.exp(logsumexp(logits[b["item"][0]] + b["offset"], axis=1)).mean() for b in batches]
    assert np.mean(estimates) == pytest.approx(np.exp(logits).sum(), rel=0.06)

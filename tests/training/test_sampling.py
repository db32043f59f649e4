from collections import Counter

import numpy as np
import pytest
from helpers import clubs, log_of
from scipy.special import logsumexp
from scipy.stats import chisquare

import ncf_tf
from ncf_tf.training.loop import Session
from ncf_tf.training.negatives import SampledNegatives
from ncf_tf.training.softmax import HiddenItems, NextItems

MATRIX = frozenset({"history", "audience", "user_slot", "item_slot"})
HISTORY = frozenset({"history", "item"})


def options(negatives, batch_size, inputs=("user", "item"), allow_repeats=False, whole_baskets=False):
    return (
        Session(negatives=negatives, batch_size=batch_size, allow_repeats=allow_repeats),
        inputs,
        whole_baskets,
    )


def epoch(examples, number=1, seed=0):
    examples.begin(seed, number)
    return list(examples.batches())


def columns(batches):
    return [np.concatenate([batch[name] for batch in batches]) for name in ("user", "item", "weight")]


@pytest.mark.parametrize("seed", range(4))
def test_an_epoch_holds_each_pair_once_and_no_negative_that_the_user_has(seed):
    rng = np.random.default_rng(seed)
    has = rng.random((30, 17)) < rng.random((30, 1))
    has[0], has[:, 0] = True, True
    log = log_of([(f"{u:02}", f"{i:02}") for u, i in np.argwhere(has)])
    users, items, weight = columns(epoch(SampledNegatives(log, *options(3, 50))))
    real = weight[:, 0] > 0
    assert sorted(zip(users[real], items[real, 0], strict=True)) == [tuple(pair) for pair in np.argwhere(has)]
    np.testing.assert_array_equal(weight[real, 1:] > 0, ~has[users[real, None], items[real, 1:]])
    np.testing.assert_array_equal(weight[real, 1:].all(1), ~has.all(1)[users[real]])


def test_negatives_are_uniform_fresh_and_seeded():
    log = log_of([("a", i) for i in "0347"] + [("b", i) for i in "125689"])
    examples = SampledNegatives(log, *options(500, 1002))
    users, items, _ = columns(epoch(examples))
    counts = Counter(items[users == 0, 1:].ravel())
    assert set(counts) == {1, 2, 5, 6, 8, 9}
    assert chisquare(list(counts.values())).pvalue > 0.001
    assert (columns(epoch(examples))[1] == items).all()
    assert (columns(epoch(examples, number=2))[1] != items).any()
    assert (columns(epoch(examples, seed=1))[1] != items).any()


def test_the_compiled_search_of_a_large_log_draws_the_same_negatives(monkeypatch):
    log = ncf_tf.load(clubs())
    plain = SampledNegatives(log, *options(4, 100))
    monkeypatch.setattr("ncf_tf.training.negatives.SMALL_LOG", 0)
    assert (columns(epoch(SampledNegatives(log, *options(4, 100))))[1] == columns(epoch(plain))[1]).all()


def test_stacks_hold_an_epochs_own_batches_whatever_came_before():
    examples = SampledNegatives(ncf_tf.load(clubs()), *options(100, 1010))
    for number, abandoned in [(1, False), (2, False), (3, True), (3, False), (4, False), (2, False)]:
        expected = columns(epoch(examples, number))[1]
        if abandoned:
            next(examples.groups())
            continue
        items = np.concatenate([stack["item"] for stack in examples.groups()]).reshape(-1, 101)
        np.testing.assert_array_equal(items[: len(expected)], expected)


def as_dense(rows):
    matrix = np.zeros(rows.dense_shape)
    matrix[tuple(rows.indices.numpy().T)] = rows.values
    return matrix


@pytest.mark.parametrize("batch_size", [40, 400])
def test_dmf_gets_each_distinct_row_and_column_once_or_else_the_whole_matrix(batch_size):
    log = ncf_tf.load(clubs())
    histories = log.histories
    matrix = histories.matrix(histories.strengths).toarray()
    batch = epoch(SampledNegatives(log, *options(3, batch_size, MATRIX)))[0]
    rows, audiences = as_dense(batch["history"]), as_dense(batch["audience"])
    distinct = (len(np.unique(batch["user"])), len(np.unique(batch["item"])))
    assert (len(rows), len(audiences)) == (distinct if batch_size == 40 else matrix.shape)
    np.testing.assert_allclose(rows[batch["user_slot"]], matrix[batch["user"]])
    np.testing.assert_allclose(audiences[batch["item_slot"]], matrix.T[batch["item"]])


def test_what_is_predicted_is_hidden_from_both_towers():
    log = ncf_tf.load(clubs())
    histories = log.histories
    whole = histories.matrix().toarray() > 0
    examples = HiddenItems(log, *options(4, 120, MATRIX))
    batch = epoch(examples)[0]
    shown, asked, audience = (
        as_dense(batch["history"]) > 0,
        as_dense(batch["target"]) > 0,
        as_dense(batch["audience"]),
    )
    assert shown.any(1).all() and asked.any(1).all() and not (shown & asked).any()
    assert sorted(map(bytes, shown | asked)) == sorted(map(bytes, whole))
    np.testing.assert_array_equal((audience > 0).sum(1), shown.sum(0))
    np.testing.assert_array_equal(as_dense(batch["offset"]) < -1e6, shown)


def test_a_sampled_softmax_estimates_the_whole_one():
    log = ncf_tf.data.demo(users=400, items=600, events=6000)
    examples = HiddenItems(log, *options(4, 16, HISTORY))
    logits = 0.2 * np.log(log.histories.popularity)
    batches = epoch(examples)
    assert batches[0]["item"].shape == (1, 160)
    estimates = [
        np.exp(logsumexp(logits[b["item"][0]] + b["correction"] + as_dense(b["offset"]), axis=1)).mean()
        for b in batches
    ]
    assert np.mean(estimates) == pytest.approx(np.exp(logits).sum(), rel=0.06)


@pytest.mark.parametrize("whole_baskets", [False, True])
def test_no_item_is_both_a_target_and_out_of_the_softmax(whole_baskets):
    """Everybody's first basket comes again."""
    pairs = [(f"u{user}", item) for user in range(8) for item in "abcabcd"]
    log = log_of(pairs, time=[1, 1, 1, 2, 2, 2, 3] * 8)
    sampler = NextItems(log, *options(4, 8, HISTORY, True, whole_baskets))
    written = [sampler._draw([0, 1], step)["offset"].indices for step in range(20)]
    assert all(len(np.unique(indices, axis=0)) == len(indices) for indices in written)
    for batch in epoch(sampler):
        assert not ((as_dense(batch["target"]) > 0) & (as_dense(batch["offset"]) < -1e6)).any()


def test_negative_samples_are_labelled_pairs_that_are_new_on_each_pass_and_seeded():
    log = ncf_tf.load(clubs())
    has = log.histories.matrix().toarray() > 0

    def one_pass(dataset):
        rows = [np.column_stack([x["user"], x["item"], y]) for x, y in dataset]
        assert len(rows) == len(dataset) and len(rows[0]) == 100
        return np.vstack(rows).astype(int)

    dataset = ncf_tf.negative_samples(log, negatives=3, batch_size=100, seed=1)
    first, second = one_pass(dataset), one_pass(dataset)
    for users, items, labels in (first.T, second.T):
        np.testing.assert_array_equal(labels, has[users, items])
        assert (len(labels), len({*zip(users[labels > 0], items[labels > 0], strict=True)})) == (3840, 960)
    assert {*map(tuple, first)} != {*map(tuple, second)}
    np.testing.assert_array_equal(one_pass(ncf_tf.negative_samples(log, 3, 100, seed=1)), first)


def test_a_long_log_gives_each_epoch_a_fresh_sample_of_its_long_histories():
    log = log_of(
        [("light", item) for item in range(5)] + [("heavy", item) for item in range(100)] + [("x", 100)]
    )
    sampler, seen = SampledNegatives(log, Session(negatives=1, epoch_pairs=31)), []
    for epoch in range(40):
        sampler.begin(0, epoch)
        batches = list(sampler.batches().as_numpy_iterator())
        pairs = {
            (u, i)
            for b in batches
            for u, i, w in zip(b["user"], b["item"][:, 0], b["weight"][:, 0], strict=True)
            if w
        }
        assert np.bincount([user for user, _ in pairs]).tolist() == [25, 5, 1]
        seen.append(pairs)
    assert set().union(*seen) == set(zip(log.users, log.items, strict=True))

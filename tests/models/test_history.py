import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import log_of

import ncf_tf
from ncf_tf.models.scorer import Users
from ncf_tf.networks.network import forward
from ncf_tf.training.softmax import FutureMask


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("training", [False, True])
def test_the_forward_pass(training):
    log = log_of([("a", i) for i in "0312"] + [("b", i) for i in "455"], time=[1, 2, 3, 4, 1, 2, 3])
    rng = np.random.default_rng(0)
    network = ncf_tf.Recommender(ncf_tf.HistoryMF(factors=4), allow_repeats=True).build(log).scorer.net
    network.assign({name: rng.normal(0, 0.5, value.shape) for name, value in network.values().items()})
    w, candidates = network.values(), [5, 0, 3, 4]
    table = w["item_embedding/embeddings"]
    inputs = Users.of(log.histories, np.arange(2))._asdict() | {"item": tf.constant([candidates])}
    scores = forward(network.graph, inputs, training)

    for row, (items, counts) in enumerate([([2, 1, 3, 0], [1, 1, 1, 1]), ([5, 4], [2, 1])]):
        ages, n = np.arange(len(items)), len(items)
        scales = (
            unit(np.array([2.0 ** (-ages / half_life) for half_life in (1, 5, 25, np.inf)])) @ table[items]
        )
        hidden = (scales * w["hidden_mix/gates"]).sum(0) @ w["hidden/kernel"] + w["hidden/bias"]
        p = (
            (scales * w["direct_mix/gates"]).sum(0)
            + np.maximum(hidden, 0) @ w["output/kernel"]
            + w["output/bias"]
        )
        expected = unit(table) @ unit(p) + 0.12 * w["item_bias/embeddings"][:, 0]
        for item, age, count in zip(items, ages, counts, strict=True):
            features = [*np.log([count, 1 + age, n, sum(counts) / n, max(counts)]), age / n, 1]
            expected[item] += 0.1 * (np.maximum(features @ w["habits/first"], 0) @ w["habits/second"])[0]
        np.testing.assert_allclose(scores[row], expected[candidates], atol=1e-5)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_cut_shows_the_past_as_serving_would_and_asks_for_the_future(repeats, monkeypatch):
    monkeypatch.setattr("ncf_tf.training.softmax.HISTORY_DROPOUT", 0)
    events = pd.DataFrame({"user_id": "a", "item_id": list("0120314"), "time": [1, 2, 2, 3, 3, 4, 5]})
    divide, rng, found = (
        FutureMask(ncf_tf.load(events), True, repeats),
        np.random.default_rng(0),
        set(),
    )
    for _ in range(60):
        cut = divide(np.array([0]), rng)
        found.add(
            (frozenset(zip(cut.shown.items, cut.ages, cut.counts, strict=True)), frozenset(cut.targets.items))
        )
    expected = set()
    for moment in (2, 3, 4, 5):
        past = ncf_tf.load(events[events["time"] < moment]).histories
        future = {int(item) for item in events["item_id"][events["time"] >= moment]}
        shown = frozenset(zip(past.items, past.ages, past.counts, strict=True))
        expected.add((shown, frozenset(future if repeats else future - set(past.items))))
    assert found == expected


@pytest.fixture(scope="module")
def walker():
    """Everybody walks along the same ring of items, half of them backwards."""
    steps = [
        (f"u{start},{way}", f"i{(start + way * step) % 50}", step)
        for start in range(150)
        for way in (1, -1)
        for step in range(6)
    ]
    log = ncf_tf.load(pd.DataFrame(steps, columns=["user_id", "item_id", "position"]))
    return ncf_tf.Recommender(ncf_tf.HistoryMF(factors=16), epochs=4, learning_rate=0.02).fit(log)


def test_it_uses_the_order_of_a_history(walker):
    assert walker.recommend(history=["i10", "i11", "i12"], k=1)["item_id"].item() == "i13"
    assert walker.recommend(history=["i12", "i11", "i10"], k=1)["item_id"].item() == "i9"
    assert walker.recommend("u3,1", history=["i9", "i10"], k=1)["item_id"].item() == "i11"


def test_an_explanation_names_the_items_whose_removal_costs_most(walker):
    history = ["i40", "i10", "i11", "i12"]

    def score(items):
        return walker.recommend(history=items, allow="i13")["score"].item()

    (because,) = walker.recommend(history=history, allow="i13", explain=True)["because"]
    assert because[0] == min(history, key=lambda item: score([other for other in history if other != item]))
    assert "i40" not in because[:1]
    assert walker.recommend("stranger", k=1, explain=True)["because"].item() == []

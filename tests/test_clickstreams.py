"""Models on a log of views, carts and purchases, from fitting to the reloaded export."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import clicks, club_catalogue, clubs, same_weights, slow_but
from serving.exports import Served, request, tensors
from serving.older_runtime import assert_same_on_the_older_runtime

import ncf_tf
from ncf_tf.models import MODELS
from ncf_tf.serving import two_stage

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

EVENTS = clicks()
BOUGHT = EVENTS[EVENTS["event"] == "purchase"].groupby("user_id")["item_id"].agg(set)
LOG = ncf_tf.load(EVENTS, items=club_catalogue(84))


def blend(log):
    members = [ncf_tf.HistoryMF(factors=8), "item-knn", "looked-at", "content"]
    return ncf_tf.Recommender(ncf_tf.Blend(members=members), epochs=2).fit(log)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = blend(LOG)
    return Served(model, model.export(tmp_path_factory.mktemp("clicks")))


def test_looked_at_lately_is_a_decayed_count_of_what_was_not_bought():
    frame = pd.DataFrame(
        [("a", "x", 1, "view"), ("a", "y", 2, "view"), ("a", "x", 3, "view"), ("a", "z", 4, "view")],
        columns=["user_id", "item_id", "timestamp", "event"],
    )
    frame = pd.concat([frame, frame[1:].assign(user_id=["a", "b", "b"], timestamp=5, event="purchase")])
    model = ncf_tf.Recommender(ncf_tf.LookedAt(half_life=1)).fit(ncf_tf.load(frame))
    expected = [2 ** (-6 / 7) + 2 ** (-4 / 7), 2 ** (-5 / 7), 2 ** (-3 / 7)]
    np.testing.assert_allclose(model.scores(np.array([0]))[0], expected, rtol=2e-3)
    assert model.recommend("a")["item_id"].tolist() == ["x", "z"]
    assert model.recommend("a", history=["z"])["item_id"].tolist() == ["z", "x"]


def test_the_export_is_a_brute_force_ranking_that_hides_only_purchases(served):
    users, items = LOG.user_ids[:30].tolist(), LOG.all_item_ids
    reply, scores = (
        served.recommend(*({"user_id": u, "k": 99} for u in users)),
        served.model.scores(np.arange(30)),
    )
    for user, listed, row in zip(users, reply["item_ids"], scores, strict=True):
        listed = listed[listed != ""]
        assert set(listed) == set(items) - BOUGHT.get(user, set())
        assert (np.diff(row[items.get_indexer(listed)]) < 1e-4).all()


def test_an_item_in_a_request_is_a_view(served):
    plain, viewed = served.recommend({"history": ["i1"]}, {"history": ["i1", "i6", "i6"]})["item_ids"]
    assert "i1" in plain and "i6" not in plain and "i6" in viewed
    own = min(BOUGHT["u1"])
    assert own not in served.recommend({"user_id": "u1", "history": [own], "k": 99})["item_ids"]


def test_the_older_runtime_loads_it(served):
    rows = ({"user_id": "u1", "history": ["i3", "i83"]}, {"history": ["i82"]}, {"user_id": "u2", "k": 90}, {})
    assert_same_on_the_older_runtime(served, [("recommend", request(*rows))])


def test_two_stages_rank_unsold_items_too(served, monkeypatch):
    exact = served.model.ranker
    ranker = two_stage.TwoStageRanker(exact)
    inputs = tensors(request(*({"user_id": u, "k": 84, "history": ["i81"]} for u in LOG.user_ids[:20])))
    monkeypatch.setattr(ranker, "_completed", lambda reply, *_: reply)  # So that no row is ranked exactly.
    found, expected = (each.signatures["recommend"](**inputs) for each in (ranker, exact))
    assert all(b"i83" in row for row in found["item_ids"].numpy())
    np.testing.assert_allclose(found["scores"][:, :30], expected["scores"][:, :30], atol=1e-3)


def test_a_saved_run_keeps_its_targets_and_learns_later_purchases(served):
    served.model.save("run")
    model = ncf_tf.Recommender.load("run")
    pd.testing.assert_frame_equal(model.recommend("u1"), served.model.recommend("u1"))
    first, second = model.recommend("u1", k=2)["item_id"]
    later = pd.DataFrame({"item_id": [first, second], "event": ["Purchase", "view"]})
    listed = set(model.update(later.assign(user_id="u1", timestamp=2e6)).recommend("u1")["item_id"])
    assert first not in listed and second in listed


def test_the_verdict_is_about_purchases_and_the_blend_beats_what_ignores_looks():
    train, test = ncf_tf.split(LOG)
    found = ncf_tf.compare(ncf_tf.Blend(members=["looked-at", "item-knn"]), train, test).metrics
    pairs = [
        set(map(tuple, f[f["event"] == "purchase"].to_numpy()[:, :2]))
        for f in map(type(LOG).to_frame, (train, test))
    ]
    assert found["evaluated"]["targets"] == len({p for p in pairs[1] - pairs[0] if p[0] in train.user_ids})
    ndcg = {name: each["full"]["ndcg@10"] for name, each in (found["baselines"] | found["models"]).items()}
    assert min(ndcg["blend"], ndcg["looked-at"]) > 2 * ndcg["popularity"]


def test_changing_test_rows_changes_no_weight():
    frame = EVENTS.assign(order_id=np.where(EVENTS["event"] == "purchase", EVENTS["timestamp"] // 1000, ""))
    users = pd.DataFrame({"user_id": [f"u{n}" for n in range(300)], "club": np.arange(300) % 4})
    start = ncf_tf.split(ncf_tf.load(frame))[1].times.min() + 1000
    other, late = frame.copy(), frame["timestamp"] >= start
    other.loc[late, ["item_id", "event"]] = ["i83", "purchase"]
    first, second = (
        ncf_tf.split(ncf_tf.load(each, items=club_catalogue(84), user_features=users))[0]
        for each in (frame, other)
    )
    assert same_weights(blend(first), blend(second))
    networks = [
        ncf_tf.Recommender(ncf_tf.GMF(factors=4, features=True), epochs=1).fit(x) for x in (first, second)
    ]
    assert same_weights(*networks)


WEIGHED = [name for name in MODELS if name not in ("looked-at", "blend")]


@pytest.mark.parametrize("name", slow_but(["gmf", "history", "ease", "popularity"], WEIGHED))
def test_event_weights_reach_every_model(name):
    frame = clubs().drop(columns="rating").assign(event=lambda f: np.where(f.index % 3, "view", "share"))
    kind, options = MODELS[name], {"allow_repeats": name == "buy-again"}
    settings = kind(factors=4) if "factors" in kind.model_fields else kind()
    model = ncf_tf.Recommender(
        settings, **options, **{"epochs": 1} if "epochs" in settings.training_settings else {}
    )
    plain, weighted = (
        copy.copy(model)
        .fit(ncf_tf.load(frame, items=club_catalogue(40), event_weights=weights))
        .scores(np.arange(20))
        for weights in (None, {"share": 50})
    )
    assert (np.argsort(plain) != np.argsort(weighted)).any()

"""The contract that every model keeps, from fitting to the reloaded export."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import club_catalogue, clubs, same_weights, slow_but
from own_model import AttentionMF

import ncf_tf
from ncf_tf.models import MODELS
from ncf_tf.serving import export

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

IMPERSONAL = (ncf_tf.Popularity, ncf_tf.RecentPopularity, ncf_tf.BuyAgain)
"""They cannot lead a user to new items of their own taste."""
CLOSE_KIN = {"last-item", "recent-popularity", "ease-recency", "item-knn", "bpr"}
"""They share nearly all their code with another, so they are marked as slow."""
VARIANTS = {
    name: (kind(factors=8) if "factors" in kind.model_fields else kind(), {})
    for name, kind in MODELS.items()
    if name != "looked-at"  # test_clickstreams.py has that one.
} | {
    "buy-again": (ncf_tf.BuyAgain(), {"allow_repeats": True}),
    "outside": (AttentionMF(factors=8), {}),
    "neumf-shared": (ncf_tf.NeuMF(factors=8, shared_embeddings=True), {}),
    "gmf-bpr-by-row": (ncf_tf.GMF(factors=8, loss="bpr"), {"updates": "rows"}),
    "dmf-paper-loss": (ncf_tf.DMF(factors=16, loss="normalized", inputs="ratings"), {}),
    "neumf-paper": (ncf_tf.NeuMF(), {"preset": "paper"}),
    "dmf-paper": (ncf_tf.DMF(), {"preset": "paper"}),
}


def club(name):
    return int(name[1:]) % 4


@pytest.fixture(scope="module")
def parts():
    return ncf_tf.split(ncf_tf.load(clubs(users=300, items=60), items=club_catalogue(64)), "leave-one-out")


@pytest.fixture(
    scope="module", params=slow_but({*MODELS, "outside", "neumf-paper", "dmf-paper"} - CLOSE_KIN, VARIANTS)
)
def model(request, parts):
    settings, training = VARIANTS[request.param]
    if request.param in ("als", "bpr"):
        pytest.importorskip("implicit")
    if "epochs" in settings.training_settings:
        training = training | {"epochs": 10, "learning_rate": 0.001 if request.param == "dmf-paper" else 0.01}
    return ncf_tf.Recommender(settings, **training).fit(parts[0])


def knows_tastes(model, test):
    # Eight of a club's items are left to a user, and a guess among all 53 would hit 19% of the time.
    return ncf_tf.evaluate(model, test, k=10)["full"]["hr@10"] > 0.8


def test_it_learns_planted_tastes(model, parts):
    assert knows_tastes(model, parts[1]) != isinstance(model.model, IMPERSONAL)


def test_it_serves_what_evaluation_scores(model):
    log, listed = model.interactions, model.recommend("u7", k=100)
    assert len(listed) == 64 - (0 if model.training.allow_repeats else 7)
    assert listed["score"].between(0, 1).all() and (np.diff(listed["score"]) < 1e-6).all()
    raw = model.scores(log.user_ids.get_indexer(["u7"]))[0, log.all_item_ids.get_indexer(listed["item_id"])]
    assert (np.diff(raw) < 1e-4).all()
    np.testing.assert_allclose(model.full_scorer.prediction(tf.constant(raw)), listed["score"], atol=1e-4)


def test_it_serves_a_visitor_from_the_history_alone(model):
    listed = model.recommend(history=["i1", "i5", "i9"], k=5)
    assert set(listed["source"]) == {"history"}
    assert isinstance(model.model, IMPERSONAL) or sum(club(item) == 1 for item in listed["item_id"]) >= 4
    assert len({"i1", "i5", "i9"} & set(listed["item_id"])) == 3 * model.training.allow_repeats


def test_an_item_with_no_event_is_recommended_scored_and_has_neighbours(model):
    cold = ["i60", "i61", "i62", "i63"]
    listed = model.recommend("u7", allow=cold)["item_id"].tolist()
    assert sorted(listed) == cold and (listed[0] == "i63" or isinstance(model.model, IMPERSONAL))
    assert model.score(["u7"], ["i63"])["known"].all()
    assert {club(item) for item in model.similar("i61", k=3)["item_id"]} == {1}
    assert {club(item) for item in model.recommend(history=["i62"], k=3)["item_id"]} == {2}


def test_forgetting_a_user_leaves_the_others_their_tastes(model, parts):
    clean = copy.copy(model).forget("u7")
    assert "u7" not in clean.interactions.user_ids and "u7" in model.interactions.user_ids
    assert knows_tastes(clean, parts[1]) != isinstance(model.model, IMPERSONAL)


def test_it_survives_saving_moving_and_export(model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_verify", lambda *_: None)  # That is done below.
    users = ["u1", "u2", "stranger"]
    model.save(tmp_path / "run")
    loaded = ncf_tf.Recommender.load(shutil.move(tmp_path / "run", tmp_path / "moved"))
    assert same_weights(loaded, model)

    exported = tf.saved_model.load(str(loaded.export(tmp_path / "served")))

    def ask(users, history):
        texts = {"history": history, "allow": "", "deny": "", "k": 10}
        inputs = {name: tf.fill([len(users)], value) for name, value in texts.items()}
        return exported.signatures["recommend"](user_id=tf.constant(users, tf.string), **inputs)

    for history in ("", "i3"):
        reply, expected = ask(users, history), model.recommend(users, history=[history])
        assert [item.decode() for item in reply["item_ids"].numpy().ravel()] == expected["item_id"].tolist()
        np.testing.assert_allclose(reply["scores"].numpy().ravel(), expected["score"], atol=1e-6)
    for nobody in ([], ["stranger"]):
        reply = ask(nobody, "")
        assert reply["source"].numpy().tolist() == [b"popular"] * len(nobody)


def test_new_users_and_items_join_and_old_ones_keep_what_they_learned(model, parts):
    events = [("newcomer", f"i{item}") for item in range(2, 30, 4)] + [
        (f"u{u}", "novelty") for u in range(2, 99, 4)
    ]
    news = ncf_tf.load(
        pd.DataFrame(events, columns=["user_id", "item_id"]).assign(rating=4, timestamp=1_000_001)
    )
    updated = copy.copy(model).update(news)
    assert knows_tastes(updated, parts[1]) != isinstance(model.model, IMPERSONAL)
    assert "newcomer" in updated.interactions.user_ids and "novelty" in updated.interactions.item_ids
    assert not model.score(["newcomer"], ["i1"])["known"].any()
    assert same_weights(copy.copy(updated).update(news), updated)

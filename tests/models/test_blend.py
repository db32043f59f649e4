"""What is the blend's own. tests/test_every_model.py has what it shares with every model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command

import ncf_tf
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import rank_full
from ncf_tf.models.blend_head import CandidateLists
from ncf_tf.models.proposals import Proposer
from ncf_tf.models.scorer import Users

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

BASELINES = ["ease", "last-item", "popularity"]


def two_habits(users=600, items=240):
    """Half of all events are the item after the user's last one, and half are in the user's club of 20."""
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        club, item = np.arange(user % 12, items, 12), 0
        for time in range(14):
            item = (item + 1) % items if time and rng.random() < 0.5 else rng.choice(club)
            rows.append((f"u{user}", f"i{item}", time))
    return ncf_tf.load(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]))


@pytest.fixture(scope="module")
def parts():
    return ncf_tf.split(two_habits(), "leave-one-out")


@pytest.fixture(scope="module")
def model(parts):
    return ncf_tf.Recommender(ncf_tf.Blend(members=BASELINES)).fit(parts[0])


def test_it_beats_each_member_and_says_which_of_them_matter(model, parts):
    holdout = Holdout.build(*parts)
    scorers = (model.scores, *(member.user_scores for _, member in model.scorer.members))
    whole, *alone = (rank_full(scorer, holdout, 10)["ndcg@10"].mean() for scorer in scorers)
    assert whole > max(alone) + 0.01
    members = model.summary()["members"]
    assert members["last-item"]["adds"] > 0.05 > abs(members["popularity"]["adds"])
    assert members["last-item"]["alone"] > members["ease"]["alone"] > members["popularity"]["alone"]


def test_scores_equal_a_calculation_by_hand(model):
    histories, user = model.interactions.histories, np.array([5])
    scores = np.vstack([member.user_scores(user) for _, member in model.scorer.members]).astype(float)
    z = (scores - scores.mean(1, keepdims=True)) / scores.std(1, keepdims=True)
    unseen = np.flatnonzero(histories.matrix()[user].toarray()[0] == 0)
    candidates = np.unique(unseen[np.argsort(-scores[:, unseen], kind="stable")[:, :50]])
    newer = (histories.times[:, None] < np.unique(histories.times)) @ np.unique(
        histories.times, return_counts=True
    )[1]
    trends = [np.bincount(histories.items, 2 ** (-newer / len(newer) / life)) for life in (0.01, 0.05)]
    length = np.full(histories.n_items, histories.lengths[5])
    features = np.stack(
        [*np.arcsinh(z), np.log1p(histories.popularity), *np.log(0.1 + np.array(trends)), np.log1p(length)], 1
    )
    mean, variance = model.scorer.weights[:2]
    x, head = (features - mean) / np.sqrt(variance), model.scorer.head
    (w, c), (hidden, b), (v,) = (head.get_layer(name).get_weights() for name in ("linear", "hidden", "deep"))
    logits = (x @ w + c + np.maximum(x @ hidden + b, 0) @ v)[:, 0]

    found, others = model.scores(user)[0], np.setdiff1d(unseen, candidates)
    np.testing.assert_allclose(found[candidates], logits[candidates], atol=0.02)
    assert len(others) > 50 and found[others].max() < found[candidates].min()
    assert (np.diff(z.sum(0)[others][np.argsort(found[others])]) > -1e-3).all()


def test_lists_are_full_beyond_the_candidates(model):
    everything = model.recommend("u5", k=1000)["item_id"].tolist()
    assert (
        len(everything)
        == 240 - model.interactions.histories.lengths[model.interactions.user_ids.get_loc("u5")]
    )
    assert model.recommend("u5", k=5, allow=everything[-8:])["item_id"].tolist() == everything[-8:-3]


def test_it_explains_by_the_item_that_leads_to_the_next(model):
    best = model.recommend(history=["i3", "i15", "i27", "i100"], k=1, explain=True).iloc[0]
    assert (best["item_id"], best["because"][0]) == ("i101", "i100")


def test_the_head_learns_from_distinct_unseen_candidates(parts, monkeypatch):
    monkeypatch.setattr("ncf_tf.models.proposals.PROPOSALS", 235)  # More than a user has not seen.
    train, holdout = parts[0], Holdout.build(*parts)
    members = [ncf_tf.Recommender(kind()).fit(train).scorer for kind in (ncf_tf.LastItem, ncf_tf.Popularity)]
    lists = CandidateLists.of(Proposer(members, False), holdout)
    assert np.array_equal((lists.proposers == 0b11).sum(1), 240 - train.histories.lengths[holdout.users])
    assert lists.ndcg(lists.features[..., 1], 10) == pytest.approx(
        rank_full(members[1].user_scores, holdout, 10)["ndcg@10"].mean()
    )


def test_with_repeats_the_head_sees_habits():
    log = ncf_tf.load(pd.DataFrame({"user_id": [*"uuuv"], "item_id": [*"aabc"], "timestamp": range(4)}))
    again = ncf_tf.Recommender(ncf_tf.BuyAgain(half_life=9), allow_repeats=True).fit(log).scorer
    found = Proposer([again], False)(Users.of(log.histories, np.array([0])))
    assert found.items.numpy().tolist() == [[0, 1, 2]]
    expected = [[1, np.log(3), 1, np.log(3)], [1, np.log(2), 0.5, np.log(2)], [0, 0, 0, 0]]
    np.testing.assert_allclose(found.features[0, :, -4:], expected, atol=1e-6)


def test_with_few_validation_rows_it_is_its_best_member():
    log = ncf_tf.split(ncf_tf.load(clubs(users=24)), "leave-one-out")[0]
    few = ncf_tf.Recommender(ncf_tf.Blend(members=["popularity", "ease"])).fit(log)
    few.save("run")
    expected = ncf_tf.Recommender(ncf_tf.EASE()).fit(log).scores(np.arange(24))
    assert list(few.summary()["members"]) == ["ease"]
    assert np.array_equal(ncf_tf.Recommender.load("run").scores(np.arange(24)), expected)


def test_the_members_suit_the_log():
    def names(frame, *more):
        return " ".join(model.name for model in ncf_tf.Blend().members_for(ncf_tf.load(frame), *more))

    assert names(clubs().drop(columns="timestamp"), True) == "history ease item-knn buy-again"
    assert names(clubs(), False, True) == "history ease ease-recency next-item last-item recent-popularity"


@pytest.mark.parametrize("members", [["ease", "ease"], ["blend"], ["slim"], ["this:Module"], [], "ease"])
def test_unusable_members_are_refused(members):
    with pytest.raises(ncf_tf.SettingsError, match="members"):
        ncf_tf.Blend(members=members)


def test_the_command_blends_named_models_and_stores_a_shared_matrix_once():
    clubs(users=200).to_csv("log.csv", index=False)
    options = "--data log.csv --split leave-one-out --baselines ease --factors 4 --epochs 2 --out run"
    assert command("train", "--model", "blend", "--members", "gmf,ease,ease-recency", *options.split()) == 0
    assert list(json.loads(Path("run/metrics.json").read_text())["members"]) == [
        "gmf",
        "ease",
        "ease-recency",
    ]
    assert "What each member adds" in Path("run/report.html").read_text()
    loaded = ncf_tf.Recommender.load("run")
    assert loaded.scorer.members[0][0] == ncf_tf.GMF(factors=4)
    assert [array.shape for array in loaded.scorer.state().arrays.values()].count((40, 40)) == 1
    read = loaded.ranker.signatures["recommend"].get_concrete_function().variables
    assert [tuple(array.shape) for array in read].count((40, 40)) == 1


def test_members_with_their_own_settings_are_saved():
    settings = ncf_tf.Blend(members=[ncf_tf.EASE(l2=3), "last-item"])
    assert settings.changed(factors=4).members == settings.members
    assert ncf_tf.Blend(**json.loads(settings.model_dump_json())) == settings

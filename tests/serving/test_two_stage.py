"""Two stages against exact ranking. The catalogue is small, so the limits are lowered."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from serving.exports import Served, arrays, tensors, untrained
from serving.older_runtime import assert_same_on_the_older_runtime

import ncf_tf
from ncf_tf.data import demo
from ncf_tf.models.index import PAGE, paged
from ncf_tf.models.scorer import Budget, Users
from ncf_tf.runs.exports import MARKER
from ncf_tf.serving import two_stage

EVENTS = demo(users=700, items=1500, events=20_000).to_frame()
TABLE = pd.DataFrame({"item_id": [f"i{n}" for n in range(1500)]}).assign(shelf=np.arange(1500) % 12)
LOG = ncf_tf.load(EVENTS, items=TABLE[TABLE["item_id"].isin(EVENTS["item_id"])])
ITEMS, USERS = LOG.item_ids.tolist(), LOG.user_ids[:40].tolist()

ids = st.lists(st.sampled_from([*ITEMS[:60], "unknown", "shelf=3", "shelf=4"]), max_size=5).map("\n".join)
rows = st.fixed_dictionaries(
    {"user_id": st.sampled_from([*USERS, "", ""]), "k": st.sampled_from([0, 1, 10, 30, 150])}
    | {name: st.just("") | ids for name in ("history", "allow", "deny")}
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    members = [ncf_tf.ItemKNN(neighbours=30), ncf_tf.GMF(factors=8), "last-item", "popularity"]
    model = ncf_tf.Recommender(ncf_tf.Blend(members=members), epochs=2).fit(LOG)
    model.set_rules(exclude=ITEMS[::7], max_per={"shelf": 20})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(two_stage, "FEWEST_ITEMS", 100)
        patch.setattr(two_stage, "LONGEST_ALLOW_LIST", 130)
        patch.setattr(
            two_stage, "FIRST_BUDGET", Budget(100, 50)
        )  # All of them, so that any difference is a fault.
        return Served(model, model.export(tmp_path_factory.mktemp("two-stage")))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(rows, min_size=1, max_size=3))
def test_filters_and_rules_give_the_exact_lists(served, batch):
    inputs = {name: [row[name] for row in batch] for name in batch[0]}
    found, exact = served.ask("recommend", **inputs), served.library("recommend", **inputs)
    assert found["source"].tolist() == exact["source"].tolist()
    np.testing.assert_array_equal(found["item_ids"] != "", exact["item_ids"] != "")
    np.testing.assert_allclose(found["scores"], exact["scores"], atol=2e-3)
    for listed, expected, source in zip(found["item_ids"], exact["item_ids"], found["source"], strict=True):
        # Popular items tie, and others can swap over a rounding.
        assert source == "popular" or len(set(listed) - set(expected)) <= 1 + np.count_nonzero(listed) // 30


def test_the_export_records_its_agreement_and_lists_for_all_use_it(served):
    assert json.loads((served.folder / MARKER).read_text())["two_stage"]["agreement"] >= 0.99
    everyone = pd.concat(served.model.recommend_all())["item_id"][:400]
    assert everyone.tolist() == served.ask("serving_default", user_id=USERS)["item_ids"].ravel().tolist()
    assert not served.ask("serving_default", user_id=[])["item_ids"].size


def test_the_older_runtime_runs_both_stages(served):
    inputs = {"user_id": ["u1", "", "u2"], "k": [5, 5, 120], "history": ["", "i3", ""], "deny": ["i0"] * 3}
    served.model.ranker.signatures, exact = (
        served.model.ranker_for_many().signatures,
        served.model.ranker.signatures,
    )
    try:
        assert_same_on_the_older_runtime(served, [("recommend", inputs | {"allow": ["shelf=3", "", ""]})])
    finally:
        served.model.ranker.signatures = exact


@pytest.mark.parametrize(
    "model",
    [ncf_tf.NextItem(popularity_power=0.3, own_weight=2), ncf_tf.EASE(l2=9), ncf_tf.HistoryMF(factors=16)],
)
def test_a_search_gives_the_scorers_scores_and_their_moments(model):
    made = ncf_tf.Recommender(model, allow_repeats=True)
    scorer = (made.build if model.name == "history" else made.fit)(LOG).scorer
    users, asked = Users.of(LOG.histories, np.arange(5)), tf.tile(tf.range(0, 900, 9)[None], [5, 1])
    scores = scorer.scores(scorer.query(users)).numpy()
    found = scorer.candidates(users, tf.fill([5], 20), Budget(100, 50))
    np.testing.assert_allclose(np.sort(found.scores)[:, -1], scores.max(1), atol=1e-5)
    np.testing.assert_allclose(found.scores_of(asked), scores[:, :900:9], atol=1e-5)
    np.testing.assert_allclose(found.moments(), [scores.mean(1), scores.var(1)], rtol=0.02, atol=1e-5)


def test_an_export_that_reads_a_few_of_the_pages_finds_the_exact_lists(monkeypatch):
    monkeypatch.setattr(two_stage, "FEWEST_ITEMS", 100)
    monkeypatch.setattr(two_stage, "FIRST_BUDGET", Budget(8, 16))
    monkeypatch.setattr(two_stage, "MOST_READ", 0.5)
    model = ncf_tf.Recommender(ncf_tf.GMF(factors=8), epochs=4, learning_rate=0.02).fit(LOG)
    served = Served(model, model.export("served"))
    search = json.loads((served.folder / MARKER).read_text())["two_stage"]
    assert search["pages"] * PAGE <= len(ITEMS) / 2
    found = served.ask("serving_default", user_id=USERS)["item_ids"]
    exact = model.recommend(USERS)["item_id"].to_numpy().reshape(found.shape)
    assert np.mean([np.isin(a, b) for a, b in zip(exact, found, strict=True)]) > 0.97


@pytest.fixture(scope="module", params=["gmf", "blend"])
def rough(request):
    """A search so narrow that any page or candidate more would show."""
    settings = ncf_tf.GMF(factors=16)
    settings = ncf_tf.Blend(members=[settings, "last-item"]) if request.param == "blend" else settings
    ranker = two_stage.TwoStageRanker(ncf_tf.Recommender(settings, epochs=2).fit(LOG).ranker)
    ranker.set_budget(Budget(2, 0))
    return ranker


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(row=rows, other=rows)
def test_an_answer_does_not_depend_on_the_rest_of_its_batch(rough, row, other):
    greedy = {"user_id": "u1", "k": 100, "history": "\n".join(ITEMS[:300]), "allow": "", "deny": ""}
    alone, together = (
        arrays(rough.signatures["recommend"](**tensors({name: [one[name] for one in batch] for name in row})))
        for batch in ([row], [row, other, greedy])
    )
    width = alone["scores"].shape[1]
    np.testing.assert_allclose(together["scores"][:1, :width], alone["scores"], atol=1e-6)
    differ = together["item_ids"][0, :width] != alone["item_ids"][0]
    gaps = np.abs(np.diff(alone["scores"][0], prepend=9, append=-9))
    assert (np.minimum(gaps[1:], gaps[:-1])[differ] < 1e-6).all()  # Only a rounding may swap two.


def test_the_search_widens_until_it_agrees_and_otherwise_ranking_stays_exact(monkeypatch):
    exact, asked = untrained("neumf", LOG).ranker, tensors({"user_id": USERS})
    for name, value in {"FIRST_BUDGET": Budget(6, 4), "MOST_READ": 1.5, "MOST_SCORED": 0.3}.items():
        monkeypatch.setattr(two_stage, name, value)
    ranker = two_stage.fastest(exact, 100)
    assert ranker.search["pages"] > 6
    found, expected = (
        arrays(each.signatures["serving_default"](**asked))["item_ids"] for each in (ranker, exact)
    )
    assert np.mean([np.isin(a, b) for a, b in zip(found, expected, strict=True)]) > 0.95
    monkeypatch.setattr(two_stage, "MOST_READ", 0.15)
    assert two_stage.fastest(exact, 100) is exact and two_stage.fastest(exact) is exact


@pytest.mark.parametrize("spread", [0, 1])
def test_pages_hold_every_item_and_keep_near_ones_together(spread):
    groups = np.arange(5000) % 5
    points = spread * (10 * np.eye(5)[groups] + np.random.default_rng(0).normal(size=(5000, 5)))
    pages = paged(points.astype(np.float32))
    assert sorted(pages[pages >= 0]) == list(range(5000)) and len(pages) < 1.1 * 5000 / PAGE
    assert not spread or ((groups[pages] == groups[pages[:, :1]]) | (pages < 0)).all(1).mean() > 0.9


def test_what_fills_a_page_takes_no_candidates_place():
    scorer = ncf_tf.Recommender(ncf_tf.GMF(factors=8)).build(LOG).scorer
    users = Users.of(LOG.histories, np.arange(40))
    found = scorer.candidates(users, tf.fill([40], 10), Budget(100, 16)).items.numpy()
    assert {len(set(row)) for row in found} == {26}

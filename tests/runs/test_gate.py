"""The gate passes honest days and refuses broken extracts, and each check can fail for every model."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command
from runs.shop import catalogue, events, saved, train

import ncf_tf
from ncf_tf import Recommender, RefusedError, Run, load
from ncf_tf.models import MODELS
from ncf_tf.runs.gate import Update

pytestmark = pytest.mark.usefixtures("unoptimised_graphs", "quick_exports")

SHOP, NIGHT = events(days=12, each_day=200), events(12, 1, each_day=800)
RNG = np.random.default_rng(0)
SALE = NIGHT.assign(
    item_id=NIGHT["item_id"].mask(RNG.random(800) < 0.6, RNG.choice([f"SKU{n}" for n in range(50, 60)], 800))
)
NEWCOMERS = NIGHT[:700].assign(user_id=[f"new{n}" for n in range(700)])
BURST = pd.concat(
    [
        NIGHT,
        NEWCOMERS,
        NEWCOMERS.assign(item_id=NIGHT["item_id"][100:].array, timestamp=NIGHT["timestamp"][100:].array),
    ]
)
HONEST = {"a usual day": NIGHT, "a sale": SALE, "a burst": BURST, "a quiet night": NIGHT[:6]}
BROKEN = {
    "familiar_users": NIGHT.assign(user_id="web-" + NIGHT["user_id"]),
    "familiar_items": NIGHT.assign(item_id="web-" + NIGHT["item_id"]),
    "own_events": NIGHT.assign(item_id=RNG.permutation(NIGHT["item_id"])),
}


def fit(name, table):
    kind = MODELS[name]
    settings = kind(factors=8) if "factors" in kind.model_fields else kind()
    training = {"epochs": 4, "learning_rate": 0.01} if "epochs" in settings.training_settings else {}
    model = Recommender(settings, allow_repeats=name == "buy-again", **training)
    return model.fit(load(table, items=catalogue()))


@pytest.fixture(scope="module", params=[name for name in MODELS if name != "looked-at"])
def model(request):
    return fit(request.param, SHOP)


@pytest.fixture
def run(model):
    """The model's run, which has yet to publish."""
    copy.copy(model).save("run")
    return Run("run")


def refusal(change, argument):
    """The name of the check that refuses it."""
    with pytest.raises(RefusedError) as caught:
        change(argument)
    return caught.value.checks[-1].name


@pytest.mark.parametrize("day", ["a usual day", "a sale"])
def test_an_honest_day_passes_every_check(run, day):
    checks = run.update(HONEST[day]).checks
    assert {check.name for check in checks} == {*BROKEN, "no_worse", "keeps_what_it_knew"}


def test_a_broken_extract_is_refused(run):
    assert [refusal(run.update, extract) for extract in BROKEN.values()] == list(BROKEN)


def test_a_broken_candidate_is_refused(model, run, monkeypatch):
    def learned(_, log):
        """The model itself, with the worst items first."""
        broken, own = copy.copy(model), model.scorer.resize(log, model.session())
        broken.scorer = backwards = copy.copy(own)
        backwards.scores = lambda query: -own.scores(query)
        backwards.scores_of = lambda query, items: -own.scores_of(query, items)
        return broken

    monkeypatch.setattr(Update, "learned", learned)
    assert refusal(run.update, NIGHT) == "no_worse"
    assert refusal(run.update, NIGHT[:6]) == "keeps_what_it_knew"


def test_an_unfit_model_does_not_replace_a_live_one(model):
    def over(live, **changes):
        Recommender(ncf_tf.Popularity()).fit(load(live)).export("served", force=True)
        candidate = copy.copy(model)
        vars(candidate).update(changes)
        return refusal(candidate.export, "served")

    def tripled(column):
        return pd.concat([SHOP, *(SHOP.assign(**{column: SHOP[column] + mark}) for mark in "ab")])

    assert over(SHOP.assign(user_id="reader" + SHOP["user_id"])) == "same_data"
    assert over(SHOP, scores=lambda users: 0 * model.scores(users)) == "varied_scores"
    assert (
        over(SHOP, facts=replace(model.facts, lead_over_popularity=[-0.2, -0.3, -0.1])) == "beats_popularity"
    )
    assert [over(tripled("user_id")), over(tripled("item_id"))] == ["enough_users", "enough_items"]


@pytest.mark.parametrize("day", HONEST)
def test_an_honest_day_is_published_and_so_is_the_overlapping_next(day):
    assert train(data=saved(SHOP, "shop.csv")) == 0
    following = events(13, 1, each_day=400)
    assert Run("run").update(HONEST[day]).versions
    for column in ("user_id", "item_id"):
        with pytest.raises(RefusedError, match="unknown"):
            Run("run").update(following.assign(**{column: "web-" + following[column]}))
    assert Run("run").update(pd.concat([HONEST[day], following])).versions


def test_another_shops_extract_is_refused_even_under_the_same_ids(capsys):
    assert train(data=saved(SHOP, "shop.csv")) == 0
    books = events(seed=1).assign(
        user_id=lambda t: "reader" + t["user_id"], item_id=lambda t: "b" + t["item_id"]
    )
    same_ids = NIGHT.assign(user_id="C" + (NIGHT["user_id"].str[1:].astype(int) * 7 // 5 % 200).astype(str))
    for table in (
        books,
        same_ids,
        pd.concat([NIGHT, books]),
        NIGHT.assign(user_id="C5"),
        NIGHT.assign(item_id="SKU5"),
    ):
        assert command("update", "run", "--data", saved(table, "other.csv")) == 3


def test_metrics_hold_each_checks_figures_even_when_it_is_forced():
    assert train(data=saved(SHOP, "shop.csv")) == 0
    assert command("update", "run", "--data", saved(BROKEN["own_events"], "night.csv"), "--force") == 0
    (update,) = json.loads(Path("run/metrics.json").read_text())["updates"]
    found = update["gate"]["checks"]
    assert not update["gate"]["passed"] and found["own_events"]["mean"] == pytest.approx(0.5, abs=0.05)
    assert not any(isinstance(value, str) for check in found.values() for value in check.values())
    assert found["keeps_what_it_knew"]["live"] > 0.7


@pytest.mark.slow
def test_the_last_thirty_days_of_online_retail(real_data):
    from benchmarks.nights import replay

    nights = replay(real_data / "logs/online_retail.csv.xz", "item-knn", 30)
    assert len(nights) == 26 and nights["true"].all() and nights["shuffled"].mean() < 0.1
    assert not nights[["users respelled", "items respelled"]].any(axis=None)

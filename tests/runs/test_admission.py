"""Which models may become a folder's live version, and which versions --keep may remove."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs
from runs.shop import MARKER, SKETCH, marker, versions

import ncf_tf
from ncf_tf import RefusedError, load
from ncf_tf.data import sketch
from ncf_tf.data.sketch import Sketch
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.popularity import lead_over_popularity

pytestmark = pytest.mark.usefixtures("stub_exports")

BASE = Path("served")
SHOP = clubs(users=200, items=160, events=12).sort_values("timestamp", ignore_index=True)
BOOKS = SHOP.assign(user_id="reader" + SHOP["user_id"], item_id="book" + SHOP["item_id"])
SAME_IDS = clubs(users=200, items=160, events=12, seed=1)
WINS, LOSES, MAY_LOSE = [0.2, 0.1, 0.3], [-0.2, -0.3, -0.1], [-0.01, -0.05, 0.03]


def export(events, keep=None, force=False, spread=1.0, **facts):
    model = ncf_tf.Recommender(ncf_tf.Popularity()).fit_split(ValidationSplit(load(events)), 0)
    row = 1 + spread * np.arange(len(model.interactions.item_ids), dtype=np.float32)
    model.facts, model.scores = replace(model.facts, **facts), lambda users: np.tile(row, (len(users), 1))
    return model.export(BASE, keep, force).name


def served():
    return [path.name for path in versions(BASE)]


def untimed(events):
    return events.drop(columns="timestamp")


PAIRS = {
    "the same": (SHOP, SHOP, True),
    "a longer log": (SHOP[:1000], SHOP, True),
    "a window that has moved on": (SHOP[:1400], SHOP[1000:], True),
    "the next stretch": (SHOP[:1200], SHOP[1200:], True),
    "a log that was cut short": (SHOP, SHOP[:60], True),
    "in another time zone": (SHOP, SHOP.assign(timestamp=SHOP["timestamp"] + 3600), True),
    "read without its times": (SHOP[:2000], untimed(SHOP[400:]), True),
    "other ids": (SHOP, BOOKS, False),
    "other ids, just after": (SHOP[:1200], BOOKS[1200:], False),
    "other events under the same ids": (SHOP, SAME_IDS, False),
    "the same ids, without times": (untimed(SHOP), untimed(SAME_IDS), False),
    "the same ids, long after": (SHOP, SAME_IDS.assign(timestamp=SAME_IDS["timestamp"] + 5e6), False),
}


@pytest.mark.parametrize("sampled", [10_000, 400])
@pytest.mark.parametrize("case", PAIRS)
def test_logs_are_told_apart_by_their_events(case, sampled, monkeypatch):
    monkeypatch.setattr(sketch, "SAMPLED_EVENTS", sampled)
    monkeypatch.setattr(sketch, "_BLOCK", 500)
    *logs, same = PAIRS[case]
    a, b = (load(events).sketch for events in logs)
    assert a.same_source(b) == b.same_source(a) == same


def test_the_stored_hashes_never_change():
    found = Sketch.of(["ann", "é"], ["a"], np.array([0, 1]), np.array([0, 0]), None)
    assert found.digest() == "2489401baacc5c38"


def test_other_data_is_refused_and_its_versions_are_never_removed():
    assert [export(SHOP[:2000]), export(SHOP)] == ["1", "2"]
    with pytest.raises(RefusedError, match="serves other data"):
        export(BOOKS, keep=1)
    assert [export(BOOKS, keep=1, force=True), export(BOOKS, keep=1)] == ["3", "4"]
    assert served() == ["1", "2", "4"]


def test_keep_follows_a_window_that_has_left_its_first_events_behind():
    for start in range(0, 2000, 300):
        export(SHOP[start : start + 500])
    assert export(SHOP[1900:], keep=2) == "8" and served() == ["7", "8"]


@pytest.mark.parametrize(
    ("events", "model", "reason"),
    [
        (SHOP[:60], {}, "of the live version's 200 users"),
        (SHOP.query("'i2' < item_id < 'i7'"), {}, "160 items"),
        (SHOP, {"spread": 0}, "every item the same score"),
        (SHOP, {"lead_over_popularity": LOSES}, "worse than popularity"),
        (SHOP, {"lead_over_popularity": MAY_LOSE}, "worse than popularity"),
    ],
)
def test_an_unfit_model_is_written_only_first_or_by_force(events, model, reason):
    assert export(events, run="first", **model) == "1"
    assert export(SHOP, run="good", lead_over_popularity=WINS) == "2"
    with pytest.raises(RefusedError, match=reason):
        export(events, keep=1, run="unfit", **model)
    assert sorted(path.name for path in BASE.iterdir() if path.name != ".lock") == ["1", "2"]
    assert export(events, force=True, run="unfit", **model) == "3"


def test_a_loss_that_may_be_chance_is_no_objection_unless_the_live_model_wins():
    export(SHOP, run="a", lead_over_popularity=MAY_LOSE)
    assert export(SHOP, run="b", lead_over_popularity=MAY_LOSE) == "2"


def test_an_earlier_run_may_come_back_after_its_version_is_gone():
    export(SHOP[:90], run="early")
    export(SHOP, keep=1, run="later")
    assert export(SHOP[:90], run="early") == "3"


def test_the_lead_over_popularity_is_measured_on_held_out_events():
    events = pd.concat([SHOP, SHOP.groupby("user_id").tail(1).assign(item_id="hit", timestamp=range(200))])
    events.loc[(events["item_id"] == "hit") & (events["timestamp"] >= 100), "timestamp"] = 2e6
    train, test = ncf_tf.split(load(events), "time")
    popularity = train.histories.popularity.astype(np.float32)

    def lead(row):
        split = ValidationSplit.of(train, test, 0, False)
        return list(lead_over_popularity(split, lambda users: np.tile(row, (len(users), 1)), 10))

    assert lead(popularity) == [0, 0, 0] and lead(-popularity)[2] < 0


def test_the_rule_holds_in_python():
    model = ncf_tf.Recommender(ncf_tf.GMF(factors=4), epochs=1).fit(load(SHOP))
    export(BOOKS)
    with pytest.raises(RefusedError, match="other data"):
        model.export(BASE)
    found = marker(model.export(BASE, force=True))
    assert found["run"] == model.facts.run and len(found["lead_over_popularity"]) == 3


def test_damaged_rules_in_a_folder_are_not_passed_over():
    export(SHOP)
    (BASE / "1/assets.extra/ncf_tf_shop.json").write_text("{")
    with pytest.raises(RefusedError, match="damaged"):
        export(SHOP)
    assert export(SHOP, force=True) == "2"


def test_another_programs_model_is_not_replaced():
    (BASE / "1").mkdir(parents=True)
    (BASE / "1/saved_model.pb").touch()
    with pytest.raises(RefusedError, match="did not write"):
        export(SHOP)


def test_a_damaged_version_can_be_replaced_but_not_by_other_data():
    for _ in range(2):
        export(SHOP)
    (BASE / "2" / SKETCH).write_bytes(b"PK")
    with pytest.raises(RefusedError, match="other data"):
        export(BOOKS)
    assert export(SHOP) == "3"


def write_as_the_first_release_did(events, version):
    log, state = load(events), tf.Module()
    state.user_rows, state.item_rows = (
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ids.tolist(), tf.range(len(ids))), -1)
        for ids in (log.user_ids, log.item_ids)
    )
    state.item_ids, state.histories = tf.Variable([*log.item_ids, ""]), tf.Module()
    state.histories._starts = tf.Variable(np.concatenate([[0], log.histories.indptr]), dtype=tf.int32)
    state.histories._items = tf.Variable(log.histories.items)
    tf.saved_model.save(state, str(version))
    (version / MARKER).parent.mkdir()
    (version / MARKER).write_text('{"format": 1, "model": "gmf"}')


def test_folders_of_the_first_release_are_protected():
    write_as_the_first_release_did(BOOKS, BASE / "1")
    write_as_the_first_release_did(SHOP[:2000], BASE / "2")
    for events, reason in ((BOOKS, "other data"), (SAME_IDS, "other data"), (SHOP[:60], "knows only")):
        with pytest.raises(RefusedError, match=reason):
            export(events)
    assert export(SHOP, keep=1) == "3" and served() == ["1", "3"]

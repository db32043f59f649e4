"""Runs and exports in every released format must still open, and give the answers that they gave then."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs, command

import ncf_tf
from ncf_tf import Recommender
from ncf_tf.runs.exports import EXPORT_FORMAT
from ncf_tf.runs.folder import FORMAT

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

FIXTURES = Path(__file__).with_name("fixtures")
RUNS = sorted(FIXTURES.glob("format-*/*/run.json"))


def test_there_is_a_run_in_the_current_format():
    assert f"format-{FORMAT}" in {path.parents[1].name for path in RUNS}


@pytest.mark.parametrize("folder", [path.parent for path in RUNS], ids=lambda f: f"{f.parent.name}/{f.name}")
def test_a_saved_run_gives_its_old_answers(folder):
    model = Recommender.load(folder)
    expected = pd.read_csv(folder / "expected.csv", keep_default_na=False)
    found = pd.concat([model.recommend(["u1", "stranger"], k=3), model.recommend(history=["i2"], k=3)])
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected, check_dtype=False, atol=1e-5)
    assert model.interactions.titles["i2"] and (model.records or model.scorer.chosen)


@pytest.mark.parametrize(
    ("number", "run"), [(1, "format-1/gmf"), (2, "format-2/item-knn"), (EXPORT_FORMAT, "format-3/item-knn")]
)
def test_a_saved_export_serves_and_its_folder_takes_only_its_own_run(number, run):
    shutil.unpack_archive(FIXTURES / f"export-format-{number}.zip", "served")
    with pytest.raises(ncf_tf.RefusedError, match="other data"):
        Recommender(ncf_tf.GMF()).build(ncf_tf.load(clubs())).export("served")
    Recommender.load(shutil.copytree(FIXTURES / run, "run")).export("served")
    expected = pd.read_csv(FIXTURES / run / "expected.csv")["item_id"][:3].tolist()
    none = tf.constant([[""]])
    for version in ("served/1", "served/2"):
        export = tf.saved_model.load(version)
        reply = export.signatures["recommend"](
            user_id=tf.constant(["u1"]), k=tf.constant([3]), history=none, allow=none, deny=none
        )
        assert [item.decode() for item in reply["item_ids"].numpy()[0]] == expected


@pytest.mark.parametrize("name", ["gmf", "neumf", "dmf", "history"])
def test_a_keras_file_of_format_2_gives_its_old_outputs(name):
    shutil.unpack_archive(FIXTURES / "keras-format-2.zip")
    network, log = keras.models.load_model(f"{name}.keras"), ncf_tf.load(clubs(40, 24, 4, seed=3))
    tf.random.set_seed(None)  # A global seed, which the examples set, would draw another batch.
    inputs, _ = next(iter(ncf_tf.negative_samples(log, batch_size=20, network=network)))
    np.testing.assert_allclose(network(inputs), np.load(f"{name}.npy"), atol=1e-6)


@pytest.fixture
def old_shop(stub_exports):
    """A run with a catalogue, rules, an update and the erased user u7, beside its export folder."""
    shutil.unpack_archive(FIXTURES / "shop-format-2.zip")
    events = clubs(users=60).assign(timestamp=lambda table: table["timestamp"] + 1_700_000_000)
    events.to_csv("log.csv", index=False)
    return Recommender.load("run")


def barred(model):
    return set(model.interactions.all_item_ids[~model.rules.eligible(model.interactions)])


@pytest.mark.parametrize(
    "words",
    ["update run --data log.csv", "rollback run", "train --data log.csv --model ease --out run --overwrite"],
)
def test_a_shop_of_format_2_goes_on_with_its_rules_and_erasures(old_shop, words):
    expected = pd.read_csv("expected.csv")["item_id"][:3].tolist()
    assert old_shop.recommend("u1", k=3)["item_id"].tolist() == expected and len(barred(old_shop)) == 11
    assert command(*words.split()) == 0 and Path("served/4").exists()
    assert (
        command("train", "--data", "log.csv", "--model", "ease", "--out", "new", "--export-dir", "served")
        == 0
    )
    for model in map(Recommender.load, ("run", "new")):
        assert barred(model) == barred(old_shop) and model.rules == old_shop.rules
        assert "u7" not in model.interactions.user_ids and model.summary()["verdict"]


def test_a_folder_of_format_2_keeps_its_items_out_of_another_runs_lists(old_shop):
    assert (
        command("train", "--data", "log.csv", "--model", "ease", "--out", "new", "--export-dir", "served")
        == 0
    )
    assert set(Recommender.load("new").rules.exclude) == barred(old_shop)


def test_a_user_is_erased_from_a_shop_of_format_2(old_shop):
    assert command("forget", "run", "--user", "u8") == 0 and not Path("served/3").exists()
    assert command("rollback", "run") == 0 and "u8" not in Recommender.load("run").interactions.user_ids
    assert "Verdict" in Path("run/report.html").read_text()


def test_what_a_saved_none_stands_for_changes_only_with_the_format():
    assert [half.factors for half in ncf_tf.NeuMF(factors=None, gmf_factors=None).halves] == [64, 16]

"""Runs and exports in every released format must still open, and give the answers that they gave then."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs

import ncf_tf
from ncf_tf import Recommender
from ncf_tf.runs.folder import FORMAT
from ncf_tf.serving.publish import EXPORT_FORMAT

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
    assert model.interactions.titles["i2"] and (model.records or model.fitted.chosen)


@pytest.mark.parametrize(("number", "run"), [(1, "format-1/gmf"), (EXPORT_FORMAT, "format-2/item-knn")])
def test_a_saved_export_serves_and_its_folder_takes_only_its_own_run(number, run):
    shutil.unpack_archive(FIXTURES / f"export-format-{number}.zip", "served")
    with pytest.raises(ncf_tf.RefusedError, match="other data"):
        Recommender(ncf_tf.GMF()).build(ncf_tf.load(clubs())).export("served")
    Recommender.load(FIXTURES / run).export("served")
    expected = pd.read_csv(FIXTURES / run / "expected.csv")["item_id"][:3].tolist()
    none = tf.constant([[""]])
    for version in ("served/1", "served/2"):
        export = tf.saved_model.load(version)
        reply = export.signatures["recommend"](
            user_id=tf.constant(["u1"]), k=tf.constant([3]), history=none, allow=none, deny=none
        )
        assert [item.decode() for item in reply["item_ids"].numpy()[0]] == expected

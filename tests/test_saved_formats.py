"""Runs saved in every released format must still open, and give the answers that they gave then."""

from pathlib import Path

import pandas as pd
import pytest

from ncf_tf import Recommender
from ncf_tf.runs.folder import FORMAT

RUNS = sorted(Path(__file__).parent.glob("fixtures/format-*/*/run.json"))


def test_there_is_a_run_in_the_current_format():
    assert f"format-{FORMAT}" in {path.parents[1].name for path in RUNS}


@pytest.mark.parametrize("folder", [path.parent for path in RUNS], ids=lambda f: f"{f.parent.name}/{f.name}")
def test_a_saved_run_gives_its_old_answers(folder):
    model = Recommender.load(folder)
    expected = pd.read_csv(folder / "expected.csv", keep_default_na=False)
    found = pd.concat([model.recommend(["u1", "stranger"], k=3), model.recommend(history=["i2"], k=3)])
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected, check_dtype=False, atol=1e-5)
    assert model.interactions.titles["i2"] and model.records

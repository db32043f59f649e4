"""The commands and code of the pages on data, runs and serving, as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
from helpers import club_catalogue, clubs, command

import ncf_tf

pytestmark = pytest.mark.usefixtures("unoptimised_graphs", "stub_exports")

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_commands(page, *brief):
    """`brief` makes training quick."""
    for line in re.findall("^ncf-tf .*", "".join(blocks(page, "sh")), re.MULTILINE):
        _, name, *options = shlex.split(line)
        more = [*brief, "--baselines", "popularity"] if name == "train" else []
        assert command(name, *options, *more) == 0, line


def test_a_shop_is_trained_updated_rolled_back_and_erased_from():
    events = clubs().replace({"user_id": {"u1": "C17"}}).sort_values("timestamp")
    events[:-40].to_csv("orders.csv", index=False)
    events[-60:].to_csv("yesterday.csv", index=False)
    club_catalogue()[:42].to_csv("products.csv", index=False)
    club_catalogue()[42:].to_csv("launched_today.csv", index=False)
    customers = pd.DataFrame({"user_id": [f"u{n}" for n in range(2, 130)], "town": list("abcd") * 32})
    customers.to_csv("customers.csv", index=False)
    run_commands("data.md", "--members", "ease,content")
    run_commands("runs.md")
    log = ncf_tf.Recommender.load("runs/shop").interactions
    assert "C17" not in log.all_user_ids and "u129" in log.all_user_ids and "i43" in log.all_item_ids


def test_the_sample_tables_are_read():
    for name, text in zip(["orders.csv", "products.csv"], blocks("data.md", "csv"), strict=True):
        Path(name).write_text(text, encoding="utf-8")
    assert list(ncf_tf.load("orders.csv", items="products.csv").all_item_ids) == ["A-100", "B-205"]


def test_training_publishes_where_compose_looks_and_files_are_written():
    run_commands("serving.md", "--epochs", "1")
    assert Path("saved_models/neumf/1").is_dir()
    columns = {"user_id", "item_id", "rank", "score", "source", "model_version"}
    assert set(pd.read_parquet("lists.parquet")) == columns
    assert len(pd.read_parquet("items.parquet")) == 400


@pytest.mark.parametrize("page", ["data.md", "runs.md"])
def test_the_python_runs(page):
    (code,) = blocks(page, "python")
    Path("example.py").write_text(code, encoding="utf-8")
    runpy.run_path("example.py")

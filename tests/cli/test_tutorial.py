"""The tutorial's commands and code, on a generated log with the columns that it shows."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs, command

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def orders(in_a_scratch_folder):
    events = clubs().sort_values("timestamp")
    columns = [
        events["user_id"].str.replace("u", "C"),
        events["item_id"].replace({"i1": "A-100", "i5": "B-205"}),
        pd.to_datetime(events["timestamp"], unit="s", origin="2024-03-03").dt.strftime("%Y-%m-%d %H:%M"),
    ]
    (sample,) = blocks("csv")
    table = pd.concat(columns, axis=1).set_axis(sample.splitlines()[0].split(","), axis=1)
    Path("orders.csv").write_text(sample + table[:860].to_csv(index=False, header=False))
    table[860:].to_csv("yesterday.csv", index=False)


def test_the_commands_lead_from_a_csv_to_an_updated_export():
    for line in "".join(blocks("sh")).splitlines():
        program, name, *options = shlex.split(line)
        brief = ["--epochs", 2] if name == "compare" else []
        assert (program, command(name, *options, *brief)) == ("ncf-tf", 0), line
    assert len(pd.read_csv("recommendations.csv")) == 120 * 10
    exported = tf.saved_model.load("saved_models/shop/2")
    assert exported.signatures["serving_default"](user_id=tf.constant(["C17"]))["source"] == "model"


def test_the_python_example_runs(capsys):
    Path("example.py").write_text(*blocks("python"))
    runpy.run_path("example.py")
    assert "ndcg@10" in capsys.readouterr().out
    assert Path("saved_models/from-python/1/saved_model.pb").exists()

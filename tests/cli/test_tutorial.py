"""The quick start's commands and code, on a generated log with the columns that it shows."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs, command

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

PAGE = (Path(__file__).parents[2] / "docs/index.md").read_text(encoding="utf-8")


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


def run(lines):
    for line in lines.splitlines():
        program, *arguments = shlex.split(line)
        assert (program, command(*arguments)) == ("ncf-tf", 0), line


def test_the_first_commands_run_on_a_stand_in_for_movielens():
    events = clubs(users=200)
    users, items = (events[name].str[1:] for name in ("user_id", "item_id"))
    ratings = pd.DataFrame({"user": users, "item": items, "rating": 4, "time": events["timestamp"]})
    ratings.to_csv("u.data", sep="\t", header=False, index=False)
    run(blocks("sh")[0].replace("movielens/100k", "u.data --epochs 2"))
    assert Path("runs/films/report.html").exists()


def test_the_commands_lead_from_a_csv_to_an_updated_export():
    run("".join(blocks("sh")[1:]))
    assert len(pd.read_csv("recommendations.csv")) == 120 * 10
    exported = tf.saved_model.load("saved_models/shop/2")
    assert exported.signatures["serving_default"](user_id=tf.constant(["C17"]))["source"] == "model"


def test_the_python_example_runs(capsys):
    Path("example.py").write_text(*blocks("python"))
    runpy.run_path("example.py")
    assert "ndcg@10" in capsys.readouterr().out
    assert Path("saved_models/from-python/1/saved_model.pb").exists()

"""The shop's commands in docs/blend.md, on a generated log with the grocer's columns."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from helpers import club_catalogue, clubs, command

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

PAGE = (Path(__file__).parents[2] / "docs/blend.md").read_text(encoding="utf-8")


def test_the_commands_run_and_obey_the_rules(stub_exports):
    names = {"user_id": {"u1": "1023"}, "item_id": {"i1": "1082185"}}
    events = clubs().replace(names)
    events.assign(timestamp=events["timestamp"] // 100_000).to_csv("grocery.csv.gz", index=False)
    items = (
        club_catalogue()
        .replace(names)
        .set_axis(["item_id", "name", "department", "product_type", "product_category"], axis=1)
    )
    items = items.replace({"aisle 1": "PRODUCE", "aisle 2": "FUEL"})
    items.to_csv("grocery.items.csv.gz", index=False)
    Path("never.txt").write_text(*re.findall("```text\n(.*?)```", PAGE, re.DOTALL))
    for line in re.findall("^ncf-tf .*", PAGE, re.MULTILINE):
        _, name, *options = shlex.split(line)
        brief = ["--members", "ease,content", "--baselines", "popularity"] if name == "train" else []
        assert command(name, *options, *brief) == 0, line
    sent = pd.concat(map(pd.read_csv, ["week1.csv", "week2.csv"]), keys=[1, 2], names=["week"]).reset_index()
    sent = sent.merge(items, on="item_id")
    assert len(sent) == 2 * 5 * 120 and "FUEL" not in set(sent["department"])
    assert not sent.duplicated(["user_id", "item_id"]).any()
    assert not sent.duplicated(["week", "user_id", "product_type"]).any()

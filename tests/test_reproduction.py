"""The script behind docs/reproduction.md, on a tiny stand-in for its data."""

import json
from pathlib import Path

import numpy as np
from helpers import clubs
from reproduction import cells
from reproduction.page import write_page
from reproduction.running import run_all


def test_a_rate_is_chosen_on_validation_and_its_figures_reach_the_page(unoptimised_graphs, monkeypatch):
    clubs(items=160, events=20).to_csv("log.csv", index=False)
    monkeypatch.setitem(cells.SOURCES, "ml-1m", "log.csv")
    cell = cells.recipe("gmf", 8)
    run_all([cell], Path().resolve(), Path("out"))
    result = json.loads(Path("out", f"{cell.key}.json").read_bytes())
    tried = dict(map(tuple, result["validation"]))
    assert tuple(tried) == cells.RATES and tried[result["rate"]] == max(tried.values()) > min(tried.values())
    page = write_page(Path("out"), Path("out")).read_text(encoding="utf-8")
    figures = "/".join(f"{np.mean(result[name]):.3f}".removeprefix("0") for name in ("hr", "ndcg"))
    assert f"| The recipe | {figures} ({result['rate']:g}) | not run |" in page

"""The programs in examples/ run as their docstrings say."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import clubs

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_paper_in_plain_keras_learns(monkeypatch, capsys):
    clubs(users=400, items=160, events=20).to_csv("log.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["example", "log.csv"])
    runpy.run_path(str(EXAMPLES / "paper_step_by_step.py"), run_name="__main__")
    hits = dict(re.findall(r"(\w+) +HR@10 (\S+)", capsys.readouterr().out))
    # A guess would hit 10% of the time.
    assert list(hits) == ["GMF", "MLP", "NeuMF"] and min(map(float, hits.values())) > 0.4


@pytest.mark.slow
def test_a_model_of_your_own_is_trained_saved_and_exported():
    runpy.run_path(str(EXAMPLES / "own_model.py"), run_name="__main__")
    assert Path("saved_models/attention/1/saved_model.pb").exists()


def test_dmf_in_plain_keras_learns(monkeypatch, capsys):
    clubs(users=400, items=160, events=20).to_csv("log.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["example", "log.csv"])
    runpy.run_path(str(EXAMPLES / "dmf_step_by_step.py"), run_name="__main__")
    assert float(re.search(r"DMF HR@10 (\S+)", capsys.readouterr().out)[1]) > 0.3


def test_the_notebook_goes_from_the_jaccard_example_to_a_served_neumf(tmp_path):
    cells = json.loads((EXAMPLES / "from_dot_product_to_neumf.ipynb").read_bytes())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    (tmp_path / "notebook.py").write_text("\n".join(code), "utf-8")
    names = runpy.run_path(str(tmp_path / "notebook.py"), run_name="__main__")
    assert names["jaccard"].u4.tolist() == [0.6, 0.2, 0.4, 1]  # As in the paper
    served = [item.decode() for item in names["answer"]["item_ids"].numpy()[0]]
    assert served == names["neumf"].recommend(names["user"])["item_id"].tolist()


def run_page(name, tmp_path):
    page = (EXAMPLES.parent / "docs" / name).read_text(encoding="utf-8")
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), "utf-8")
    return runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")


@pytest.mark.slow
def test_the_page_on_evaluation_runs(tmp_path):
    assert {"narrow", "wide", "popularity"} <= set(run_page("evaluation.md", tmp_path)["found"].table().index)


def test_the_page_on_plain_keras_runs(tmp_path):
    names = run_page("keras.md", tmp_path)
    assert [record["stage"] for record in names["neumf"].records][-1] == "neumf"

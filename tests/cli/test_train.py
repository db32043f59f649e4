import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command, same_weights

import ncf_tf
from ncf_tf.evaluation.assessment import Assessment

SCRIPT = Path(__file__).parents[2] / "scripts/train.py"
QUICK = ["--factors", "8", "--epochs", "2", "--baselines", "popularity"]


def metrics(run="run"):
    return json.loads(Path(run, "metrics.json").read_text())


@pytest.mark.slow
def test_two_processes_with_one_seed_agree_and_print_no_start_up_noise():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    for run in ("a", "b"):
        arguments = [sys.executable, SCRIPT, *QUICK, "--no-pretrain", "--seed", "7", "--out", run]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)
    assert same_weights(ncf_tf.Recommender.load("a"), ncf_tf.Recommender.load("b"))
    assert done.stderr.startswith("demo (synthetic)") and "WARNING" not in done.stderr
    assert all(
        text in done.stdout for text in ("synthetic", "Full ranking", "popularity", "saved_models/neumf/2")
    )

    found = metrics("a")
    assert [epoch["stage"] for epoch in found["epochs"]] == ["neumf", "neumf", "with-validation", "all-rows"]
    assert (
        found["epochs"][-1]["examples"] > 5 * found["data"]["interactions"] > found["epochs"][0]["examples"]
    )
    assert set(found["test"]) == {"full"} and found["baselines"]["popularity"]["full"]["hr@10"] > 0
    assert not any(os.fsencode(Path.cwd()) in p.read_bytes() for p in Path("a").rglob("*") if p.is_file())

    labels = Path("a/tensorboard/item_labels.tsv").read_text().splitlines()
    assert sorted(labels) == sorted(ncf_tf.load("demo").titles.values())


def test_help_does_not_import_tensorflow():
    arguments = [sys.executable, "-X", "importtime", SCRIPT, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--data" in done.stdout and "tensorflow" not in done.stderr and "pandas" not in done.stderr


def test_changing_test_rows_changes_no_weight_of_the_evaluated_model(monkeypatch):
    evaluated, test = [], Assessment.of
    monkeypatch.setattr(
        Assessment,
        "of",
        lambda self, models, *more: (
            evaluated.append(models["dmf"].__self__.scorer) or test(self, models, *more)
        ),
    )
    events = clubs().sort_values("timestamp", ignore_index=True)
    other = events.copy()
    other.loc[900:, ["item_id", "rating"]] = "late", 9
    other.loc[950:, "user_id"] = "latecomer"
    for name, table in (("a", events), ("b", other)):
        table.to_csv(f"{name}.csv", index=False)
        assert command("train", "--data", f"{name}.csv", "--model", "dmf", *QUICK, "--out", name) == 0
    first, second = evaluated
    assert "late" not in second.log.item_ids
    for name, value in first.net.values().items():
        np.testing.assert_array_equal(value, second.net.values()[name])
    saved = ncf_tf.Recommender.load("b")
    assert saved.score("latecomer", "late")["known"].all()
    assert "late" not in set(saved.recommend("latecomer", k=99)["item_id"])


def test_a_given_test_set_is_never_learned_from():
    events = clubs()
    events[events.index % 8 > 0].to_csv("train.csv", index=False)
    events[::8].to_csv("test.csv", index=False)
    files = ["--data", "train.csv", "--test-data", "test.csv", "--split", "leave-one-out"]
    assert command("train", *files, "--model", "gmf", *QUICK, "--out", "run") == 0
    assert len(ncf_tf.Recommender.load("run").interactions) == 840
    assert set(metrics()["test"]) == {"full", "sampled"}


def test_with_no_personal_signal_the_verdict_is_not_better(capsys):
    rng = np.random.default_rng(0)
    events = {"user": rng.integers(400, size=6000), "item": rng.zipf(1.3, 6000) % 150}
    pd.DataFrame(events).to_csv("noise.csv", index=False)
    assert command("train", "--data", "noise.csv", "--model", "gmf", "--epochs", 8, "--out", "run") == 0
    assert metrics()["verdict"]["outcome"] in ("no different", "worse")
    assert "better" not in capsys.readouterr().out


def test_compare_keeps_the_best_on_validation_and_tunes_it(capsys):
    clubs().to_csv("log.csv", index=False)
    options = ["--data", "log.csv", "--models", "gmf,history", "--trials", 1, "--epochs", 1, "--out", "run"]
    assert command("compare", *options) == 0
    found = metrics()
    scores = {name: result["validation"]["ndcg@10"] for name, result in found["models"].items()}
    assert found["model"] == max(scores, key=scores.get) == "history"
    assert scores["history"] >= found["trials"][0]["validation"]
    assert [path.name for path in Path("saved_models").iterdir()] == ["history"]
    assert {"gmf", "history"} <= {path.name for path in Path("run/tensorboard").iterdir()}
    assert "because of" in Path("run/report.html").read_text()
    assert "Kept history" in capsys.readouterr().out


def test_a_setting_applies_to_the_models_that_have_it(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ncf_tf.Recommender, "fit_split", interrupt)
    options = ["--loss", "squared", "--learning-rate", 0.5, "--out", "run"]
    assert command("compare", "--models", "gmf", *options) == 2
    assert "loss cannot be" in capsys.readouterr().err
    assert command("compare", "--models", "gmf,dmf", *options) == 130
    job = json.loads(Path("run/unfinished/job.json").read_text())
    assert (job["gmf loss"], job["dmf loss"], job["gmf learning_rate"]) == ("binary", "squared", 0.5)


def test_a_time_budget_ends_a_stage_with_its_epoch():
    clubs().to_csv("log.csv", index=False)
    assert (
        command(
            "compare", "--data", "log.csv", "--models", "gmf", "--minutes", 0, *QUICK[-2:], "--out", "run"
        )
        == 0
    )
    assert [epoch["stage"] for epoch in metrics()["epochs"]].count("gmf") == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", [], "empty"),
        (b"user_id,item_id\n", [], "no rows"),
        (b"user_id,item_id\n1,2\n1,3\n", [], "user"),
        (b"user_id,item_id\n1,2\n2,3\n", ["--item-col", "sku"], "sku"),
        (bytes(range(256)) * 4, [], "log.csv"),
        (None, ["--model", "svd"], "no model 'svd'"),
        (None, ["--epochs", 0], "epochs cannot be 0"),
        (None, ["--set", "colour=red"], "no setting 'colour'"),
        (None, ["--model", "history", "--preset", "paper"], "not from a paper"),
        (None, ["--baselines", "oracle"], "oracle"),
        (None, ["--export-dir", "log.csv/x"], "Cannot export"),
        (None, ["--model", "gmf", "--learning-rate", 1e30], "lower --learning-rate"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(content, options, message, capsys):
    Path("log.csv").write_bytes(clubs().to_csv(index=False).encode() if content is None else content)
    assert command("train", "--data", "log.csv", "--out", "run", *options) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("Error:") == 1 and message in err.splitlines()[-1]
    assert [path.name for path in Path.cwd().iterdir()] == ["log.csv"]

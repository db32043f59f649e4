"""What a nightly script relies on: --json, --dry-run and the model's version."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from helpers import clubs, command

import ncf_tf

pytestmark = pytest.mark.usefixtures("unoptimised_graphs", "stub_exports")


@pytest.fixture
def ask(capsys):
    events = clubs().sort_values("timestamp")
    events[:860].to_csv("log.csv", index=False)
    events[860:].to_csv("later.csv", index=False)
    events[860:].assign(user_id="x" + events["user_id"]).to_csv("broken.csv", index=False)

    def ask(words, status=0):
        capsys.readouterr()
        assert command(*words.split(), "--json") == status
        return json.loads(capsys.readouterr().out)

    return ask


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_inspect_says_whether_a_log_is_ready(ask):
    found = ask("inspect log.csv")
    assert found["ready"] and found["data"]["rows_read"] == 860 and found["columns"]["time"] == "timestamp"
    assert found["command"] == "ncf-tf train --data log.csv"
    clubs()[:1].to_csv("one.csv", index=False)
    assert "two items" in ask("inspect one.csv")["problem"]


def test_a_night(ask):
    trained = ask("train --data log.csv --model ease --out run")
    assert trained["test"] == json.loads(Path("run/metrics.json").read_text())["test"]
    assert (trained["run"], trained["export"], trained["refused"]) == ("run", "saved_models/ease/1", None)
    expected = ncf_tf.evaluate(ncf_tf.Recommender.load("run"), ncf_tf.load("later.csv"))
    assert ask("evaluate run --data later.csv")["test"]["full"] == pytest.approx(expected["full"])

    before = files()
    dry = ask("update run --data later.csv --dry-run")
    refused = ask("update run --data broken.csv --dry-run", status=3)
    assert files() == before and dry["changed"] and dry["dry_run"] and not dry["published"]
    assert not refused["checks"]["familiar_users"]["passed"] and "unknown" in refused["refused"]

    started = datetime.now(UTC).replace(microsecond=0)
    done = ask("update run --data later.csv")
    assert done["checks"] == dry["checks"] and Path(*done["published"]).name == "2"
    assert not ask("update run --data later.csv")["changed"]
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert started <= datetime.fromisoformat(metrics["updates"][0]["time"]) <= datetime.now(UTC)

    assert command("recommend", "run", "--all", "--with-version", "--output", "lists.csv") == 0
    served = json.loads(Path(*done["published"], "assets.extra/ncf_tf.json").read_text())["revision"]
    assert set(pd.read_csv("lists.csv")["model_version"]) == {served} == {metrics["model_version"]}
    assert served != trained["model_version"]


def test_help_begins_with_what_most_people_need(capsys):
    assert command("train", "--help") == 0
    text = capsys.readouterr().out
    places = [
        text.index(f" {option} ") for option in ("--model", "--data", "--out", "--epochs", "--encoding")
    ]
    assert places == sorted(places)

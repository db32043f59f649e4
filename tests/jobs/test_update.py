import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command

from ncf_tf import Recommender, load
from ncf_tf.jobs import gate
from ncf_tf.runs.folder import usual_export

UPDATE = ["update", "run", "--data"]
NAMES = ["who", "what", "stars", "when"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    events = clubs(users=400, items=80, events=10).sort_values("timestamp").set_axis(NAMES, axis=1)
    events[:3200].to_csv(folder / "old.csv", index=False)
    newcomer = pd.DataFrame([("newcomer", "novelty", 5, 900_000)], columns=NAMES)
    pd.concat([events[3000:], newcomer]).to_csv(folder / "new.csv", index=False)
    options = "--model gmf --factors 8 --epochs 8 --learning-rate 0.02 --baselines popularity"
    columns = "--user-col who --item-col what --rating-col stars --time-col when"
    places = ["--data", folder / "old.csv", "--out", folder / "run", "--export-dir", folder / "served"]
    assert command("train", *options.split(), *columns.split(), *places) == 0
    return folder


@pytest.fixture
def contents(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return lambda: {
        p: p.read_bytes() for top in ("run", "served") for p in Path(top).rglob("[!.]*") if p.is_file()
    }


def test_an_update_adds_only_what_is_new_and_a_second_changes_nothing(contents, capsys):
    assert command(*UPDATE, "new.csv", "--keep", 1) == 0
    assert [path.name for path in Path("served").iterdir()] == ["2"]
    assert Recommender.load("run").score("newcomer", "novelty")["known"].all()
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["data"]["interactions"], metrics["updates"][0]["new_events"]) == (4001, 801)
    assert metrics["test"]["full"]["hr@10"] > 0.5
    before = contents()
    assert command(*UPDATE, "new.csv") == 0
    assert contents() == before
    assert "nothing changed" in capsys.readouterr().out


@pytest.mark.parametrize("rows", ["", "u1,i1,-1,999999\n"], ids=["no rows", "only a return"])
def test_a_quiet_day_is_no_failure(contents, rows, capsys):
    before = contents()
    Path("quiet.csv").write_text(f"{','.join(NAMES)}\n{rows}")
    assert command(*UPDATE, "quiet.csv") == 0
    assert "no new events" in capsys.readouterr().out
    assert contents() == before


def test_a_copy_of_a_run_forgets_the_originals_export_folder(contents):
    facts = Recommender.load("run").metadata
    assert usual_export(Path("run"), facts) == Path("served").resolve()
    for copy in ("trial", "elsewhere/run"):
        assert usual_export(Path(shutil.copytree("run", copy)), facts) is None


def test_events_of_one_date_are_held_out_by_whole_users():
    day = load(clubs(users=40).assign(timestamp=7))
    held = gate._newest(day, seed=0)
    assert (len(set(day.users[held])), len(set(day.users[~held]))) == (10, 30)


def test_a_worse_candidate_is_not_published(contents, capsys):
    before = contents()
    assert command(*UPDATE, "new.csv", "--learning-rate", 300) == 3
    assert "is worse than the live model" in capsys.readouterr().out
    assert contents() == before


@pytest.mark.parametrize("seed", range(3))
def test_items_shuffled_among_users_are_not_published(contents, seed, capsys):
    events = pd.read_csv("new.csv")
    events.assign(what=np.random.default_rng(seed).permutation(events["what"])).to_csv("bad.csv", index=False)
    before = contents()
    assert command(*UPDATE, "bad.csv") == 3
    assert "do not look like their users' own" in capsys.readouterr().out
    assert contents() == before

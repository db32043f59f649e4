import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command, same_weights
from runs.shop import sketch

from ncf_tf import GMF, Recommender, load
from ncf_tf.data.splitting import newest_rows

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

UPDATE = ["update", "run", "--data"]
NAMES = ["who", "what", "stars", "when"]
TRAIN = [
    *["train", "--model", "gmf", "--factors", "8", "--learning-rate", "0.02", "--baselines", "popularity"],
    *["--user-col", "who", "--item-col", "what", "--rating-col", "stars", "--time-col", "when"],
]


def names(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    events = clubs(users=400, items=80, events=10).sort_values("timestamp").set_axis(NAMES, axis=1)
    events[:3200].to_csv(folder / "old.csv", index=False)
    newcomer = pd.DataFrame([("newcomer", "novelty", 5, 900_000)], columns=NAMES)
    pd.concat([events[3000:], newcomer]).to_csv(folder / "new.csv", index=False)
    places = ["--data", folder / "old.csv", "--out", folder / "run", "--export-dir", folder / "served"]
    assert command(*TRAIN, "--epochs", 8, *places) == 0
    return folder


@pytest.fixture
def contents(trained, tmp_path, stub_exports):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return lambda: {
        p: p.read_bytes() for top in ("run", "served") for p in Path(top).rglob("[!.]*") if p.is_file()
    }


def test_an_update_adds_only_what_is_new_and_a_second_changes_nothing(contents, capsys):
    assert command(*UPDATE, "new.csv", "--keep", 1) == 0
    assert names("served") == ["2"]
    assert Recommender.load("run").score("newcomer", "novelty")["known"].all()
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["data"]["interactions"], metrics["updates"][0]["new_events"]) == (4001, 801)
    assert metrics["test"]["full"]["hr@10"] > 0.5
    before = contents()
    assert command(*UPDATE, "new.csv") == 0
    assert contents() == before
    assert "nothing changed" in capsys.readouterr().out


def test_a_quiet_day_is_no_failure(contents, capsys):
    before = contents()
    Path("quiet.csv").write_text(f"{','.join(NAMES)}\n")
    assert command(*UPDATE, "quiet.csv") == 0
    assert "no new events" in capsys.readouterr().out
    assert contents() == before


def test_a_copy_of_a_run_keeps_to_a_folder_of_its_own(contents, capsys):
    before = contents()
    for copy, own in (("trial", "saved_models/gmf"), ("elsewhere/run", "saved_models/gmf-2")):
        shutil.copytree("run", copy)
        assert (command("export", copy), command("export", copy)) == (0, 0)
        assert f"folder of its own: {own}\n" in capsys.readouterr().err
        assert names(own) == ["1", "2"]
    assert command("update", "trial", "--data", "new.csv") == 0
    assert names("saved_models/gmf") == ["1", "2", "3"] and contents() == before


def test_so_does_a_copy_of_a_run_that_was_saved_from_python(contents):
    model = Recommender(GMF(factors=2), epochs=1).fit(Recommender.load("run").interactions)
    model.save("saved")
    model.export("saved_models/gmf")
    assert (command("export", shutil.copytree("saved", "copy")), command("export", "saved")) == (0, 0)
    assert (names("saved_models/gmf"), names("saved_models/gmf-2")) == (["1", "2"], ["1"])


def test_a_renamed_run_keeps_its_folder(contents):
    assert command("export", shutil.copytree("run", "first")) == 0
    assert command("export", Path("first").rename("second")) == 0
    assert names("saved_models/gmf") == ["1", "2"]


def test_a_copy_whose_original_is_gone_is_the_run(contents):
    shutil.copytree("run", "moved")
    shutil.rmtree("run")
    assert command("export", "moved") == 0 and names("served") == ["1", "2"]


def test_a_named_folder_that_serves_other_data_is_refused_before_training(contents, capsys):
    before = contents()
    assert command("train", "--export-dir", "served", "--keep", 1) == 3
    printed = capsys.readouterr().err
    assert "serves other data (old.csv)" in printed and "epoch" not in printed
    assert contents() == before and not Path("runs").exists()


def test_respelled_ids_are_refused_and_if_forced_can_be_rolled_back(contents, capsys):
    events, before, live = pd.read_csv("new.csv"), contents(), Recommender.load("run")
    events.assign(what="sku-" + events["what"]).to_csv("respelled.csv", index=False)
    assert command(*UPDATE, "respelled.csv") == 3
    assert "items, 0 are known" in capsys.readouterr().err and contents() == before

    assert command(*UPDATE, "respelled.csv", "--force", "--export-dir", "elsewhere") == 0
    assert "sku-i1" in Recommender.load("run").interactions.item_ids
    assert command("rollback", "run") == 0
    assert same_weights(Recommender.load("run"), live) and len(list(Path("run").glob("state-*"))) == 1
    assert sketch("elsewhere/2") == sketch("served/1")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["data"]["interactions"], metrics["updates"]) == (3200, []) and metrics["test"]
    assert command("rollback", "run") == 2
    assert "no update to undo" in capsys.readouterr().err


def test_a_run_of_the_first_release_is_updated_and_rolled_back(stub_exports):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/gmf", "run")
    before, manifest = Recommender.load("run"), json.loads(Path("run/run.json").read_text())
    latest = before.interactions.to_frame().nlargest(1, "time")
    latest.assign(user_id="newcomer").to_csv("new.csv", index=False)
    assert (command(*UPDATE, "new.csv"), command("rollback", "run")) == (0, 0)
    assert json.loads(Path("run/run.json").read_text())["previous"] is None and manifest["format"] == 1
    assert same_weights(Recommender.load("run"), before) and names("saved_models/gmf") == ["1", "2"]


@pytest.mark.parametrize(("rate", "status", "outcome"), [(0.02, 0, "passed"), (3000, 3, "FAILED")])
def test_too_few_users_never_make_a_candidate_no_worse(contents, rate, status, outcome, capsys):
    events = pd.read_csv("new.csv")[200:]
    events[events["who"] == events["who"].iloc[0]].to_csv("few.csv", index=False)
    assert command(*UPDATE, "few.csv", "--learning-rate", rate) == status
    printed = capsys.readouterr().out
    assert f"{outcome}  keeps_what_it_knew" in printed and "no_worse" not in printed


def test_a_damaged_metrics_file_is_written_anew(contents):
    Path("run/metrics.json").write_text("{")
    assert command(*UPDATE, "new.csv") == 0
    assert json.loads(Path("run/metrics.json").read_text())["verdict"]


def test_events_of_one_date_are_held_out_by_whole_users():
    day = load(clubs(users=40).assign(timestamp=7))
    held = newest_rows(day, 0.25, seed=0)
    assert (len(set(day.users[held])), len(set(day.users[~held]))) == (10, 30)


def test_a_worse_candidate_is_not_published(contents, capsys):
    before = contents()
    assert command(*UPDATE, "new.csv", "--learning-rate", 300) == 3
    assert "is worse than the live model" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("seed", range(3))
def test_items_shuffled_among_users_are_not_published(contents, seed, capsys):
    events = pd.read_csv("new.csv")
    events.assign(what=np.random.default_rng(seed).permutation(events["what"])).to_csv("bad.csv", index=False)
    before = contents()
    assert command(*UPDATE, "bad.csv") == 3
    assert "do not look like their users' own" in capsys.readouterr().err
    assert contents() == before

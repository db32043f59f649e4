"""A crash or a full disk never costs the last good run or version."""

import errno
import json
import shutil
import signal
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs, command, same_weights
from killing import killed_at
from runs.shop import marker, versions

from ncf_tf import Recommender, RunError, files

SMALL = ["--factors", 4, "--layers", 1, "--epochs", 3, "--learning-rate", 0.02, "--baselines", "popularity"]
EPOCH = "ncf_tf.training.loop.Trainer._epoch"
SAVING = [
    ("ncf_tf.runs.folder.write_interactions", 1),
    ("tensorflow.io.TFRecordWriter", 1),
    ("ncf_tf.runs.folder.commit", 1),
    ("ncf_tf.runs.folder.sweep", 1),
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    events = clubs().sort_values("timestamp")
    events[:800].to_csv(folder / "old.csv", index=False)
    events[800:].to_csv(folder / "new.csv", index=False)
    places = ["--out", folder / "run", "--export-dir", folder / "served"]
    assert command("train", "--data", folder / "old.csv", *SMALL, *places) == 0
    return folder


@pytest.fixture
def live(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    return Recommender.load("run")


TRAIN = ["train", "--data", "old.csv", *SMALL, "--out", "run", "--export-dir", "served"]
UPDATE = ["update", "run", "--data", "new.csv", "--export-dir", "served"]


def assert_whole(model, checked):
    assert same_weights(Recommender.load("run"), model)
    for version in set(versions("served")) - checked:
        reply = tf.saved_model.load(str(version)).signatures["serving_default"](user_id=tf.constant(["u1"]))
        assert reply["source"] == "model" and (version / "assets.extra/tf_serving_warmup_requests").exists()
        checked.add(version)


def test_a_job_killed_again_and_again_resumes_to_the_unbroken_result(live, capfd):
    again, checked = [*TRAIN, "--overwrite", "--resume"], set()
    assert killed_at(EPOCH, 2, *again, signal_number=signal.SIGTERM) == 130
    assert "--resume --out run" in capfd.readouterr().err
    assert command(*TRAIN) == 2
    assert command(*again, "--negatives", 2) == 2
    assert command("train", "--data", "new.csv", *again[3:]) == 2
    refusals = capfd.readouterr().err
    assert all(text in refusals for text in ("an interrupted run", "other neumf negatives", "other data"))

    for target, call in [("numpy.savez", 4), (EPOCH, 4), *SAVING]:
        assert killed_at(target, call, *again) == -signal.SIGKILL, target
        assert_whole(live, checked)
    assert command(*again) == 0
    assert_whole(live, checked)
    pd.testing.assert_frame_equal(
        Recommender.load("run").recommend(["u1", "u2"]), live.recommend(["u1", "u2"])
    )
    assert len(json.loads(Path("run/metrics.json").read_text())["epochs"]) == len(live.records)
    left = {path.name.split("-")[0] for path in Path("run").iterdir()} - {".lock"}
    assert left == {"run.json", "export.json", "state", "metrics.json", "report.html", "tensorboard"}


def test_a_killed_update_or_rollback_changes_nothing_and_can_be_repeated(unbroken):
    for name in ("old.csv", "new.csv"):
        shutil.copy(unbroken / name, name)
    gmf = [word for word in TRAIN if word not in ("--layers", 1)]
    assert command(*gmf, "--model", "gmf") == 0  # NeuMF would compile three networks at every attempt.
    live = Recommender.load("run")
    shutil.copytree("run", "twin")
    assert command("update", "twin", "--data", "new.csv", "--export-dir", "twin-served") == 0
    checked = set()
    for target, call in [(EPOCH, 1), SAVING[1], SAVING[2]]:
        assert killed_at(target, call, *UPDATE) == -signal.SIGKILL, target
        assert_whole(live, checked)
    assert command(*UPDATE) == 0
    updated = Recommender.load("twin")
    assert_whole(updated, checked)

    assert killed_at("ncf_tf.runs.folder.commit", 1, "rollback", "run") == -signal.SIGKILL
    assert_whole(updated, checked)
    assert command("rollback", "run") == 0
    assert_whole(live, checked)


@pytest.mark.parametrize("job", ["update", "rollback"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_job_that_stops_at_any_write_is_finished_by_the_next(
    unbroken, job, killed, stub_exports, monkeypatch
):
    update = ["update", "run", "--data", unbroken / "new.csv"]
    options = ["--model", "popularity", "--baselines", "popularity", "--export-dir", "served"]
    Path("start").mkdir()
    monkeypatch.chdir("start")
    assert command("train", "--data", unbroken / "old.csv", "--out", "run", *options) == 0
    assert job == "update" or command(*update) == 0
    arguments, events = (update, 960) if job == "update" else (["rollback", "run"], 800)
    rename, budget = files.rename, [0]

    def failing(source, target):
        budget[0] -= 1
        # A killed job writes nothing more, not even to undo what it has done.
        if budget[0] == 0 or (killed and -1000 < budget[0] < 0):
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(files, "rename", failing)
    for stop in count(1):
        monkeypatch.chdir(shutil.copytree("../start", f"../{stop}"))
        before, budget[0] = versions("served"), stop
        if command(*arguments) == 0:
            break
        budget[0] = -1000
        if not killed and versions("served") == before:
            assert Path("run/run.json").read_bytes() == Path("../start/run/run.json").read_bytes()
        assert command(*arguments) == 0
        model = Recommender.load("run")
        assert (
            len(model.interactions) == json.loads(Path("run/metrics.json").read_text())["data"]["rows_read"]
        )
        assert len(model.interactions) == events
        assert marker(versions("served")[-1])["revision"] == model.facts.revision
        assert len(list(Path("run").glob("state-*"))) == (2 if job == "update" else 1)
    assert stop > 6


def test_every_write_of_a_save_and_an_export_may_fail(live, monkeypatch):
    sync, budget, checked = files._sync, [0], set()

    def failing(path):
        budget[0] -= 1
        if budget[0] == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(path)

    monkeypatch.setattr(files, "_sync", failing)
    for budget[0] in range(1, 16):
        with pytest.raises(RunError, match="No space left"):
            live.save("run", overwrite=True)
        assert_whole(live, checked)
    for budget[0] in (1, 7):
        with pytest.raises(RunError, match="No space left"):
            live.export("served")
        assert [path.name for path in Path("served").glob("[!.]*")] == ["1"]


def test_two_jobs_cannot_write_to_one_run(live, capsys):
    with files.locked(Path("run")):
        assert command(*UPDATE) == 2
        assert command(*TRAIN, "--overwrite") == 2
    assert capsys.readouterr().err.count("Another job is writing") == 2


@pytest.mark.parametrize("name", ["weights.npz", "model.json", "events.parquet", "run.json"])
def test_a_damaged_run_is_refused_by_name(live, name):
    (path,) = Path("run").rglob(name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(RunError, match=f"in run is damaged.*{name}"):
        Recommender.load("run")


def test_a_newer_format_is_refused(live):
    Path("run/run.json").write_text('{"format": 99}')
    with pytest.raises(RunError, match=r"format 99.*Upgrade"):
        Recommender.load("run")


def test_nothing_is_overwritten_unasked(live, capsys):
    Path("photos").mkdir()
    Path("photos/cat.jpg").touch()
    assert command(*TRAIN) == 2
    assert command("train", "--data", "old.csv", "--out", "photos", "--overwrite") == 2
    assert [path.name for path in Path("photos").iterdir()] == ["cat.jpg"]
    with pytest.raises(RunError, match="overwrite=True"):
        live.save("run")
    assert "holds a finished run" in capsys.readouterr().err

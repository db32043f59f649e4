"""A crash or a full disk never costs the last good run or version."""

import errno
import json
import shutil
import signal
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs, command, same_weights
from killing import killed_at

from ncf_tf import Recommender, RunError
from ncf_tf.common import files
from ncf_tf.jobs.workspace import Destination, workspace
from ncf_tf.runs import folder as run_folder
from ncf_tf.serving.versions import versions

SMALL = ["--factors", 4, "--layers", 1, "--epochs", 3, "--learning-rate", 0.02, "--baselines", "popularity"]
EPOCH = "ncf_tf.training.loop.Stage._epoch"
SAVING = [
    ("ncf_tf.runs.folder.write_interactions", 1),
    ("tensorflow.io.TFRecordWriter", 1),
    ("ncf_tf.serving.publish._claim", 1),
    ("ncf_tf.common.files.write_text", 1),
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
    for version in set(versions(Path("served"))) - checked:
        reply = tf.saved_model.load(str(version)).signatures["serving_default"](user_id=tf.constant(["u1"]))
        assert reply["source"] == "model" and (version / "assets.extra/tf_serving_warmup_requests").exists()
        checked.add(version)


def test_a_job_killed_again_and_again_resumes_to_the_unbroken_result(live, capfd):
    again, checked = [*TRAIN, "--overwrite", "--resume"], set()
    assert killed_at(EPOCH, 2, *again, signal_number=signal.SIGTERM) == 130
    assert "--resume --out run" in capfd.readouterr().err
    assert command(*TRAIN) == 2
    assert command(*again, "--negatives", 2) == 2
    assert command(*again, "--data", "new.csv") == 2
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
    assert left == {"run.json", "state", "metrics.json", "report.html", "tensorboard"}


def test_a_killed_update_or_rollback_changes_nothing_and_can_be_repeated(unbroken):
    for name in ("old.csv", "new.csv"):
        shutil.copy(unbroken / name, name)
    assert command(*TRAIN, "--model", "gmf") == 0  # NeuMF would compile three networks at every attempt.
    live = Recommender.load("run")
    shutil.copytree("run", "twin")
    assert command("update", "twin", "--data", "new.csv", "--export-dir", "twin-served") == 0
    checked = set()
    for target, call in [(EPOCH, 1), SAVING[1], SAVING[3]]:
        assert killed_at(target, call, *UPDATE) == -signal.SIGKILL, target
        assert_whole(live, checked)
    assert command(*UPDATE) == 0
    updated = Recommender.load("twin")
    assert_whole(updated, checked)

    assert killed_at("ncf_tf.runs.folder._commit", 1, "rollback", "run") == -signal.SIGKILL
    assert_whole(updated, checked)
    assert command("rollback", "run") == 0
    assert_whole(live, checked)


def test_a_rollback_that_stops_at_any_write_is_finished_by_the_next(live, monkeypatch, stub_exports):
    updated = Recommender.load("run")
    updated.metadata["updates"] = [{"data": "new.csv"}]
    with run_folder.saving(Path("run"), updated.state(), previous="current"):
        pass
    monkeypatch.setattr(Recommender, "load", cache(Recommender.load))
    rename, budget = files.rename, [0]

    def failing(source, target):
        budget[0] -= 1
        if budget[0] == 0:
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(files, "rename", failing)
    for stop in count(1):
        budget[0] = stop
        assert command("rollback", "run") == 130
        if "updates" not in run_folder.read(Path("run")).about["facts"]:
            break
    assert stop > 4 and json.loads(Path("run/metrics.json").read_text())["updates"] == []
    assert command("rollback", "run") == 2
    assert len(list(Path("run").glob("state-*"))) == 1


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
        assert [path.name for path in Path("served").iterdir()] == ["1"]


def test_two_jobs_cannot_write_to_one_run(live, capsys):
    with run_folder.locked(Path("run")):
        assert command(*UPDATE) == 2
        assert command(*TRAIN, "--overwrite") == 2
    assert capsys.readouterr().err.count("Another job is writing") == 2


def test_the_job_that_loses_the_lock_leaves_the_winners_new_folder(monkeypatch):
    with ExitStack() as winner:
        # The winner comes just after the loser has seen that there is no folder.
        monkeypatch.setattr(
            run_folder, "check_ours", lambda out: winner.enter_context(run_folder.locked(out))
        )
        with pytest.raises(RunError, match="Another job"), workspace(Destination(Path("new")), {}):
            pass
        assert Path("new", run_folder.LOCK).exists()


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
    assert command(*TRAIN, "--out", "photos", "--overwrite") == 2
    assert [path.name for path in Path("photos").iterdir()] == ["cat.jpg"]
    with pytest.raises(RunError, match="overwrite=True"):
        live.save("run")
    assert "holds a finished run" in capsys.readouterr().err

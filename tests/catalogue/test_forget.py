"""After `forget`, no file holds the user."""

import shutil
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command, log_of
from killing import killed_at
from runs.shop import marker, versions

import ncf_tf
from ncf_tf.data.shop import Forgotten

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

# It sorts first, so the summary and the warm-up requests name it too.
USER = "a.secret@example.org"
EVENTS = clubs().replace({"user_id": {"u5": USER}})
FORGET = ("forget", "run", "--user", USER)


def traces(root):
    """The files that hold the id, as bytes or once unpacked, or its hash in an export's sketch."""
    found = []
    for path in (
        path for folder in ("run", "served") for path in Path(root, folder).rglob("*") if path.is_file()
    ):
        contents = path.read_bytes()
        if path.suffix == ".parquet":
            contents = pd.read_parquet(path).to_csv().encode()
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                contents = b"".join(array.tobytes() for array in arrays.values())
        hashed = path.name == "ncf_tf_data.npz" and np.uint32(zlib.crc32(USER.encode())).tobytes() in contents
        if hashed or USER.encode() in contents:
            found.append(path.name)
    return found


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    root = tmp_path_factory.mktemp("updated")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        EVENTS[EVENTS["timestamp"] < 900_000].to_csv("old.csv", index=False)
        EVENTS.to_csv("all.csv", index=False)
        options = ["--model", "gmf", "--epochs", "2", "--baselines", "popularity", "--export-dir", "served"]
        assert command("train", "--data", "old.csv", "--out", "run", *options) == 0
        assert command("update", "run", "--data", "all.csv", "--force") == 0
    return root


@pytest.fixture
def here(updated, tmp_path):
    shutil.copytree(updated, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_no_trace_is_left_and_old_events_stay_out(here):
    assert {"users.parquet", "metrics.json", "report.html", "saved_model.pb", "ncf_tf_data.npz"} <= set(
        traces(here)
    )
    before = ncf_tf.Recommender.load("run")
    assert command(*FORGET) == 0
    assert traces(here) == [] and [path.name for path in versions(here / "served")] == ["3"]
    after = ncf_tf.Recommender.load("run")
    pd.testing.assert_frame_equal(after.recommend("u9"), before.recommend("u9"))
    assert (
        after.recommend(USER)["source"][0] == "popular" and "Verdict" in Path("run/report.html").read_text()
    )

    assert command("rollback", "run") == 0 and command("update", "run", "--data", "all.csv", "--force") == 0
    assert traces(here) == []
    assert len(ncf_tf.Recommender.load("run").interactions) == len(EVENTS) - 8
    assert command("train", "--data", "all.csv", "--model", "ease", "--out", "run", "--overwrite") == 0
    assert traces(here) == []


@pytest.mark.parametrize("point", ["runs.folder.sweep", "serving.export.save", "runs.exports._remove"])
def test_a_killed_job_leaves_a_live_version_and_is_finished_by_running_it_again(here, point):
    assert killed_at(f"ncf_tf.{point}", 1, *FORGET) == -9
    assert (versions(here / "served")[-1] / "saved_model.pb").exists() and ncf_tf.Recommender.load("run")
    assert command(*FORGET) == 0
    assert traces(here) == [] and len(versions(here / "served")) == 1


def test_a_mistyped_id_erases_nothing(here, capsys):
    assert command("forget", "run", "--user", USER.upper()) == 2
    assert "nothing was erased" in capsys.readouterr().err and len(versions(here / "served")) == 2


def test_another_runs_live_model_stays_live_without_the_user(here, stub_exports):
    other = ncf_tf.Recommender(ncf_tf.EASE(l2=5)).fit(ncf_tf.load("all.csv"))
    other.save("other")
    other.export("served")
    assert command(*FORGET) == 0 and traces(here) == []
    assert [marker(path)["model"] for path in versions(here / "served")] == ["ease"]
    assert command("export", "other", "--export-dir", "served") == 0
    assert USER not in ncf_tf.Recommender.load("other").interactions.user_ids


def test_a_live_model_that_no_run_has_gives_way_to_the_runs(here, stub_exports, capsys):
    ncf_tf.Recommender(ncf_tf.EASE(l2=5)).fit(ncf_tf.load("all.csv")).export("served")
    assert command(*FORGET) == 0 and traces(here) == []
    assert "takes its place" in capsys.readouterr().err


def test_a_folder_whose_live_model_lacks_the_user_still_keeps_them_out(here, stub_exports):
    ncf_tf.Recommender(ncf_tf.EASE(l2=5)).fit(ncf_tf.load(EVENTS[EVENTS["user_id"] != USER])).export("served")
    assert command(*FORGET) == 0 and [path.name for path in versions(here / "served")] == ["3"]
    ncf_tf.Recommender(ncf_tf.EASE(l2=5)).fit(ncf_tf.load("all.csv")).export("served")
    assert traces(here) == []


def test_saving_a_model_that_has_forgotten_cleans_the_runs_folders(here, stub_exports):
    ncf_tf.Recommender.load("run").forget(USER).save("run", overwrite=True)
    assert traces(here) == [] and len(versions(here / "served")) == 1


@pytest.mark.parametrize(("then", "later"), [(1, 1), (1, 1000), (1000, 1)])
def test_only_events_dated_after_the_request_are_new(then, later):
    now = int(time.time())
    forgotten = Forgotten().including(["a"], log_of([("a", "x"), ("b", "x")], time=10**9 * then))
    times = [each * later for each in (10**9 + 1, now - 60, now + 200_000)]
    assert forgotten.removed_from(log_of([("a", "y")] * 3, time=times)).times.tolist() == times[2:]
    assert not len(forgotten.removed_from(log_of([("a", "y")] * 3, time=[1, 2, 3])))

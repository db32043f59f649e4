"""After `forget`, no file holds the user."""

import json
import shutil
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command, log_of, slow_but
from killing import killed_at

import ncf_tf
from ncf_tf.data.erasure import Forgotten
from ncf_tf.serving.versions import versions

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


@pytest.mark.parametrize(
    "point",
    slow_but(
        {"runs.folder._sweep"},
        ["runs.folder._sweep", "serving.publish._claim", "common.files.remove_partial"],
    ),
)
def test_a_killed_job_leaves_a_live_version_and_is_finished_by_running_it_again(here, point):
    # The last two are also called as the lock is taken.
    assert killed_at(f"ncf_tf.{point}", 2 if point.endswith(("sweep", "partial")) else 1, *FORGET) == -9
    assert (versions(here / "served")[-1] / "saved_model.pb").exists() and ncf_tf.Recommender.load("run")
    assert command(*FORGET) == 0
    assert traces(here) == [] and len(versions(here / "served")) == 1


def test_a_report_from_the_first_releases_figures_is_written_again(here, stub_exports):
    metrics = json.loads(Path("run/metrics.json").read_text())
    del metrics["models"]["gmf"]["most_recommended"], metrics["evaluated"]["new_items"]
    Path("run/metrics.json").write_text(json.dumps(metrics))
    assert command(*FORGET) == 0 and "Verdict" in Path("run/report.html").read_text()


def test_a_mistyped_id_erases_nothing(here, capsys):
    assert command("forget", "run", "--user", USER.upper()) == 2
    assert "nothing was erased" in capsys.readouterr().err and len(versions(here / "served")) == 2


def test_another_runs_live_version_is_not_replaced_unasked(here, stub_exports):
    ncf_tf.Recommender(ncf_tf.EASE(l2=5)).fit(ncf_tf.load("all.csv")).export("served")
    assert command(*FORGET) == 3
    assert [path.name for path in versions(here / "served")] == ["3"]


def test_only_events_after_the_request_are_new():
    def kept(end, times):
        forgotten = Forgotten().including(["a"], log_of([("a", "x"), ("b", "x")], time=end))
        return forgotten.removed_from(log_of([("a", "y")] * len(times), time=times)).times.tolist()

    assert kept(1e9, [1e9, 1e9 + 1]) == [1e9 + 1]
    now = float(int(time.time()))  # In a live log, the last hours' events have yet to be extracted.
    assert kept(now - 9000, [now - 60, now + 200_000]) == [now + 200_000]

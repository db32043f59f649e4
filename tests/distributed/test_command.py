import json

import pytest

from ncf_tf import RunError, SettingsError
from ncf_tf.data import demo
from ncf_tf.training import distributed

TRAIN = "-m ncf_tf train --data log.csv --out run --epochs 1 --factors 4 --layers 1 --no-pretrain"


@pytest.fixture
def machines(tmp_path):
    folders = [tmp_path / "chief", tmp_path / "worker"]
    for folder in folders:
        folder.mkdir()
        demo(users=60, items=40, events=900).to_frame().to_csv(folder / "log.csv", index=False)
    return folders


def train(launch, machines):
    return launch(machines, *TRAIN.split(), "--baselines", "popularity")


def test_all_workers_finish_and_only_the_chief_writes(launch, machines):
    chief, worker = machines
    statuses, outputs = train(launch, machines)

    assert statuses == [0, 0], "\n".join(outputs)
    assert json.loads((chief / "run" / "metrics.json").read_text())["test"]
    assert list(chief.glob("saved_models/neumf/*/saved_model.pb"))
    assert [path.name for path in worker.iterdir()] == ["log.csv"]
    assert "all-rows epoch 1" in outputs[1]


def test_workers_are_told_why_the_chief_refuses(launch, machines):
    (machines[0] / "run").write_text("not a folder")
    statuses, outputs = train(launch, machines)

    assert statuses == [2, 2], "\n".join(outputs)
    reason = outputs[0].partition("Error: ")[2].splitlines()[0]
    assert f"Error: Stopped by worker 0: {reason}" in outputs[1]
    assert "Traceback" not in "".join(outputs)


def test_a_job_that_is_not_the_chiefs_is_refused(monkeypatch):
    sent = []
    monkeypatch.setattr(
        "ncf_tf.training.loop.Session.from_chief", lambda _, value: sent.append(value) or sent[0]
    )
    distributed.require_same("cluster", {"data": "a", "seed": 0})
    distributed.require_same("cluster", {"seed": 0, "data": "a"})
    with pytest.raises(RunError, match="the same data and settings"):
        distributed.require_same("cluster", {"data": "b", "seed": 0})


def test_the_chief_gives_up_on_a_worker_that_never_starts(monkeypatch, cluster):
    monkeypatch.setenv("TF_CONFIG", cluster[0])
    monkeypatch.setattr(distributed, "JOIN_SECONDS", 0)
    with pytest.raises(RunError, match=json.loads(cluster[0])["cluster"]["worker"][1]):
        distributed.default_strategy.__wrapped__()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-1],
        lambda text: text.replace('"task"', '"other"'),
        lambda text: text.replace('"index": 0', '"index": 2'),
        lambda text: text.replace("worker", "ps"),
    ],
)
def test_a_bad_tf_config_is_explained(monkeypatch, cluster, spoil):
    monkeypatch.setenv("TF_CONFIG", spoil(cluster[0]))
    with pytest.raises(SettingsError, match="TF_CONFIG"):
        distributed.default_strategy.__wrapped__()

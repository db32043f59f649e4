"""What a user's callbacks, the terminal and TensorBoard see of a job's stages."""

import json
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import plugin_data_pb2

import ncf_tf
from ncf_tf import GMF, NeuMF, Recommender

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")


@pytest.fixture(scope="module")
def log():
    return ncf_tf.load(clubs())


@pytest.mark.filterwarnings("error:Early stopping")
def test_callbacks_see_one_training_with_each_stages_name(log):
    calls = []
    callbacks = [
        keras.callbacks.CSVLogger("log.csv"),
        keras.callbacks.TensorBoard("board"),
        keras.callbacks.EarlyStopping("val_loss", restore_best_weights=True, patience=5),
        keras.callbacks.LambdaCallback(
            on_train_begin=lambda _: calls.append("begin"), on_train_end=lambda _: calls.append("end")
        ),
    ]
    model = Recommender(NeuMF(factors=2, layers=1), epochs=2).fit(log, callbacks=callbacks)
    table = pd.read_csv("log.csv")
    assert calls == ["begin", "end"] and table["epoch"].tolist() == list(range(len(model.records)))
    assert table["stage"].tolist() == [record["stage"] for record in model.records]
    assert table["stage"].unique().tolist()[:2] == ["gmf", "mlp"]
    np.testing.assert_allclose(table["loss"], [record["loss"] for record in model.records])
    assert table["val_loss"].notna().tolist() == [bool(record["validation"]) for record in model.records]


def test_callbacks_share_their_logs_in_the_order_given(log):
    mine = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(mine=epoch))
    stop, history = keras.callbacks.EarlyStopping("mine", mode="min"), keras.callbacks.History()
    rows, validation = ncf_tf.split(log)
    Recommender(GMF(factors=2), epochs=5).fit(rows, validation=validation, callbacks=[mine, stop, history])
    assert history.history["mine"] == [0, 1]


@pytest.mark.parametrize("settings", [NeuMF(factors=2, layers=1), ncf_tf.MLP(factors=2, layers=1)])
def test_a_checkpoint_ends_with_the_network_that_was_asked_for(log, settings):
    last = keras.callbacks.ModelCheckpoint("last.keras")
    best = keras.callbacks.ModelCheckpoint("best.keras", "val_ndcg@10", save_best_only=True, mode="max")
    Recommender(settings, epochs=2).fit(log, callbacks=[last, best])
    assert {keras.models.load_model(f"{name}.keras").name for name in ("last", "best")} == {settings.name}


def test_a_continuation_does_not_overwrite_the_best_checkpoint(log):
    saver = keras.callbacks.ModelCheckpoint("{stage}.keras", "val_ndcg@10", save_best_only=True, mode="max")
    Recommender(GMF(factors=2), epochs=1).fit(log, callbacks=[saver])
    assert [path.name for path in Path().iterdir()] == ["gmf.keras"]


@pytest.mark.parametrize("settings", [GMF(), ncf_tf.DMF(), ncf_tf.HistoryMF()], ids=lambda model: model.name)
def test_validation_loss_starts_at_that_of_a_guess_and_falls(log, settings):
    rows, validation = ncf_tf.split(log, "random")
    model = Recommender(settings, epochs=6, negatives=4, patience=6).fit(rows, validation=validation)
    losses = [record["validation_loss"] for record in model.records]
    guess = np.log(2) if settings.name == "gmf" else np.log(5)
    assert 0 < min(losses) < 0.95 * guess and losses[0] < 1.2 * guess


def row(events):
    content = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    return plugin_data_pb2.HParamsPluginData.FromString(content).session_start_info


def test_tensorboard_tells_each_job_as_one_story(stub_exports, capsys):
    started = time.time()
    for name, seed in (("a", 0), ("b", 1)):
        clubs(seed=seed).to_csv(f"{name}.csv", index=False)
        options = ["--factors", 2, "--layers", 1, "--epochs", 4, "--baselines", "popularity", "--force"]
        assert command("train", "--data", f"{name}.csv", "--out", name, *options) == 0
    records = json.loads(Path("b/metrics.json").read_bytes())["epochs"]
    stages = list(dict.fromkeys(record["stage"] for record in records))
    assert len(records) > len(stages) and capsys.readouterr().err.count("examples/s") <= 2 * len(stages)

    first, events = (
        EventAccumulator(f"{name}/tensorboard/neumf", {"histograms": 0}).Reload() for name in "ab"
    )
    losses = events.Scalars("loss")
    assert [event.step for event in losses] == list(range(1, len(records) + 1))
    np.testing.assert_allclose([event.value for event in losses], [r["loss"] for r in records], rtol=1e-6)
    times = np.array([event.wall_time for event in losses])
    assert started < times[0] and (np.diff(times) >= [0.99 * r["seconds"] for r in records[1:]]).all()
    assert [event.value for event in events.Scalars("stage")] == [
        stages.index(r["stage"]) + 1 for r in records
    ]
    assert events.Scalars("learning_rate")[0].value == pytest.approx(0.001)
    assert len(events.Scalars("validation/loss")) == sum(bool(r["validation"]) for r in records)
    assert events.Histograms("weights/gmf/gmf_item/embeddings")[0].histogram_value.num == 40 * 2
    inputs = {node.name: list(node.input) for node in events.Graph().node}
    assert inputs["product"] == ["gmf_user", "gmf_item"] and inputs["h"] == ["concatenation"]

    assert row(first).group_name != row(events).group_name
    assert [row(each).hparams["data"].string_value for each in (first, events)] == ["a.csv", "b.csv"]
    assert "batch_size" not in row(events).hparams and row(events).hparams["alpha"].number_value > 0

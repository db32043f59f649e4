"""Callbacks, given validation rows, fusing by hand, and models from outside the package."""

import json
import sys

import keras
import numpy as np
import pytest
from helpers import clubs, command, same_weights
from own_model import AttentionMF

import ncf_tf
from ncf_tf import GMF, MLP, Recommender, RunError, SettingsError
from ncf_tf.training.callbacks import Checkpoints
from ncf_tf.training.loop import Session

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

USERS = np.arange(5)


@pytest.fixture(scope="module")
def rows():
    return ncf_tf.split(ncf_tf.load(clubs()), "random")


def test_callbacks_see_given_validation_rows_set_the_rate_and_stop_training(rows):
    seen = []

    def note(epoch, logs):
        seen.append((logs, watcher.model.get_weights()[0]))
        watcher.model.stop_training = epoch == 2

    watcher = keras.callbacks.LambdaCallback(on_epoch_end=note)
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.0 if epoch else rate)
    saver = keras.callbacks.ModelCheckpoint("best.keras", "val_ndcg@10", save_best_only=True, mode="max")
    model = Recommender(GMF(factors=4)).fit(rows[0], validation=rows[1], callbacks=[schedule, watcher, saver])
    assert len(seen) == len(model.records) == 3 and len(model.interactions) == len(rows[0])
    assert seen[0][0]["val_ndcg@10"] == pytest.approx(ncf_tf.evaluate(model, rows[1])["full"]["ndcg@10"])
    np.testing.assert_array_equal(seen[0][1], seen[2][1])
    np.testing.assert_array_equal(keras.models.load_model("best.keras").get_weights()[0], seen[0][1])


def test_validation_rows_that_were_learned_are_refused(rows):
    with pytest.raises(ncf_tf.DataError, match="validation"):
        Recommender(GMF()).fit(rows[0], validation=rows[0])


class Regularised(ncf_tf.NeuralModel):
    penalty: float

    def build(self, users, items):
        user, item = (keras.Input((1,), name=name) for name in ("user", "item"))
        regulariser = keras.regularizers.L2(self.penalty)
        p = keras.layers.Embedding(users + 1, 4, "ones", regulariser)(user)
        q = keras.layers.Embedding(items, 4)(item)
        return keras.Model([user, item], keras.layers.Flatten()(keras.layers.Dot(-1)([p, q])))


def test_a_layers_regulariser_is_added_once_to_the_mean_loss(rows):
    losses = [
        Recommender(Regularised(penalty=penalty), epochs=1, learning_rate=1e-9)
        .fit(rows[0], validation=rows[1])
        .records[0]["loss"]
        for penalty in (0, 0.001)
    ]
    assert losses[1] - losses[0] == pytest.approx(0.001 * 121 * 4, rel=1e-3)


def test_dropout_acts_in_training_and_a_resumed_run_ends_as_an_unbroken_one(rows, tmp_path, monkeypatch):
    monkeypatch.setattr("ncf_tf.training.callbacks.WORK_PER_SAVE", 0)

    def fit(dropout, *callbacks):
        session = Session(callbacks=callbacks)
        model = Recommender(MLP(widths=[8], dropout=dropout), epochs=3, warm_epochs=0, learning_rate=0.02)
        return model.fit(rows[0], session=session, validation=rows[1])

    with pytest.raises(ZeroDivisionError):
        fit(0.5, Checkpoints(tmp_path), keras.callbacks.LambdaCallback(on_epoch_end=lambda n, _: 1 / (1 - n)))
    unbroken = fit(0.5)
    begun = []
    note = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: begun.append(epoch))
    assert same_weights(fit(0.5, Checkpoints(tmp_path), note), unbroken) and begun == [2]
    assert unbroken.records[-1]["loss"] > fit(0.0).records[-1]["loss"]
    np.testing.assert_array_equal(unbroken.scores(USERS), unbroken.scores(USERS))


def test_two_fitted_models_fuse_and_training_goes_on_from_the_result(rows, tmp_path):
    gmf, mlp = (
        Recommender(model, epochs=1).fit(rows[0], validation=rows[1])
        for model in (GMF(factors=6), MLP(widths=[8, 3]))
    )
    fused, expected = ncf_tf.fuse(gmf, mlp, alpha=0.3), 0.3 * gmf.scores(USERS) + 0.7 * mlp.scores(USERS)
    fused.save(tmp_path / "run")
    np.testing.assert_allclose(Recommender.load(tmp_path / "run").scores(USERS), expected, atol=1e-5)
    fused.fit(rows[0], finetune_optimizer="sgd")
    assert [record["stage"] for record in fused.records] == ["gmf", "gmf", "mlp", "neumf"]
    assert not np.allclose(fused.scores(USERS), expected)
    assert np.corrcoef(fused.scores(USERS).ravel(), expected.ravel())[0, 1] > 0.99
    with pytest.raises(SettingsError, match="GMF, and then"):
        ncf_tf.fuse(mlp, gmf)
    with pytest.raises(SettingsError, match="different users or items"):
        ncf_tf.fuse(Recommender(GMF()).build(rows[0].take(rows[0].users > 0)), mlp)


class Wider(GMF):
    factors: int = 3


class Nested(ncf_tf.NeuralModel):
    """All its weights are inside one unnamed model, so no tower can be cut off."""

    def build(self, users, items):
        inputs = [keras.Input((), dtype="int32", name=name) for name in ("user", "item")]
        return keras.Model(
            inputs,
            AttentionMF(factors=2).build(users, items)(dict(zip(("user", "item"), inputs, strict=True))),
        )


@pytest.mark.parametrize("model", [Wider(), Nested()], ids=repr)
def test_a_subclass_reloads_as_itself_with_every_weight(model, rows, tmp_path):
    built = Recommender(model).build(rows[0], seed=1)
    built.network.set_weights([w + np.float32(0.1 * n) for n, w in enumerate(built.network.get_weights())])
    built.save(tmp_path / "run")
    loaded = Recommender.load(tmp_path / "run")
    assert type(loaded.model) is type(model) and loaded.model.name == type(model).__name__.lower()
    for ours, theirs in zip(loaded.network.get_weights(), built.network.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert len(loaded.similar("i1", k=3)) == 3
    assert set(loaded.recommend(history="i1")["source"]) == {
        "popular" if isinstance(model, Nested) else "history"
    }


def test_a_weight_that_could_not_grow_is_refused(rows):
    class Wide(ncf_tf.NeuralModel):
        def build(self, users, items):
            user, item = (keras.Input((1,), name=name) for name in ("user", "item"))
            return keras.Model([user, item], keras.layers.Dense(1)(keras.layers.Dense(items)(user + item)))

    with pytest.raises(SettingsError, match="could not grow"):
        Recommender(Wide()).build(rows[0])


def test_the_command_line_imports_an_outside_model_only_when_it_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("mine", "theirs"):
        (tmp_path / f"{name}.py").write_text(
            "import ncf_tf\nclass Small(ncf_tf.GMF):\n    factors: int = 2\n"
        )
    clubs().to_csv("log.csv", index=False)
    quick = ["--epochs", 1, "--baselines", "popularity", "--out", "run"]
    assert command("compare", "--data", "log.csv", "--models", "mine:Small,popularity", *quick) == 0
    assert set(json.loads((tmp_path / "run/metrics.json").read_text())["models"]) == {"small", "popularity"}

    model = Recommender(sys.modules["mine"].Small()).build(ncf_tf.load("log.csv"))
    monkeypatch.setattr(type(model.model), "__module__", "theirs")
    model.save("other")
    monkeypatch.setattr(type(model.model), "__module__", "mine")
    with pytest.raises(RunError, match="--model theirs:Small"):
        Recommender.load("other")
    assert "theirs" not in sys.modules
    capsys.readouterr()
    assert command("recommend", "other", "--user", "u1", "--model", "theirs:Small") == 0
    assert "u1" in capsys.readouterr().out

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import clubs, command, same_weights

import ncf_tf
from ncf_tf.experiment import Experiment
from ncf_tf.progress import logger
from ncf_tf.runs.training import resumable_session

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

TRAIN, TEST = ncf_tf.split(ncf_tf.load(clubs().drop(columns="rating")), "random")
SESSIONS = partial(resumable_session, Path("work"), True, None)
GMF = ncf_tf.Recommender(ncf_tf.GMF(factors=4), epochs=1, learning_rate=0.05)


@pytest.fixture(scope="module")
def found():
    return ncf_tf.compare(GMF, TRAIN, TEST, k=[5, 20], seeds=[3, 4], baselines=["item-knn"])


def test_the_table_has_each_k_the_baselines_and_the_spread_of_seeds(found):
    table, values = found.table(), found.metrics["seeds"]["models"]["gmf"]["full"]["ndcg@20"]["values"]
    assert list(table.index) == ["gmf", "popularity", "item-knn"] and values[0] != values[1]
    assert table.loc["gmf", ["ndcg@20", "ndcg@20 std"]].tolist() == pytest.approx(
        [np.mean(values), np.std(values, ddof=1)]
    )
    assert "ndcg@5" in found.metrics["epochs"][0]["validation"] and found.verdict["text"] in repr(found)
    with pytest.raises(ncf_tf.TrainingError, match="learned nothing"):
        GMF.recommend("u1")


def test_evaluate_gives_the_same_figures_and_verdict(found):
    alone = ncf_tf.evaluate(found.best, TEST, k=[5, 20])
    beside = ncf_tf.evaluate(found.best, TEST, k=[5, 20], baselines=["item-knn"])
    assert alone["full"] == beside["full"] == found.metrics["test"]["full"]
    assert beside["verdict"]["difference"] == found.verdict["difference"]


def test_the_command_line_gives_them_too(found, stub_exports, capsys):
    TRAIN.to_frame().to_csv("train.csv", index=False)
    TEST.to_frame().to_csv("test.csv", index=False)
    options = "--data train.csv --test-data test.csv --split random --model gmf --factors 4 --epochs 1"
    options += " --learning-rate 0.05 -k 5 -k 20 --seed 3 --seeds 2 --baselines popularity --out run"
    assert command("train", *options.split()) == 0
    assert json.loads(Path("run/metrics.json").read_text())["seeds"] == found.metrics["seeds"]
    assert "{mean:.4f} +- {std:.4f}".format(**found.metrics["seeds"]["models"]["gmf"]["full"]["hr@20"]) in (
        capsys.readouterr().out
    )
    assert command("evaluate", "run", "--data", "test.csv", "-k", 5, "-k", 20, "--baselines", "all") == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("MRR@5", "MRR@20", "item-knn", "the best baseline"))


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "at least one model"),
        ("gmf", {}, "not 'gmf'"),
        (GMF, {"k": [5, 0]}, "k must be"),
        (GMF, {"seeds": 3}, "range"),
        (GMF, {"baselines": "oracle"}, "'oracle'"),
        ([GMF, ncf_tf.Recommender(ncf_tf.GMF(), allow_repeats=True)], {}, "differ in allow_repeats"),
    ],
)
def test_a_mistake_is_named(models, options, message):
    with pytest.raises(ncf_tf.SettingsError, match=message):
        ncf_tf.compare(models, TRAIN, TEST, **options)


def test_a_resumed_job_finds_only_the_checkpoints_of_the_same_settings_and_seed():
    def folder(seed=0, factors=4, **training):
        candidate = ncf_tf.Recommender(ncf_tf.GMF(factors=factors), **training)
        return SESSIONS(seed, candidate).callbacks[0].folder

    assert folder() == folder()
    assert len({folder(), folder(seed=1), folder(factors=8), folder(base_rate=0.002)}) == 4


def test_each_trial_trains_in_a_session_for_its_own_settings(monkeypatch):
    sessions, used, search = SESSIONS, [], ncf_tf.Recommender.fit_split

    def watched(model, split, seed, session):
        used.append(session.callbacks[0].folder)
        assert used[-1] == sessions(seed, model).callbacks[0].folder
        return search(model, split, seed, session)

    monkeypatch.setattr(ncf_tf.Recommender, "fit_split", watched)
    Experiment(trials=2).run({"model": GMF}, TRAIN, None, sessions)
    assert len(set(used)) == 3


def test_two_models_of_one_kind_and_their_baseline_each_have_a_row():
    table = ncf_tf.compare([ncf_tf.Popularity()] * 2, TRAIN, TEST, baselines=["popularity"]).table()
    assert list(table.index) == ["popularity", "popularity-2", "popularity, baseline"]


def test_trials_of_a_baseline_are_not_run_and_it_says_so(caplog, monkeypatch):
    monkeypatch.setattr(logger, "propagate", True)
    found = ncf_tf.compare(ncf_tf.EASE(), TRAIN, TEST, baselines=["popularity"], trials=3)
    assert "trials" not in found.metrics and "No trial is run" in caplog.text


RATED = ncf_tf.split(ncf_tf.load(clubs().assign(rating=lambda t: t.index % 5 + 1)), "leave-one-out")


@pytest.mark.parametrize("given_to", ["the recommender", "compare"])
def test_compare_under_the_preset_gives_what_fit_gives(given_to):
    alone = ncf_tf.Recommender(ncf_tf.GMF(), "paper", epochs=1)
    entrant, more = (alone, {}) if given_to != "compare" else (ncf_tf.GMF(), {"preset": "paper", "epochs": 1})
    best = ncf_tf.compare(entrant, *RATED, baselines=["popularity"], **more).best
    assert RATED[0].disliked.nnz and not best.interactions.disliked.nnz
    assert best.training == alone.training and same_weights(best, alone.fit(RATED[0]))


def test_fusing_under_the_preset_keeps_it():
    halves = (
        ncf_tf.Recommender(kind(), "paper", epochs=1).fit(RATED[0]) for kind in (ncf_tf.GMF, ncf_tf.MLP)
    )
    fused = ncf_tf.fuse(*halves).fit(RATED[0])
    assert fused.training == ncf_tf.Recommender(ncf_tf.NeuMF(), "paper", epochs=1).training
    assert not fused.interactions.disliked.nnz

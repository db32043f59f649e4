from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import clubs, log_of, same_weights

import ncf_tf
from ncf_tf import GMF, NeuMF, Recommender, SettingsError, TrainingError, validation
from ncf_tf.models.graph import Sizes
from ncf_tf.models.scoring import Scoring
from ncf_tf.training import memory
from ncf_tf.training.fusion import FusingTrainer
from ncf_tf.training.growing import catch_up
from ncf_tf.training.loop import Session
from ncf_tf.training.pairs import Pairs
from ncf_tf.training.settings import Training, resolve
from ncf_tf.training.trainer import Trained, Trainer, Validation


@pytest.fixture(scope="module")
def log():
    return ncf_tf.load(clubs())


def test_early_stopping_keeps_the_best_epochs_weights(log, monkeypatch):
    monkeypatch.setattr(Pairs, "grace_steps", 0)
    scores, seen = iter([0.1, 0.3, 0.2, 0.25, 0.2, 0.1, 0.9]), []

    def measure(scoring):
        seen.append(scoring.graph.values())
        return {"ndcg@10": next(scores)}

    trainer = Trainer(GMF(factors=4), Training(patience=2, rate_cuts=1), 0, Session())
    trained = trainer.train(log, Validation("full", measure))
    assert (len(trained.records), trained.epochs_needed) == (6, 2)
    for name, value in trained.graph.values().items():
        np.testing.assert_array_equal(value, seen[1][name])
    assert (seen[1]["gmf/bias"] != seen[-1]["gmf/bias"]).all()


@pytest.mark.parametrize(("gain", "stages"), [(-0.1, ["gmf-more", "mlp-more"]), (0.1, ["more"])])
def test_fused_halves_go_on_together_only_if_fine_tuning_gained(log, gain, stages):
    scores = iter([0.3, 0.3, 0.5, 0.5 + gain])  # GMF, MLP, the fusion, and after tuning
    trainer = FusingTrainer(NeuMF(factors=4, layers=1, alpha=0.25), Training(epochs=1), 0, Session())
    some = log.take(np.arange(len(log)) % 5 > 0)
    first = trainer.train(some, Validation("full", lambda _: {"ndcg@10": next(scores)}))
    later = trainer.go_on(first, log, "more")
    assert [record["stage"] for record in later.records] == ["gmf", "mlp", "neumf", *stages]
    if gain < 0:
        pairs = {"user": np.arange(5, dtype="int32"), "item": np.arange(15, dtype="int32").reshape(5, 3)}
        for trained in (first, later):
            gmf, mlp = (part.graph.network(pairs) for part in trained.parts)
            np.testing.assert_allclose(trained.graph.network(pairs), 0.25 * gmf + 0.75 * mlp, atol=1e-6)


@pytest.mark.parametrize(
    ("split", "options", "added", "extra"),
    [("time", {}, 60, 15), ("time", {}, 160, 5), ("time", {"recency": False}, 10, 2), ("random", {}, 10, 2)],
)
def test_a_continuation_favours_new_rows_only_where_they_are_the_newest(log, split, options, added, extra):
    whole = replace(log, split=split)
    trainer = Trainer(GMF(factors=2), Training(epochs=1, **options), 0, Session())
    old = whole.take(np.arange(len(log)) >= added)
    untrained = Trained(trainer.model.build(Sizes.of(old.histories), np.random.default_rng(0)), old, (), 1)
    (record,) = trainer.go_on(untrained, whole, "more").records
    assert record["examples"] == (960 + added * extra) * (1 + 8)


def test_fine_tuning_may_dip_and_recover_but_ends_when_it_keeps_falling(log):
    scores = iter([0.5, 0.2, 0.3, 0.6, 0.55, 0.5, 0.9])
    training = Training(epochs=8, rate_cuts=0)
    trainer = FusingTrainer(NeuMF(factors=2, layers=0, alpha=0.5), training, 0, Session())
    sizes, rng = Sizes.of(log.histories), np.random.default_rng(0)
    parts = [Trained(part.build(sizes, rng), log, (), 1) for part in trainer.model.parts]
    fused = trainer._fuse(parts, log, Validation("full", lambda _: {"ndcg@10": next(scores)}))
    assert [record["validation"]["ndcg@10"] for record in fused.records] == [0.2, 0.3, 0.6, 0.55, 0.5]


def test_a_loss_that_is_not_finite_stops_with_advice(log):
    with pytest.raises(TrainingError, match="lower --learning-rate"):
        Recommender(GMF(factors=4), learning_rate=1e30).fit(log)


def test_a_saved_neumf_goes_on_exactly_as_one_that_was_never_saved(log, tmp_path):
    some = log.take(np.arange(len(log)) % 5 > 0)
    model = Recommender(NeuMF(factors=2, layers=1, alpha=0.25), epochs=1, finetune_optimizer="sgd")
    model.search(validation.ValidationSplit(some, None), seed=0).save(tmp_path / "run")
    loaded = Recommender.load(tmp_path / "run").continue_training(log, "more")
    assert [record["stage"] for record in loaded.trained.records[-3:]] == ["gmf-more", "mlp-more", "more"]
    assert same_weights(loaded, model.continue_training(log, "more"))


@pytest.mark.parametrize(("new", "effort"), [(100, (4, 1)), (40, (2, 1)), (15, (1, 0.75)), (1, (1, 0.4))])
def test_a_continuation_shrinks_with_the_new_events(new, effort):
    log = ncf_tf.load(clubs(users=150))
    trained = Trained(None, log.take(np.arange(1000)), (), epochs_needed=32)
    trainer = Trainer(GMF(), Training(), 0, Session())
    assert trainer._effort(trained, log.take(np.arange(1000 + new))) == pytest.approx(effort)


def test_a_small_update_favours_the_newest_pairs_beside_its_own():
    log = log_of([(f"u{n % 7}", f"i{n}") for n in range(46)], timestamp=range(46))
    old = log.take(log.times != 20)
    again = catch_up(old, log, favour=True)
    assert Counter(log.histories.times[again]) == {20: 15, 44: 15, 45: 15}
    assert log.histories.times[catch_up(old, log, favour=False)].tolist() == [20, 20]


def test_a_job_too_large_for_memory_is_refused_with_an_estimate(log, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2**29)
    with pytest.raises(TrainingError, match=r"needs about \d+\.\d GiB of memory, and 0.5 GiB is free"):
        Recommender(ncf_tf.MLP(factors=1024, layers=3)).fit(log)


def test_options_override_the_preset_and_the_preset_the_defaults():
    paper = Recommender(NeuMF(factors=16), "paper", batch_size=512)
    assert (paper.model.factors, paper.model.l2, paper.model.alpha, paper.model.learn_h) == (16, 0, 0.5, True)
    assert (paper.training.batch_size, paper.training.negatives) == (512, 4)
    assert paper.training.finetune_optimizer == "sgd"
    dmf = Recommender(ncf_tf.DMF(), "paper")
    assert (dmf.model.loss, dmf.model.item_width, dmf.training.negatives) == ("normalized", 1024, 7)
    with pytest.raises(SettingsError, match="no setting 'epoch'"):
        Recommender(GMF(), epoch=3)


def test_a_log_too_small_for_validation_still_trains():
    model = Recommender(GMF(factors=2), epochs=2).fit(log_of([("a", "x"), ("a", "y"), ("b", "z")]))
    assert [record["validation"] for record in model.trained.records] == [{}, {}]
    assert model.recommend("a")["item_id"].tolist() == ["z"]


@pytest.mark.parametrize(
    ("settings", "many", "protocol"),
    [
        (NeuMF(factors=16), 5, "sampled"),
        (NeuMF(factors=16), 500, "full"),
        (NeuMF(factors=8), 5, "full"),
        (GMF(), 5, "full"),
        (ncf_tf.DMF(), 5, "full"),
        (ncf_tf.HistoryMF(), 5, "full"),
    ],
)
def test_only_wide_layers_on_many_items_are_validated_on_a_sample(log, monkeypatch, settings, many, protocol):
    monkeypatch.setattr(validation, "MANY_ITEMS", many)
    carved = validation.ValidationSplit.from_log(replace(log, split="time"), 0, False)
    scoring = Scoring(
        settings.build(Sizes.of(carved.rows.histories), np.random.default_rng(0)), carved.rows.histories
    )
    judged = carved.validation(settings, 10)
    assert judged.protocol == protocol
    # The catalogue is smaller than the sample, so the sample holds every rival.
    assert judged.measure(scoring)["ndcg@10"] == pytest.approx(carved.full_ndcg(scoring, 10))


@pytest.mark.parametrize(("batch_size", "same"), [(256, True), (1024, False)])
def test_scaling_adams_memory_leaves_the_papers_batch_alone(log, batch_size, same):
    def weights(**options):
        model, training = resolve(GMF(), "paper", {"batch_size": batch_size, "epochs": 1, **options})
        return Trainer(model, training, 0, Session()).train(log, None).graph.values()["gmf/h"]

    assert np.array_equal(weights(), weights(scale_betas=False)) == same

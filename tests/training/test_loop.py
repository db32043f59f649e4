from collections import Counter
from dataclasses import replace

import keras
import numpy as np
import pytest
from helpers import clubs, log_of, same_weights

import ncf_tf
from ncf_tf import GMF, NeuMF, Recommender, SettingsError, TrainingError
from ncf_tf.evaluation.validation import ValidationSplit, ValidationStats
from ncf_tf.training import continuation

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")


@pytest.fixture(scope="module")
def log():
    return ncf_tf.load(clubs())


@pytest.fixture
def validated(monkeypatch):
    """Trains with validation scores that the test dictates. Also returns the weights at each of them."""

    def fit(model, log, scores):
        scores, seen, is_held = iter(scores), [], np.arange(len(log)) % 5 == 0

        def validate(scorer, holdout, session):
            seen.append(scorer.graph.get_weights())
            return {"ndcg@10": next(scores)}

        monkeypatch.setattr("ncf_tf.models.neural.NeuralScorer.validate", validate)
        return model.fit(log.take(~is_held), validation=log.take(is_held)), seen

    return fit


def test_early_stopping_keeps_the_best_epochs_weights(log, validated):
    # At this batch size, the second epoch ends after the steps in which no score counts as a stall.
    model = Recommender(GMF(factors=4), patience=2, batch_size=9)
    model, seen = validated(model, log, [0.1, 0.3, 0.2, 0.25, 0.9])
    assert (len(model.records), model.scorer.epochs_needed) == (4, 2)
    for found, expected in zip(model.network.get_weights(), seen[1], strict=True):
        np.testing.assert_array_equal(found, expected)
    assert (seen[1][0] != seen[-1][0]).any()


def test_what_is_validated_is_a_moving_average_and_training_goes_on_from_the_latest(log, validated):
    latest, averaged = (
        [
            weights[0]
            for weights in validated(Recommender(GMF(factors=4), epochs=3, average=on), log, [1, 2, 3])[1]
        ]
        for on in (False, True)
    )
    np.testing.assert_allclose(averaged[2], latest[0] / 4 + latest[1] / 4 + latest[2] / 2, atol=1e-7)


@pytest.mark.parametrize(
    ("gain", "warm_epochs", "stages"),
    [(-0.1, 0, ["gmf-update-1", "mlp-update-1"]), (-0.1, 1, ["gmf-update-1"]), (0.1, 1, ["update-1"])],
)
def test_fused_halves_go_on_together_only_if_fine_tuning_gained(log, validated, gain, warm_epochs, stages):
    scores = [0.3, 0.3, 0.5, 0.5 + gain]  # GMF, MLP, the fusion, and after tuning
    neumf = Recommender(NeuMF(factors=4, layers=1, alpha=0.25), epochs=1, finetune_optimizer="adam")
    model, _ = validated(neumf.with_settings(warm_epochs=warm_epochs), log, scores)
    first, later = model.scorer, model.update(log).scorer
    assert [record["stage"] for record in later.records] == ["gmf", "mlp", "neumf", *stages]
    for scorer in (first, later) if gain < 0 else ():
        gmf, mlp, whole = (one.user_scores(np.arange(5)) for one in (*scorer.halves, scorer))
        np.testing.assert_allclose(whole, 0.25 * gmf + 0.75 * mlp, atol=1e-6)


def test_a_warm_started_mlp_follows_its_gmf_through_new_events_and_users(log):
    is_old = (np.arange(len(log)) % 5 > 0) & (log.users < log.users.max())
    model = Recommender(NeuMF(factors=4, layers=1), epochs=3).fit(log.take(is_old))

    def vectors():
        return [model.network.get_layer(f"{half}_user").embeddings.numpy() for half in ("gmf", "mlp")]

    before, _, after = vectors(), model.update(log), vectors()
    assert len(after[1]) == len(before[1]) + 1
    gmf, mlp = (new[:-1] - old for old, new in zip(before, after, strict=True))
    # A rotation keeps the angle between any two users' moves.
    assert np.abs(gmf).max() > 1e-3
    np.testing.assert_allclose(mlp @ mlp.T, 2**2 * gmf @ gmf.T, atol=1e-5)


@pytest.mark.parametrize(
    ("newest", "options", "added", "extra"),
    [(True, {}, 60, 15), (True, {}, 160, 5), (True, {"recency": False}, 10, 2), (False, {}, 10, 2)],
)
def test_a_continuation_favours_new_rows_only_where_they_are_the_newest(log, newest, options, added, extra):
    order = np.argsort(log.times if newest else -log.times)
    model = Recommender(GMF(factors=2), epochs=1, **options).build(log.take(order[:-added]))
    model.scorer.validation_stats = ValidationStats(is_future=True)
    (record,) = model.update(log).records
    assert record["examples"] == (960 + added * extra) * (1 + 8)


def test_fine_tuning_may_dip_and_recover_but_ends_when_it_keeps_falling(log, validated):
    neumf = Recommender(
        NeuMF(factors=2, layers=0, alpha=0.5), epochs=8, patience=2, warm_epochs=0, finetune_epochs=8
    )
    model, _ = validated(neumf, log, [*[0.1] * 16, 0.5, 0.2, 0.3, 0.6, 0.55, 0.5, 0.9])
    assert [record["validation"]["ndcg@10"] for record in model.records[16:]] == [0.2, 0.3, 0.6, 0.55, 0.5]


@pytest.mark.parametrize(
    ("scores", "alpha"),
    [([0.5, 0.504, 0.3, 0.1], 0.9), ([0.5, 0.504, 0.507, 0.5], 0.5), ([1, 2, 3, 4], 0.25)],
)
def test_a_neumf_keeps_both_halves_and_favours_gmf_unless_that_clearly_loses(log, validated, scores, alpha):
    model, _ = validated(Recommender(NeuMF(factors=4, layers=1), epochs=1), log, [0.9, 0.1, *scores])
    assert [record["stage"] for record in model.records] == ["gmf", "mlp"]
    h = model.network.get_layer("h").h.numpy()
    assert np.allclose(h[:4], alpha) and h[4:].all()
    assert model.summary()["settings"]["alpha"] == alpha


def test_an_mlp_starts_from_a_gmfs_strongest_directions(log):
    rows, validation = ncf_tf.split(log, "random")
    neumf = Recommender(NeuMF(gmf_factors=8, widths=[4]), epochs=5)

    class StillMLP(keras.callbacks.LearningRateScheduler):
        def on_train_begin(self, logs=None):
            self.schedule = lambda _, rate: 0.0 if self.model.name == "mlp" else rate

    network = neumf.fit(rows, validation=validation, callbacks=[StillMLP(None)]).network
    p, q, mlp_p, mlp_q = (
        network.get_layer(name).embeddings.numpy()
        for name in ("gmf_user", "gmf_item", "mlp_user", "mlp_item")
    )
    # Eckart and Young: no four columns keep more of the two tables than their singular vectors do.
    kept = (np.linalg.svd(np.vstack([p, q]), compute_uv=False)[:4] ** 2).sum()
    assert (mlp_p**2).sum() + (mlp_q**2).sum() == pytest.approx(kept, rel=1e-4)


def test_a_loss_that_is_not_finite_stops_with_advice(log):
    with pytest.raises(TrainingError, match="lower --learning-rate"):
        Recommender(GMF(factors=4), learning_rate=1e30).fit(log)


def test_a_saved_neumf_goes_on_exactly_as_one_that_was_never_saved(log, tmp_path):
    some = log.take(np.arange(len(log)) % 5 > 0)
    model = Recommender(NeuMF(factors=2, layers=1, alpha=0.25), epochs=1, finetune_optimizer="sgd")
    model.fit_split(ValidationSplit(some), seed=0).save(tmp_path / "run")
    loaded = Recommender.load(tmp_path / "run").fit_more(log, "more")
    assert [record["stage"] for record in loaded.records[-2:]] == ["gmf-more", "more"]
    assert same_weights(loaded, model.fit_more(log, "more"))


def test_a_continuation_shrinks_with_the_new_events():
    schedules = [
        continuation.continuation_schedule(32, new, ValidationStats(100)) for new in (1000, 100, 40, 15, 1)
    ]
    efforts = [epochs * pace for epochs, pace in schedules]
    assert efforts[0] == efforts[1] > efforts[2] > efforts[3] > efforts[4] > 0


def test_a_new_pair_is_among_the_newest_though_an_old_one_comes_again_after_it():
    log = log_of([(user, item) for user in "uv" for item in "abca"], timestamp=[1, 2, 3, 4] * 2)
    for old, newest in ((log.take(log.times < 3), True), (log.take(log.times != 2), False)):
        assert continuation.are_newest(old, log, continuation.new_pairs(old, log)) == newest


def test_after_each_users_newest_pair_come_their_next_newest():
    log = log_of(
        [("u", f"i{n}") for n in range(30)] + [("idle", f"i{n}") for n in range(200)], timestamp=range(230)
    )
    is_new = continuation.new_pairs(log.take(log.times != 29), log)
    again = Counter(log.histories.times[continuation.oversampled_pairs(log, is_new, True, ValidationStats())])
    assert [again[time] for time in (29, 28, 24, 19, 9, 229)] == [15, 13, 7, 3, 0, 0]


def test_a_small_update_favours_the_newest_pairs_beside_its_own():
    log = log_of([(f"u{n % 7}", f"i{n}") for n in range(46)], timestamp=range(46))
    is_new, future = continuation.new_pairs(log.take(log.times != 20), log), ValidationStats(is_future=True)
    again = continuation.oversampled_pairs(log, is_new, True, future)
    assert Counter(log.histories.times[again]) == {20: 15, 44: 15, 45: 15}
    assert log.histories.times[continuation.oversampled_pairs(log, is_new, False, future)].tolist() == [
        20,
        20,
    ]


@pytest.mark.parametrize("split", ["time", "leave-one-out", "random"])
def test_what_was_held_out_is_measured_from_the_validation_rows(log, split):
    validation_stats = ValidationSplit.from_log(replace(log, split=split), 0, False).validation_stats
    assert (
        validation_stats == {"time": (96, True), "leave-one-out": (120, False), "random": (240, False)}[split]
    )


def test_a_job_too_large_for_memory_is_refused_with_an_estimate(log, monkeypatch):
    monkeypatch.setattr("ncf_tf.models.base.free_memory", lambda: 2**29)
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
    assert [record["validation"] for record in model.records] == [{}, {}]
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
    monkeypatch.setattr("ncf_tf.models.neural.MANY_ITEMS", many)
    rows, validation = ncf_tf.split(log, "time")
    model = Recommender(settings, epochs=1, pretrain=False).fit(rows, validation=validation)
    (record,) = model.records
    assert record["protocol"] == protocol
    # The catalogue is smaller than the sample, so the sample holds every rival.
    assert record["validation"]["ndcg@10"] == pytest.approx(
        ncf_tf.evaluate(model, validation)["full"]["ndcg@10"]
    )


@pytest.mark.parametrize(("batch_size", "same"), [(256, True), (1024, False)])
def test_scaling_adams_memory_leaves_the_papers_batch_alone(log, batch_size, same):
    def weights(**options):
        model = Recommender(GMF(), "paper", batch_size=batch_size, epochs=1, **options)
        return model.fit(log).network.get_layer("h").h.numpy()

    assert np.array_equal(weights(), weights(scale_betas=False)) == same


def test_a_narrow_network_is_not_stopped_while_it_knows_only_popularity():
    train, test = ncf_tf.split(ncf_tf.load("demo"), seed=8)
    model = Recommender(GMF(factors=8), epochs=20).fit(train, seed=8)
    scores = [record["validation"]["ndcg@10"] for record in model.records if record["validation"]]
    assert max(scores[:8]) < 0.05 and ncf_tf.evaluate(model, test)["full"]["ndcg@10"] > 0.15

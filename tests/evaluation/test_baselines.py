import numpy as np
import pytest

from ncf_tf import data
from ncf_tf.common.errors import SettingsError
from ncf_tf.data.synthetic import demo
from ncf_tf.evaluation import BASELINES, Holdout, fit_baselines, rank_full, validation_holdout
from ncf_tf.evaluation.baselines import cooccurrence, counting, fitting, item_item
from ncf_tf.evaluation.baselines.recipe import Rows, climb
from ncf_tf.evaluation.ranking import rank_all


def fit(train, names=None, allow_repeats=False):
    baselines = fit_baselines(train, k=10, seed=0, allow_repeats=allow_repeats, names=names)
    return {baseline.name: baseline for baseline in baselines}


def scores(recipe, log, allow_repeats=False, **settings):
    return recipe(Rows(log.histories, allow_repeats, 0)).build(**settings)(np.arange(len(log.user_ids)))


def ridge_weights(x, l2):
    """EASE from its definition: one ridge regression for each item on all the others."""
    weights = np.zeros((x.shape[1], x.shape[1]))
    for item, others in enumerate(~np.eye(x.shape[1], dtype=bool)):
        a = x[:, others].astype(float)
        weights[others, item] = np.linalg.solve(a.T @ a + l2 * np.eye(a.shape[1]), a.T @ x[:, item])
    return weights


def test_ease_equals_ridge_regressions(generated, monkeypatch):
    monkeypatch.setattr(cooccurrence, "_PAIRS_PER_BLOCK", 500)
    log = generated(tastes=3)
    x, weights = log.histories.matrix().toarray(), ridge_weights(log.histories.matrix().toarray(), 20)
    assert np.allclose(scores(item_item.ease, log, l2=20), x @ weights, atol=1e-4)
    recent = log.histories.matrix(0.1 + 2 ** (-log.histories.ages / 5)).toarray()
    assert np.allclose(
        scores(item_item.ease_recency, log, l2=20, half_life=5, floor=0.1), recent @ weights, atol=1e-4
    )


def test_ease_on_a_large_catalogue_keeps_the_popular_items_and_says_so(generated, monkeypatch):
    monkeypatch.setattr(cooccurrence, "MOST_EASE_ITEMS", 20)
    monkeypatch.setattr(cooccurrence, "_PAIRS_PER_BLOCK", 100)
    log = generated(tastes=3)
    x = log.histories.matrix().toarray()
    head = np.argsort(-x.sum(axis=0), kind="stable")[:20]
    expected = np.zeros_like(x)
    expected[:, head] = x[:, head] @ ridge_weights(x[:, head], 20)
    assert np.allclose(scores(item_item.ease, log, l2=20), expected, atol=1e-4)
    assert fit(log, ["ease"])["ease"].notes == ("Limited to the 20 most popular of 60 items.",)


def test_long_histories_are_sampled_when_pairs_are_too_many(generated, monkeypatch):
    monkeypatch.setattr(cooccurrence, "MOST_PAIRS", 300 * 5**2)
    histories = generated(each=30).histories
    before = histories.items.copy()
    pairs = cooccurrence.count_pairs(histories, seed=0)
    assert pairs.gram.trace() == pytest.approx(300 * 5, rel=0.1)
    assert "about 5 items" in pairs.notes[0]
    assert np.array_equal(histories.items, before)


def test_item_knn_equals_a_dense_calculation(generated, monkeypatch):
    monkeypatch.setattr(cooccurrence, "MOST_NEIGHBOURS", 7)
    log = generated(users=900, items=30)
    x = log.histories.matrix().toarray()
    counts = x.sum(axis=0)
    cosines = x.T @ x / (np.sqrt(np.outer(counts, counts)) + 10)
    np.fill_diagonal(cosines, 0)
    cosines[cosines < np.sort(cosines)[:, [-5]]] = 0
    expected = x @ cosines * (counts / counts.mean()) ** 0.3
    assert np.allclose(
        scores(item_item.item_knn, log, neighbours=5, popularity_power=0.3), expected, atol=1e-4
    )


def test_recent_popularity_prefers_what_is_popular_now(written):
    log = written(ann="a", bob="a", cat="a", dan="b", eve="b")
    assert scores(counting.popularity, log)[0].tolist() == [3, 2]
    assert scores(counting.recent_popularity, log, half_life=0.2)[0] == pytest.approx(
        [7 / 16, 3 / 2], rel=0.01
    )


def test_buy_again_orders_by_count_and_recency_then_popularity(written):
    log = written(ann="bbbca", bob="de", cat="e")
    ann = scores(counting.buy_again, log, True, half_life=10, floor=0.1)[0]
    assert "".join(log.item_ids[np.argsort(-ann)]) == "baced"


@pytest.mark.parametrize("peak", [(1, 5), (3, 3), (5, 2)])
def test_the_search_finds_a_single_peak(peak):
    def quality(settings):
        return 10 - abs(settings["a"] - peak[0]) - abs(settings["b"] - peak[1])

    assert climb({"a": range(1, 6), "b": range(1, 6)}, quality) == ({"a": peak[0], "b": peak[1]}, 10)


def test_which_baselines_run(generated):
    timed, untimed = generated(), generated(timed=False)
    assert list(fit(timed)) == ["popularity", "recent-popularity", "item-knn", "ease", "ease-recency"]
    assert list(fit(untimed, allow_repeats=True)) == ["popularity", "buy-again", "item-knn", "ease"]
    assert list(fit(untimed, ["ease-recency"])) == list(fit(timed, [])) == ["popularity"]


def test_unknown_and_uninstalled_baselines_are_refused(generated, monkeypatch):
    with pytest.raises(SettingsError, match=r"'slim'.*item-knn"):
        fit(generated(), ["slim"])
    monkeypatch.setattr(fitting, "find_spec", lambda name: None)
    with pytest.raises(SettingsError, match=r"ncf-tf\[implicit\]"):
        fit(generated(), ["als"])


@pytest.mark.parametrize("name", ["item-knn", "ease", "ease-recency", "als", "bpr"])
def test_personal_baselines_learn_tastes_and_follow_the_seed(generated, name):
    train, test = data.split(generated(items=120, each=14, tastes=6), seed=0, allow_repeats=False)
    baselines, holdout = fit(train, [name]), Holdout.build(train, test)
    ndcg = {key: rank_full(b.scorer, holdout, 10).means()["ndcg@10"] for key, b in baselines.items()}
    assert ndcg[name] > 2 * ndcg["popularity"]
    assert baselines[name].validation_ndcg > baselines["popularity"].validation_ndcg
    assert np.array_equal(
        baselines[name].scorer(holdout.users), fit(train, [name])[name].scorer(holdout.users)
    )


@pytest.mark.parametrize("allow_repeats", [False, True])
def test_a_log_too_small_for_validation_still_gets_every_baseline(written, allow_repeats):
    for baseline in fit(written(ann="a", bob="b"), BASELINES, allow_repeats).values():
        result = baseline.scorer(np.array([1, 0, 1]))
        assert baseline.validation_ndcg is None
        assert (result.shape, result.dtype) == ((3, 2), np.float32)
        assert np.isfinite(result).all()


@pytest.mark.parametrize("sampled", [False, True])
def test_baselines_are_tuned_for_the_protocol_asked_for(sampled):
    train, _ = data.split(demo(users=150, items=300, events=4000), "leave-one-out")
    (popular,) = fit_baselines(train, k=10, seed=0, allow_repeats=False, names=[], sampled=sampled)
    rows, holdout = validation_holdout(train, seed=0, allow_repeats=False, sampled=True)
    rankings, _ = rank_all(counting.popularity(Rows(rows.histories, False, 0)).build(), holdout, 10)
    full, among_few = (rankings[protocol].means()["ndcg@10"] for protocol in ("full", "sampled"))
    assert full < among_few
    assert popular.validation_ndcg == pytest.approx(among_few if sampled else full)

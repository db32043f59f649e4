"""The baselines, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

import ncf_tf
from ncf_tf import SettingsError, data
from ncf_tf.evaluation.protocol import rank_sampled
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models import BASELINES, ease, factorisation, item_knn, item_to_item, next_item
from ncf_tf.models.baseline import Counts, climb
from ncf_tf.models.scorer import Users
from ncf_tf.training.loop import Session


def fit(train, names=None, allow_repeats=False):
    """The baselines' entries in metrics.json. What they are tested on does not matter."""
    test = replace(train, items=train.items[::-1])
    return ncf_tf.compare(
        ncf_tf.Popularity(), train, test, baselines=names, allow_repeats=allow_repeats
    ).metrics["baselines"]


def scores(model, log, allow_repeats=False):
    """From SciPy's product, which the traced graph must equal."""
    scorer = model.fit(ValidationSplit(log), Session(allow_repeats=allow_repeats))
    users = np.arange(len(log.user_ids))
    traced = tf.function(lambda users: scorer.scores(scorer.query(users)), autograph=False)
    np.testing.assert_allclose(traced(Users.of(log.histories, users)), scorer.user_scores(users), atol=1e-5)
    return scorer.user_scores(users)


def whole(model, log):
    """The item-by-item matrix that a run would save, in full."""
    saved = model.fit(ValidationSplit(log), Session()).state().arrays
    matrix = np.zeros((len(log.item_ids),) * 2)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], saved["columns"]), saved["values"])
    return matrix


def ridge_weights(x, l2):
    """EASE from its definition: one ridge regression for each item on all the others."""
    found = np.zeros((x.shape[1], x.shape[1]))
    for item, others in enumerate(~np.eye(x.shape[1], dtype=bool)):
        a = x[:, others].astype(float)
        found[others, item] = np.linalg.solve(a.T @ a + l2 * np.eye(a.shape[1]), a.T @ x[:, item])
    return found


@pytest.fixture
def large_catalogue(monkeypatch):
    for name, value in {"MOST_EXACT": 30, "CORE": 10, "HALO": 12, "MOST_KEPT": 25}.items():
        monkeypatch.setattr(ease, name, value)


def test_ease_equals_ridge_regressions(generated, small_blocks):
    log = generated(tastes=3)
    x = log.histories.matrix().toarray()
    assert np.allclose(scores(ncf_tf.EASE(l2=20), log), x @ ridge_weights(x, 20), atol=1e-4)
    recent = log.histories.matrix(0.1 + 2 ** (-log.histories.ages / 5)).toarray()
    found = scores(ncf_tf.RecencyEASE(l2=20, half_life=5, floor=0.1), log)
    assert np.allclose(found, recent @ ridge_weights(x, 20), atol=1e-4)


def test_blocks_give_the_whole_ease_where_they_can_hold_all_related_items(
    generated, small_blocks, large_catalogue
):
    log = generated(tastes=3)  # Three groups of 20 items, which share no user.
    x = log.histories.matrix().toarray()
    assert np.count_nonzero(whole(ncf_tf.EASE(l2=20), log), axis=1).max() <= 25
    assert np.allclose(scores(ncf_tf.EASE(l2=20), log), x @ ridge_weights(x, 20), atol=1e-4)
    assert fit(log, ["ease"])["ease"]["notes"] == []


def test_blocks_keep_each_items_largest_weights(generated, large_catalogue, monkeypatch):
    monkeypatch.setattr(ease, "MOST_KEPT", 4)
    log = generated(tastes=3)
    expected = ridge_weights(log.histories.matrix().toarray(), 20)
    expected[abs(expected) < np.sort(abs(expected))[:, [-4]]] = 0
    assert np.allclose(whole(ncf_tf.EASE(l2=20), log), expected, atol=1e-5)


def test_ease_says_when_it_leaves_items_out(generated, large_catalogue, monkeypatch):
    monkeypatch.setattr(ease, "MOST_PREDICTED", 20)
    log = generated(tastes=3)
    predicted = whole(ncf_tf.EASE(l2=20), log).any(0)
    assert set(np.flatnonzero(predicted)) == set(np.argsort(-log.histories.popularity, kind="stable")[:20])
    assert fit(log, ["ease"])["ease"]["notes"] == ["Limited to the 20 most popular of 60 items."]


def test_long_histories_are_sampled_when_pairs_are_too_many(generated, monkeypatch):
    monkeypatch.setattr(item_knn, "MOST_PAIRS", 300 * 5**2)
    log = generated(each=30)
    before = log.histories.items.copy()
    assert item_knn.ones(Counts(log.histories)).nnz == pytest.approx(300 * 5, rel=0.1)
    assert "about 5 items" in fit(log, ["item-knn"])["item-knn"]["notes"][0]
    assert np.array_equal(log.histories.items, before)


@pytest.mark.parametrize("width", [1, 7, 200])
def test_rows_of_any_length_keep_their_largest_weights_in_order(width):
    rng = np.random.default_rng(width)
    counts = rng.random((200, 200), np.float32) * (rng.random((200, 200)) < rng.random((200, 1)) ** 6)
    blocks = map(sparse.csr_array, np.split(counts, [1, 1, 90]))
    values, columns = item_to_item.largest(blocks, 200, width, lambda items, _, shared: shared * (items + 1))
    expected = counts * np.arange(1, 201)[:, None] * (1 - np.eye(200))
    assert np.allclose(values, -np.sort(-expected)[:, :width])
    assert np.allclose(np.take_along_axis(expected, columns, 1) * (values > 0), values)


def test_item_knn_equals_a_dense_calculation(generated, small_blocks, monkeypatch):
    monkeypatch.setattr(item_knn, "MOST_NEIGHBOURS", 7)
    log = generated(users=900, items=30)
    x = log.histories.matrix().toarray()
    weighted = x / np.sqrt(x.sum(1, keepdims=True))
    shared = (weighted / weighted[x > 0].mean()).T @ x
    cosines = shared / (np.sqrt(np.outer(shared.diagonal(), shared.diagonal())) + 10)
    np.fill_diagonal(cosines, 0)
    cosines[cosines < np.sort(cosines)[:, [-5]]] = 0
    counts = log.histories.matrix(log.histories.counts).toarray()
    expected = counts @ cosines * (x.sum(0) / x.sum(0).mean()) ** 0.3 + 2 * counts
    model = ncf_tf.ItemKNN(neighbours=5, popularity_power=0.3, own_weight=2)
    assert np.allclose(scores(model, log, allow_repeats=True), expected, atol=1e-4)


def test_next_item_equals_a_count_by_hand(generated, small_blocks, monkeypatch):
    monkeypatch.setattr(next_item, "WINDOW", 4)
    log = generated()
    histories, follows = log.histories, np.zeros((60, 60))
    for user in range(300):
        own = slice(*histories.indptr[user : user + 2])
        items = histories.items[own][np.argsort(histories.times[own])]
        for distance in range(1, 5):
            follows[items[:-distance], items[distance:]] += 1 / distance
    follows /= np.sqrt(np.outer(histories.popularity + 3, histories.popularity + 3))
    expected = histories.matrix(2 ** (-histories.ages / 2)) @ (follows + 0.25 * follows.T)
    found = scores(ncf_tf.NextItem(half_life=2, floor=0, backwards=0.25, popularity_power=0), log)
    assert np.allclose(found, expected, atol=1e-5)


def test_items_with_one_time_count_half_each_way_at_their_mean_distance(written):
    log = replace(written(ann="abc"), times=np.array([0.0, 0, 1]))
    expected = np.array([[0, 1 / 2, 1 / 1.5], [1 / 2, 0, 1 / 1.5], [0, 0, 0]]) / (1 + 3)
    assert np.allclose(whole(ncf_tf.NextItem(backwards=0), log), expected)
    assert np.allclose(whole(ncf_tf.NextItem(backwards=0.5), log), expected + 0.5 * expected.T)


def test_the_order_of_rows_in_a_large_basket_does_not_matter(generated):
    log = generated(users=20, each=90)
    log = replace(log, times=log.times % 2)
    shuffled = log.take(np.random.default_rng(0).permutation(len(log)))
    assert np.array_equal(scores(ncf_tf.LastItem(), log), scores(ncf_tf.LastItem(), shuffled))


def test_recent_popularity_prefers_what_is_popular_now(written):
    log = written(ann="a", bob="a", cat="a", dan="b", eve="b")
    assert scores(ncf_tf.Popularity(), log)[0] * 5 == pytest.approx([3, 2])
    assert scores(ncf_tf.RecentPopularity(half_life=0.2), log)[0] * 5 == pytest.approx(
        [7 / 16, 3 / 2], rel=0.01
    )


def test_buy_again_orders_by_count_and_recency_then_popularity(written):
    log = written(ann="bbbca", bob="de", cat="e")
    ann = scores(ncf_tf.BuyAgain(half_life=10, floor=0.1), log, allow_repeats=True)[0]
    assert "".join(log.item_ids[np.argsort(-ann)]) == "baced"


@pytest.mark.parametrize("peak", [(1, 5), (3, 3), (5, 2)])
def test_the_search_finds_a_single_peak(peak):
    def quality(settings):
        return 10 - abs(settings["a"] - peak[0]) - abs(settings["b"] - peak[1])

    assert climb({"a": range(1, 6), "b": range(1, 6)}, quality) == {"a": peak[0], "b": peak[1]}


def test_a_given_setting_stays_and_an_update_equals_a_fresh_fit(generated):
    log = generated(tastes=3)
    model = ncf_tf.Recommender(ncf_tf.RecencyEASE(l2=7)).fit(log.take(log.times < 2000))
    chosen = model.scorer.chosen
    assert chosen["l2"] == 7 and set(chosen) == {"l2", "half_life", "floor"}
    model.update(log.take(log.times >= 2000))
    assert np.array_equal(model.scores(np.arange(300)), scores(ncf_tf.RecencyEASE(**chosen), log))


def test_which_baselines_run(generated):
    timed, untimed = generated(), generated(timed=False)
    assert " ".join(fit(timed)) == "popularity recent-popularity item-knn ease ease-recency next-item"
    assert list(fit(untimed, allow_repeats=True)) == ["popularity", "buy-again", "item-knn", "ease"]
    assert list(fit(untimed, ["ease-recency"])) == list(fit(timed, [])) == ["popularity"]


def test_a_model_that_does_not_suit_the_log_is_refused(generated):
    with pytest.raises(SettingsError, match="next-item model needs a log with times"):
        ncf_tf.Recommender(ncf_tf.NextItem()).fit(generated(timed=False))
    with pytest.raises(SettingsError, match="--allow-repeats"):
        ncf_tf.Recommender(ncf_tf.BuyAgain()).fit(generated())
    with pytest.raises(SettingsError, match=r"'slim'.*item-knn"):
        fit(generated(), ["slim"])


def test_implicit_is_needed_to_fit_and_not_to_serve(generated, monkeypatch):
    pytest.importorskip("implicit")
    model = ncf_tf.Recommender(ncf_tf.ALS(factors=4, l2=1, alpha=2)).fit(generated())
    model.save("run")
    monkeypatch.setattr(factorisation, "find_spec", lambda name: None)
    assert np.array_equal(ncf_tf.Recommender.load("run").scores(np.arange(9)), model.scores(np.arange(9)))
    with pytest.raises(SettingsError, match=r"ncf-tf\[implicit\]"):
        fit(generated(), ["als"])


@pytest.mark.parametrize("name", ["item-knn", "ease", "ease-recency", "next-item", "als", "bpr"])
def test_personal_baselines_learn_tastes_and_follow_the_seed(generated, name):
    train, test = data.split(generated(items=120, each=14, tastes=6), seed=0, allow_repeats=False)
    first, second = (ncf_tf.compare(ncf_tf.Popularity(), train, test, baselines=[name]) for _ in range(2))
    own, popularity = (first.metrics["baselines"][key] for key in (name, "popularity"))
    assert own["full"]["ndcg@10"] > 2 * popularity["full"]["ndcg@10"]
    assert own["validation"]["ndcg@10"] > popularity["validation"]["ndcg@10"]
    assert own == second.metrics["baselines"][name]


@pytest.mark.parametrize("allow_repeats", [False, True])
def test_a_log_too_small_for_validation_still_gets_every_baseline(written, allow_repeats):
    model = ncf_tf.Recommender(ncf_tf.Popularity(), allow_repeats=allow_repeats).fit(
        written(ann="ac", bob="b")
    )
    names = [kind.name for kind in BASELINES]
    found = ncf_tf.evaluate(model, written(ann="b", bob="a"), baselines=names)["baselines"]
    assert set(names) - set(found) == {"content", "looked-at"} | (set() if allow_repeats else {"buy-again"})
    assert all(one["validation"] == {} and one["full"]["hr@10"] == 1 for one in found.values())


def test_baselines_are_tuned_for_the_protocol_asked_for():
    train, _ = data.split(data.demo(users=150, items=300, events=4000), "leave-one-out")
    split = ValidationSplit.from_log(train, 0, False)
    full, among_few = (
        ncf_tf.Popularity().validation_ndcg(replace(split, tunes_on_negatives=sampled), Session())
        for sampled in (False, True)
    )
    counts = split.rows.histories.popularity.astype(np.float32)
    expected = rank_sampled(lambda _, items: counts[items], split.holdout, 10)["ndcg@10"].mean()
    assert full < among_few == pytest.approx(expected)

import numpy as np
import pytest
import pytrec_eval

import ncf_tf
from ncf_tf import SettingsError, TrainingError, data, load
from ncf_tf.evaluation.assessment import Assessment
from ncf_tf.evaluation.holdout import Holdout, Negatives
from ncf_tf.evaluation.protocol import means, rank_full, rank_sampled


def pair_scorer(table):
    return lambda users, items: np.asarray(table, np.float32)[users[:, None], items]


def test_metrics_by_hand(written, table_scorer):
    holdout = Holdout.build(written(ann="a", bob="bcde"), written(ann="cez"))
    # Ann has seen a, so her list is b, c, d, e. Nobody can find z.
    found = means(rank_full(table_scorer([[9, 4, 3, 2, 1]]), holdout, 3))
    ndcg = (1 / np.log2(3)) / (1 + 1 / np.log2(3) + 1 / 2)
    assert found == pytest.approx(
        {"hr@3": 1, "ndcg@3": ndcg, "recall@3": 1 / 3, "precision@3": 1 / 3, "mrr@3": 1 / 2}
    )


def test_several_values_of_k_give_what_each_gives_alone(generated, table_scorer):
    train = generated(0, 60, 150, 12)
    holdout = Holdout.build(train, generated(1, 70, 170, 5))
    scorer = table_scorer(np.random.default_rng(0).integers(30, size=(60, len(train.item_ids))))
    alone = [means(rank_full(scorer, holdout, k)) for k in (5, 40)]
    assert means(rank_full(scorer, holdout, [5, 40])) == alone[0] | alone[1]


@pytest.mark.parametrize("k", [1, 10, 500])
@pytest.mark.parametrize("allow_repeats", [False, True])
@pytest.mark.parametrize("protocol", ["full", "sampled"])
def test_metrics_equal_trec_eval(generated, table_scorer, small_blocks, protocol, allow_repeats, k):
    train, test = generated(0, 60, 150, 12), generated(1, 70, 170, 5)
    table = np.random.default_rng(k).integers(30, size=(60, len(train.item_ids)))  # Many ties.
    holdout = Holdout.build(train, test, allow_repeats=allow_repeats, negatives=Negatives())

    truth, run = {}, {}
    for row, user in enumerate(holdout.users):
        name = train.user_ids[user]
        hidden = set() if allow_repeats else set(train.item_ids[train.items[train.users == user]])
        wanted = set(test.item_ids[test.items[test.user_ids[test.users] == name]]) - hidden
        drawn = set(train.item_ids[holdout.negatives[row]])
        rivals = set(train.item_ids) - hidden if protocol == "full" else drawn
        scores = {
            item: float(score) - 0.5 * (item in wanted)
            for item, score in zip(train.item_ids, table[user], strict=True)
            if item in rivals or item in wanted
        }
        truth[name] = dict.fromkeys(wanted, 1)
        run[name] = dict(sorted(scores.items(), key=lambda pair: -pair[1])[:k])
    names = {"hr": f"success_{k}", "ndcg": f"ndcg_cut_{k}", "recall": f"recall_{k}", "precision": f"P_{k}"}
    names["mrr"] = "recip_rank"
    expected = pytrec_eval.RelevanceEvaluator(truth, set(names.values())).evaluate(run)

    assessment = Assessment(train, test, k=k, allow_repeats=allow_repeats, negatives=Negatives())
    in_one_pass = assessment.figures(table_scorer(table))[0][protocol]
    if protocol == "full":
        alone = rank_full(table_scorer(table), holdout, k)
    else:
        alone = rank_sampled(pair_scorer(table), holdout, k)
    for ours, theirs in names.items():
        values = [expected[name][theirs] for name in truth]
        assert alone[f"{ours}@{k}"] == pytest.approx(values)
        assert in_one_pass[f"{ours}@{k}"] == pytest.approx(np.mean(values))


def test_a_constant_scorer_gets_no_hits(generated, table_scorer):
    holdout, table = Holdout.build(generated(0), generated(1), negatives=Negatives()), np.ones((300, 60))
    assert set(means(rank_full(table_scorer(table), holdout, 10)).values()) == {0}
    assert set(means(rank_sampled(pair_scorer(table), holdout, 10)).values()) == {0}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_non_finite_score_is_an_error(written, table_scorer, bad):
    holdout = Holdout.build(written(ann="a", bob="bc"), written(ann="b"), negatives=Negatives())
    with pytest.raises(TrainingError, match="finite"):
        rank_full(table_scorer([[0, bad, 0]]), holdout, 1)
    with pytest.raises(TrainingError, match="finite"):
        rank_sampled(pair_scorer([[0, bad, 0]]), holdout, 1)


def test_no_users_give_no_figures(written):
    holdout = Holdout.build(written(ann="a"), written(bob="a"), negatives=Negatives())
    assert len(holdout) == 0
    assert (
        means(rank_full(None, holdout, 10))
        == means(rank_sampled(lambda _, items: 1.0 * items, holdout, 10))
        == {}
    )


def test_k_must_be_positive(written):
    with pytest.raises(SettingsError, match="at least 1"):
        ncf_tf.evaluate(
            ncf_tf.Recommender(ncf_tf.Popularity()).fit(written(ann="ac", bob="b")), written(ann="b"), 0
        )


def test_popularity_on_the_ncf_split(real_data):
    train, test = data.split(load(real_data / "ncf/ml-1m"), seed=0, allow_repeats=False)
    counts = np.bincount(train.items).astype(np.float32)
    holdout = Holdout.build(train, test, negatives=Negatives())
    full = means(rank_full(lambda users: np.tile(counts, (len(users), 1)), holdout, 10))
    sampled = means(rank_sampled(lambda _, items: counts[items], holdout, 10))
    figures = [found[metric] for found in (sampled, full) for metric in ("hr@10", "ndcg@10")]
    assert figures == pytest.approx([0.4531, 0.2541, 0.0414, 0.0204], abs=5e-5)

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import ncf_tf
from ncf_tf import data
from ncf_tf.evaluation.assessment import Assessment
from ncf_tf.evaluation.holdout import Negatives
from ncf_tf.evaluation.verdict import judge, paired_difference

OPTIONS = {"k": 10, "allow_repeats": False}


def assessed(train, test, popularity, **options):
    assessment = Assessment(train, test, **{**OPTIONS, "negatives": None, **options})
    assessment.add_baseline("popularity", popularity, notes=[])
    return assessment


def test_the_paired_interval_equals_scipys():
    a, b = np.random.default_rng(0).random((2, 40))
    expected = ((a - b).mean(), *stats.ttest_rel(a, b).confidence_interval())
    assert paired_difference(a, b) == pytest.approx(expected)


@pytest.mark.parametrize("n", [0, 1])
def test_fewer_than_two_users_rule_nothing_out(n):
    assert paired_difference(np.ones(n), np.zeros(n))[1:] == (-1, 1)


@pytest.mark.parametrize(
    ("users", "shift", "outcome"),
    [(200, 0.1, "better"), (200, 0, "no different"), (200, -0.1, "worse"), (49, 0.3, "too few users")],
)
def test_the_verdict_is_against_the_best_baseline(users, shift, outcome):
    strong = np.random.default_rng(0).uniform(0.2, 0.6, users)
    model = strong + shift + np.resize([0.05, -0.05], users)
    verdict = judge("neumf", model, {"weak": strong / 4, "strong": strong}, k=10)
    assert (verdict["outcome"], verdict["baseline"]) == (outcome, "strong")
    assert ("better" in verdict["text"].lower()) == (outcome == "better")
    if shift:
        assert verdict["command"] == ("ncf-tf train --model strong" if shift < 0 else None)
        assert verdict["text"].endswith("ncf-tf train --model strong") == (outcome == "worse")


def test_beating_a_limited_baseline_is_not_called_better(written, table_scorer):
    users = [f"u{number}" for number in range(60)]
    train, test = written(**dict.fromkeys(users, "a"), zed="bc"), written(**dict.fromkeys(users, "b"))
    right, wrong = (table_scorer([row] * 61) for row in ([0, 1, 0], [0, 0, 1]))

    def verdict(*notes):
        assessment = assessed(train, test, wrong)
        assessment.add_baseline("ease", wrong, notes=notes)
        return assessment.of({"own": right})["verdict"]

    assert verdict()["outcome"] == "better"
    limited = verdict("Limited to some items.")
    assert limited["outcome"] == "inconclusive"
    assert "better" not in limited["text"] and "ease in full" in limited["text"]


def test_a_baseline_is_not_compared_with_itself():
    ndcg = np.linspace(0, 1, 60)
    baselines = {"popularity": ndcg / 2, "ease": ndcg}
    assert "itself the best baseline" in judge("ease", ndcg, baselines, k=10)["text"]
    badly_set = judge("ease", ndcg * 0.7, baselines, k=10, allow_repeats=True)
    assert badly_set["command"] == "ncf-tf train --model ease --allow-repeats"


def test_a_lone_baseline_is_not_called_the_best():
    text = judge("neumf", np.linspace(0.5, 1, 60), {"popularity": np.zeros(60)}, k=10)["text"]
    assert "better than popularity" in text and "best" not in text


@pytest.mark.parametrize("seed", range(5))
def test_without_personal_signal_a_model_is_not_called_better(generated, seed):
    train, test = data.split(generated(seed), seed=0, allow_repeats=False)
    result = ncf_tf.compare(ncf_tf.ItemKNN(neighbours=30), train, test).metrics
    assert result["verdict"]["outcome"] in ("no different", "worse")
    assert list(result["test"]) == ["full"]


def test_figures_by_hand(written, table_scorer):
    train, test = written(ann="a", bob="a", cat="bcd"), written(ann="b", bob="c", cat="a")
    personal = table_scorer([[9, 1, 0, 0], [9, 0, 1, 0], [1, 9, 9, 9]])
    result = assessed(train, test, table_scorer([[0, 1, 0, 0]] * 3), k=1).of({"own": personal})
    own, other = result["models"]["own"], result["baselines"]["popularity"]
    assert result["test"]["full"]["hr@1"] == 1
    assert own["catalogue"] == pytest.approx({"coverage": 3 / 4, "concentration": 1 / 3, "gini": 1 / 4})
    assert other["catalogue"] == pytest.approx({"coverage": 2 / 4, "concentration": 2 / 3, "gini": 7 / 12})
    assert other["most_recommended"] == pytest.approx({"b": 2 / 3, "a": 1 / 3})
    assert other["by_history"] == [0.5, 1]
    assert result["evaluated"]["history_groups"] == [
        {"shortest": 1, "longest": 1, "users": 2},
        {"shortest": 3, "longest": 3, "users": 1},
    ]


def test_a_sample_is_declared_and_each_user_is_scored_once(generated, monkeypatch):
    monkeypatch.setattr("ncf_tf.evaluation.assessment.MOST_USERS", 70)
    train, asked = generated(0), []
    popularity = ncf_tf.Recommender(ncf_tf.Popularity()).fit(train).scores

    def model(users):
        asked.extend(users)
        return popularity(users)

    result = assessed(train, generated(1), popularity, negatives=Negatives()).of({"model": model})
    assert len(asked) == len(set(asked)) == result["evaluated"]["users"] == 70
    assert result["evaluated"]["sample"]
    assert result["test"]["sampled"] == result["baselines"]["popularity"]["sampled"]


@pytest.mark.parametrize("evaluable", [0, 1])
def test_next_to_no_users_still_give_strict_json(written, evaluable):
    train = written(ann="ab", bob="bc")
    test = written(ann="c") if evaluable else replace(written(eve="a"), negatives={"eve": ("b",)})
    result = ncf_tf.compare(ncf_tf.Popularity(), train, test).metrics
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert (result["verdict"]["outcome"], result["verdict"]["users"]) == ("too few users", evaluable)

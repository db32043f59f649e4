"""Metrics for each user, paired tests, and the choices that a paper's protocol needs."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, command, log_of
from hypothesis import given, settings
from hypothesis import strategies as st

import ncf_tf
from ncf_tf import DataError, ItemKNN, Popularity, Recommender, SettingsError
from ncf_tf.evaluation.holdout import Holdout, Negatives


@pytest.fixture(scope="module")
def halves():
    return ncf_tf.split(ncf_tf.load(clubs(items=160, events=20)), "leave-one-out")


@pytest.mark.parametrize("baselines", [False, "popularity"])
def test_each_users_metrics_follow_from_their_list(halves, baselines):
    train, test = halves
    model = Recommender(ItemKNN()).fit(train)
    found = ncf_tf.evaluate(model, test, per_user=True, baselines=baselines)
    hits = model.recommend(train.user_ids).merge(test.to_frame()).set_index("user_id")["rank"]
    expected = (1 / np.log2(hits + 1)).reindex(train.user_ids, fill_value=0)
    np.testing.assert_allclose(found["per_user"]["ndcg@10"][expected.index], expected)
    assert found["per_user"].mean().to_dict() == pytest.approx(found["full"])
    assert found["per_user_sampled"].mean().to_dict() == pytest.approx(found["sampled"])


def test_a_paired_test_by_hand():
    first = pd.DataFrame({"ndcg@5": [0.5, 0.4, 0.9]}, list("abc"))
    second = pd.DataFrame({"ndcg@5": [0.6, 0.2, 0.4]}, list("cba"))
    # The differences are 0.1, 0.2 and 0.3, so t = 2√3. With two degrees of freedom, p = 1 - t / √(2 + t²).
    margin = 4.302653 * 0.1 / 3**0.5
    expected = ("ndcg@5", 0.2, 0.2 - margin, 0.2 + margin, 1 - (12 / 14) ** 0.5, 3)
    assert ncf_tf.paired_test(first, second) == pytest.approx(expected, abs=1e-6)
    assert ncf_tf.paired_test(first, first).p_value == 1
    with pytest.raises(DataError, match="only one of the tables"):
        ncf_tf.paired_test(first, second[:2])
    with pytest.raises(SettingsError, match="no hr@5"):
        ncf_tf.paired_test(first, second, "hr@5")


def test_any_two_of_a_comparison_can_be_tested(halves):
    found = ncf_tf.compare([ItemKNN(), ncf_tf.EASE()], *halves, baselines=["ease"], seeds=[0, 1])
    gap = ncf_tf.paired_test(found.per_user("item-knn"), found.per_user("popularity"))
    table = found.table()["ndcg@10"]
    assert gap.mean == pytest.approx(table["item-knn"] - table["popularity"]) and gap.p_value < 0.01
    assert len(found.per_user("ease, baseline", "sampled")) == 120
    with pytest.raises(SettingsError, match="no 'gmf' here"):
        found.per_user("gmf")


def test_the_negatives_do_not_depend_on_a_models_seed(halves):
    train, test = halves
    models = [Recommender(Popularity()).fit(train, seed) for seed in (0, 1)]
    found = [
        ncf_tf.evaluate(model, test, baselines=beside)["sampled"]
        for model in models
        for beside in (False, True)
    ]
    found += [ncf_tf.compare(Popularity(), train, test, seeds=[2], baselines=[]).metrics["test"]["sampled"]]
    assert all(each == pytest.approx(found[0]) for each in found)


def test_the_number_of_negatives_can_be_chosen_under_any_split():
    train, test = ncf_tf.split(ncf_tf.load(clubs()), "random")
    model = Recommender(Popularity()).fit(train)
    assert "sampled" not in ncf_tf.evaluate(model, test)
    assert ncf_tf.evaluate(model, test, test_negatives=9)["sampled"]["hr@10"] == 1
    everything = ncf_tf.evaluate(model, test, test_negatives=40, test_sampling="popularity")
    assert everything["sampled"] == pytest.approx(everything["full"])
    with pytest.raises(SettingsError, match="test_sampling cannot be"):
        ncf_tf.evaluate(model, test, test_sampling="hard")


def test_negatives_by_popularity_come_in_proportion(written):
    users = [f"u{n}" for n in range(3000)]
    train = written(**dict.fromkeys(users, "a"), v="bcd", w="cd", x="dz", y="d", z="d")
    test = written(**dict.fromkeys(users, "z"), negatives=dict.fromkeys(users, ("b",)))
    wanted = Negatives(test_negatives=1, test_sampling="popularity")
    drawn = Counter(train.item_ids[Holdout.build(train, test, negatives=wanted).negatives.ravel()])
    assert {item: n / 3000 for item, n in drawn.items()} == pytest.approx(
        {"b": 1 / 8, "c": 2 / 8, "d": 5 / 8}, abs=0.025
    )


@pytest.mark.parametrize(("how", "share"), [("time", 0.3), ("random", 0.5)])
def test_the_test_share(how, share):
    log = ncf_tf.load(clubs())
    assert len(ncf_tf.split(log, how, test_share=share)[1]) == pytest.approx(share * len(log), abs=1)


@pytest.mark.parametrize(
    ("how", "share"), [("time", 0), ("time", 20), ("time", "0.2"), ("leave-one-out", 0.2)]
)
def test_a_test_share_that_cannot_hold_is_refused(how, share):
    with pytest.raises(SettingsError, match="--test-share"):
        ncf_tf.split(ncf_tf.load(clubs()), how, test_share=share)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from("uvwxyz")), min_size=8), st.integers(1, 3)
)
def test_the_k_core_is_what_is_left_when_rare_ids_go_one_by_one(pairs, k):
    core = set(pairs)
    while rare := [name for name, n in Counter(name for pair in core for name in pair).items() if n < k]:
        core = {pair for pair in core if rare[0] not in pair}
    if not core:
        with pytest.raises(DataError, match="Lower --k-core"):
            ncf_tf.k_core(log_of(pairs), k)
        return
    kept = ncf_tf.k_core(log_of(pairs), k).to_frame()
    assert set(zip(kept.user_id, kept.item_id, strict=True)) == core


def test_the_same_from_the_command_line(stub_exports, capsys):
    events = clubs()
    pd.concat([events, events[:1].assign(user_id="rare")]).to_csv("log.csv", index=False)
    options = ["--k-core", 2, "--test-share", 0.25, "--test-negatives", 20, "--test-sampling", "popularity"]
    assert command("train", "--data", "log.csv", "--model", "item-knn", "--out", "run", *options) == 0
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    assert metrics["data"]["rows_dropped"] == {"outside the 2-core": 1}
    assert metrics["evaluated"]["targets"] == 240
    assert "among 20 negatives (popularity)" in capsys.readouterr().out

    clubs(seed=1).to_csv("later.csv", index=False)
    assert command("evaluate", "run", "--data", "later.csv", "--per-user", "users.csv") == 0
    assert f"{pd.read_csv('users.csv', index_col='user_id')['ndcg@10'].mean():.4f}" in capsys.readouterr().out


def test_the_verdict_says_when_order_is_what_the_model_lacks():
    steps = [(f"u{user}", f"i{(user + step) % 100}", step) for user in range(300) for step in range(12)]
    log = ncf_tf.load(pd.DataFrame(steps, columns=["user_id", "item_id", "timestamp"]))
    halves = ncf_tf.split(log, "leave-one-out")
    for model, says in ((Popularity(), True), (ncf_tf.RecentPopularity(), False)):
        verdict = ncf_tf.compare(model, *halves, baselines=["next-item"]).verdict
        assert verdict["outcome"] == "worse"
        assert ("ignores it" in verdict["text"] and "--model blend" in verdict["text"]) == says


def test_a_test_with_nothing_to_rank_is_refused(halves):
    train, _ = halves
    events = pd.concat([train.to_frame(), train.to_frame().assign(item_id="unheard of")])
    with pytest.raises(DataError, match="No test item can be ranked"):
        ncf_tf.evaluate(Recommender(Popularity()).fit(train), ncf_tf.load(events))


def test_usual_slips_name_their_remedy(halves):
    train, test = halves
    with pytest.raises(DataError, match=r"ncf_tf\.load"):
        ncf_tf.k_core(train.to_frame(), 5)
    with pytest.raises(SettingsError, match="load_model"):
        Recommender.from_network("neumf.keras", train)
    with pytest.raises(SettingsError, match="validation="):
        Recommender(Popularity()).fit(train, validation_data=test)
    with pytest.raises(SettingsError, match="per_user_sampled"):
        ncf_tf.evaluate(Recommender(Popularity()).fit(train), test, per_user="sampled")

from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf_tf import DataError, SettingsError, split
from ncf_tf.data import demo

ROWS = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from("vwxyz"), st.integers(0, 5), st.integers(2, 5)),
    max_size=25,
).map(lambda rows: [("a", "v", 0, 2), ("a", "w", 5, 2), *rows])


def test_the_time_cut_keeps_a_basket_whole(logged):
    times = [*range(17), 20, 20, 20]
    train, test = split(logged([("a", f"i{n}", time) for n, time in enumerate(times)]))
    assert (len(train), test.times.tolist(), train.split) == (17, [20] * 3, "time")
    assert list(test.item_ids) == ["i17", "i18", "i19"]
    assert not set(test.item_ids) & set(train.item_ids)


def test_test_rows_change_nothing_in_train(logged):
    early = [(f"u{n % 3}", f"i{n % 4}", n, 1 + n % 3) for n in range(9)]
    first, second = (
        split(logged([*early, last], "user item time rating"))[0]
        for last in (("u0", "i0", 9, 900), ("a", "b", 99, 2))
    )
    assert first.fingerprint() == second.fingerprint()
    for field in fields(first.histories):
        np.testing.assert_array_equal(*(getattr(log.histories, field.name) for log in (first, second)))


def test_leave_one_out_takes_the_latest_item_with_its_repeats(logged, events):
    log = logged([("a", "x", 1), ("a", "y", 2), ("a", "x", 3), ("b", "y", 4), ("b", "y", 5)])
    assert events(split(log, "leave-one-out")[1]) == [("a", "x", 1), ("a", "x", 3)]
    assert events(split(log, "leave-one-out", allow_repeats=True)[1]) == [("a", "x", 3), ("b", "y", 5)]


def test_the_seed_breaks_ties(logged):
    log = logged([("a", "x", 1), ("a", "y", 2), ("a", "z", 2)])
    assert {split(log, "leave-one-out", seed=seed)[1].item_ids[0] for seed in range(12)} == {"y", "z"}


def test_random_takes_a_fifth_of_each_users_items(logged):
    log = logged([(f"u{size:02}", item) for size in (1, 2, 10, 23) for item in range(size)], "user item")
    train, test = split(log)
    assert (train.split, train.histories.lengths.tolist()) == ("random", [1, 1, 8, 18])
    assert test.histories.lengths.tolist() == [1, 2, 5]


def test_positions_default_to_leave_one_out(logged):
    assert logged([("a", "x", 0), ("a", "y", 1)], "user item position").split == "leave-one-out"


def test_impossible_splits(logged):
    same_time = logged([("a", "x", 1), ("a", "y", 1)])
    assert split(same_time)[0].split == "random"
    with pytest.raises(DataError, match="same time"):
        split(same_time, "time")
    with pytest.raises(DataError, match="--time-col"):
        split(logged([("a", "x")], "user item"), "time")
    with pytest.raises(DataError, match="two items"):
        split(logged([("a", "x", 1), ("b", "y", 2)]), "random")
    with pytest.raises(SettingsError, match="leave-one-out"):
        split(same_time, "latest")


def test_train_with_one_time_left_can_be_split_again(logged):
    train, _ = split(logged([("a", "x", 1), ("a", "y", 1), ("a", "z", 2)]))
    assert [len(part) for part in split(train)] == [1, 1]


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(rows=ROWS, how=st.sampled_from(["time", "leave-one-out", "random"]), repeats=st.booleans())
def test_a_split_is_a_partition_that_ignores_row_order(rows, how, repeats, logged, events):
    log = logged(rows, "user item time rating")
    train, test = split(log, how, allow_repeats=repeats)
    assert sorted(events(train) + events(test)) == sorted(rows)
    shuffled = log.take(np.random.default_rng(0).permutation(len(log)))
    assert events(split(shuffled, how, allow_repeats=repeats)[1]) == events(test)
    for name in ("items", "strengths", "ages", "times", "counts"):
        np.testing.assert_array_equal(getattr(shuffled.histories, name), getattr(log.histories, name))
    if how == "time":
        assert train.times.max() < test.times.min()
    else:
        size = 3 if repeats else 2
        assert not {row[:size] for row in events(train)} & {row[:size] for row in events(test)}
        assert train.user_ids.equals(log.user_ids)


def test_the_demo_has_tastes_that_popularity_misses():
    log = demo()
    assert (len(log), len(log.user_ids), len(log.item_ids)) == (30_000, 1000, 400)
    assert log.origin.synthetic and "synthetic" in log.origin.name
    assert len(set(log.titles.values())) == 400
    assert demo().fingerprint() == log.fingerprint() != demo(seed=1).fingerprint()

    train, test = split(log)
    owned = train.histories.matrix().toarray()
    users, items = (
        train.user_ids.get_indexer(test.user_ids)[test.users],
        train.item_ids.get_indexer(test.item_ids)[test.items],
    )

    def hits(scores):
        best = np.argsort(np.where(owned, 1, -scores), axis=1)[:, :10]
        return (best[users] == items[:, None]).sum()

    assert hits(owned @ (owned.T @ owned)) > 3 * hits(owned.sum(0))


def test_a_count_that_restarts_for_each_user_is_split_for_each_user(logged):
    orders = [(user, f"i{n}", n) for user, last in enumerate([3, 3, 4, 20]) for n in range(1, last + 1)]
    assert split(logged(orders))[1].times.tolist() == [3, 3, 4, 20]
    assert logged([(user, item, n + 5 * user) for user, item, n in orders]).split == "time"

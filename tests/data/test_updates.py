"""Combining and storing logs."""

import numpy as np
import pytest

from ncf_tf import DataError, RunError
from ncf_tf.data import combine, demo, read_interactions, write_interactions


def test_an_overlapping_extract_adds_only_what_is_new(logged, events):
    old = logged([("b", "x", 1), ("b", "y", 2)], titles={"x": "Tea"})
    new = logged([("b", "y", 2), ("b", "y", 2), ("a", "w", 3), ("b", "x", 4)], titles={"w": "Jam"})
    both, added = combine(old, new)
    assert events(added) == [("a", "w", 3), ("b", "x", 4), ("b", "y", 2)]
    assert events(both) == [("a", "w", 3), ("b", "x", 1), ("b", "x", 4), ("b", "y", 2), ("b", "y", 2)]
    assert list(both.item_ids) == ["w", "x", "y"]
    assert both.titles == {"x": "Tea", "w": "Jam"}
    assert (both.origin.rows_read, both.origin.rows_dropped) == (6, {"already known": 1})
    again, added = combine(both, new)
    assert not len(added)
    assert (again.fingerprint(), again.summary()) == (both.fingerprint(), both.summary())


def test_overlapping_parts_make_the_whole():
    log = demo(users=20, items=16, events=300)
    early, late = (
        log.take(log.times < np.quantile(log.times, 0.7)),
        log.take(log.times > np.median(log.times)),
    )
    assert combine(early, late).whole.fingerprint() == log.fingerprint() != early.fingerprint()


def test_the_old_log_decides_whether_there_are_ratings(logged, events):
    rated, unrated = (
        logged([("a", "x", 4)], "user item rating"),
        logged([("a", "x"), ("a", "y")], "user item"),
    )
    assert events(combine(rated, unrated).whole) == [("a", "x", 4), ("a", "y", 0)]
    assert events(combine(unrated, rated).whole) == [("a", "x"), ("a", "y")]


def test_times_must_be_alike(logged):
    timed, untimed = logged([("a", "x", 1.7e9)]), logged([("a", "x")], "user item")
    with pytest.raises(DataError, match="has none"):
        combine(timed, untimed)
    with pytest.raises(DataError, match="--time-col none"):
        combine(untimed, timed)
    with pytest.raises(DataError, match="units differ"):
        combine(timed, logged([("a", "x", 1.7e12)]))


def test_a_stored_log_comes_back_exactly(logged, tmp_path):
    rows = [("007", "é", 1.25, 2.5, "buy"), ("NA", "7", 2, 0, "view"), ("", "7", 3, 1, "view")]
    full = logged(rows, "user item time quantity event", event_weights={"buy": 3}, titles={"é": "Thé"})
    for log in (full, logged([("a", "x")], "user item")):
        write_interactions(log, tmp_path / "log")
        back = read_interactions(tmp_path / "log")
        assert back.to_frame().equals(log.to_frame())
        assert back.fingerprint() == log.fingerprint()
        assert (back.origin, back.split, back.titles) == (log.origin, log.split, log.titles)


@pytest.mark.parametrize("name", ["events.parquet", "users.parquet", "interactions.json"])
def test_a_damaged_folder_is_refused(name, tmp_path):
    write_interactions(demo(users=5, items=8, events=20), tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(RunError, match="damaged"):
        read_interactions(tmp_path)

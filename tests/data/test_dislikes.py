"""A like, a dislike or neither: in one log, across a split, and through updates."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf_tf import DataError, SettingsError, load, split
from ncf_tf.data import combine, read_interactions, write_interactions
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.validation import ValidationSplit


def pairs(log, matrix):
    return " ".join(sorted(log.user_ids[u] + log.item_ids[i] for u, i in np.argwhere(matrix.toarray())))


def verdicts(log):
    return pairs(log, log.histories.matrix()), pairs(log, log.disliked)


@pytest.fixture
def story(logged):
    """One user's log from words such as `x:5`, an item and its value, in order of time."""

    def read(column, text, start=1, **options):
        cells = [word.split(":") for word in text.split()]
        rows = [("a", item, time, *values) for time, (item, *values) in enumerate(cells, start)]
        return logged(rows, f"user item time {column}", **options)

    return read


@pytest.mark.parametrize(
    ("column", "text", "options", "liked", "disliked"),
    [
        ("rating", "v:1 w:2 x:3 y:5 z:0", {}, "ax ay az", "av aw"),
        ("rating", "w:2.5 x:3 y:5", {}, "ax ay", "aw"),
        ("rating", "w:5 x:6 y:10", {}, "ax ay", "aw"),
        ("rating", "x:1 y:1", {}, "ax ay", ""),
        ("rating", "x:-1 y:1 z:0", {}, "ay", "ax"),
        ("rating", "w:-9.5 x:0.5 y:9.5", {}, "ax ay", "aw"),
        ("rating", "x:5 x:1 y:1 y:5 z:1 z:", {}, "ay", "ax az"),
        ("rating", "x:0 y:6 z:10", {"unrated": "none"}, "ay az", "ax"),
        ("rating", "x:-1 y:4 z:10", {}, "az", "ax ay"),
        ("rating", "x:-1 y:4 z:10", {"unrated": -1}, "ax az", "ay"),
        ("rating", "w: x:3 y:4 y: z:5 z:3", {"min_rating": 4}, "ay", "aw ax az"),
        ("rating", "x:1 y:2 z:5", {"min_rating": 2}, "ay az", "ax"),
        ("rating", "x:1 y:-1 z:5", {"dislikes": False}, "ax az", ""),
        ("rating", "x:1 y:3 z:400", {}, "ax ay az", ""),
        ("rating", "t:1 t:1 t:1 u:1 v:2 w:2 x:3 y:7", {}, "at au av aw ax ay", ""),
        ("weight", "x:1 y:5", {}, "ax ay", ""),
        ("quantity", "x:1 x:-1 y:2 y:-1 z:1 z:-1 z:1", {}, "ay az", "ax"),
        ("hours", "x:0.1 x:0.2 x:-0.3 y:1", {}, "ay", "ax"),
        ("plays", "x:9 x:1 y:1", {"min_rating": 5}, "ax", "ay"),
        ("liked", "x:1 x:0 y:1 z:0 z:1", {}, "ay az", "ax"),
        ("clicked", "x:1 x:0 y:0", {}, "ax", ""),
        ("score clicked", "x:-0.3:1 y:0.9:0", {}, "ax", ""),
        ("feedback_type", "w:like x:read y:dislike z:impression", {}, "aw ax", "ay"),
        ("event", "x:like x:unlike x:view y:Thumbs_Down y:like z:buy z:refund", {}, "ay", "ax az"),
        ("event", "x:meh y:dislike", {"event_weights": {"meh": -1, "dislike": 1}}, "ay", "ax"),
        ("event", "x:like y:dislike", {"dislikes": False}, "ax ay", ""),
        ("event rating", "x:purchase:1 y:purchase:5", {}, "ay", "ax"),
        ("event quantity", "x:buy:2 x:refund:1 y:buy:2 y:refund:2", {}, "ax", "ay"),
        ("status", "x:Complete y:Cancelled", {}, "ax", "ay"),
        ("thumbs", "x:up y:down", {}, "ax", "ay"),
        ("rating", "x:\N{THUMBS UP SIGN} y:\N{THUMBS DOWN SIGN}", {}, "ax", "ay"),
        ("rating", "x:4/5 y:1/5 z:5stars", {}, "ax az", "ay"),
        ("liked", "x:Y y:N", {}, "ax", "ay"),
        ("value", "x:+1 y:-1", {}, "ax", "ay"),
        ("feedback", "x:1 y:-1 z:0", {}, "ax", "ay"),
        ("feedback", "x:positive y:negative z:shared", {}, "ax az", "ay"),
        ("quantity review_score", "x:1:5 y:9:1", {}, "ax", "ay"),
        ("qty_ordered", "x:1 y:2 y:-2", {}, "ax", "ay"),
        ("rating", "t:1 u:1 v:1 w:1 x:2 y:2", {}, "at au av aw ax ay", ""),
        ("disliked", "x:0 y:1", {}, "ax", "ay"),
        ("quantity is_returned", "x:1:no y:2:yes", {}, "ax", "ay"),
        ("hours is_recommended", "x:2:true y:90:false", {}, "ax", "ay"),
        ("recommended", "w:0 x:0 y:0 z:1", {}, "aw ax ay az", ""),
        ("skipped", "x:False y:True", {}, "ax", ""),
        ("event", "w:refund_issued x:cancelled_by_user y:removed_from_cart z:ad_impression", {}, "", "aw ax"),
        ("event", "w:return_visit x:view_return_policy y:partial_refund z:swipe_left", {}, "aw ax ay", "az"),
        ("title", "x:Up y:Returner", {}, "ax ay", ""),
    ],
)
def test_what_events_mean(story, column, text, options, liked, disliked):
    assert verdicts(story(column, text, **options)) == (liked, disliked)


def test_99_among_stars_asks(story):
    with pytest.raises(DataError, match="--unrated 99"):
        story("rating", "w:1 x:3 y:5 z:99")
    assert verdicts(story("rating", "w:1 x:3 y:5 z:99", unrated=99)) == ("ax ay az", "aw")


def test_one_mistyped_rating_does_not_move_the_scale(logged):
    rows = [(n, "x", 3 + n % 3) for n in range(300)] + [(0, "y", 44), (0, "z", 2)]
    log = logged(rows, "user item rating")
    assert pairs(log, log.disliked) == "0z"


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xyz"), st.integers(1, 4), st.integers(0, 5)))
)
def test_the_latest_rating_stands_and_the_lower_wins_a_tie(logged, rows):
    rows = [("c", "x", 9, 5), *rows]
    latest = {}
    for user, item, _, rating in sorted(rows, key=lambda row: (row[2], -row[3])):
        latest[user + item] = rating or latest.get(user + item, 5)
    expected = (" ".join(sorted(p for p, r in latest.items() if (r > 2) == like)) for like in (True, False))
    assert verdicts(logged(rows, "user item time rating")) == tuple(expected)


def test_the_papers_protocol_counts_every_rating(saved):
    text = "1\t10\t1\t900\n1\t11\t5\t950\n"
    for name in ("u.data", "toy.train.rating"):
        assert verdicts(load(saved(text, name))) == ("110 111", "")
        assert "Every rating counts" in str(load(saved(text, name)).summary()["notes"])
        for options in ({"min_rating": 4}, {"dislikes": True}):
            assert verdicts(load(saved(text, name), **options).for_papers()) == ("111", "110")
    assert verdicts(load(saved("user\titem\trating\ttime\n" + text)).for_papers()) == ("110 111", "")


def test_a_return_among_the_test_rows_does_not_reach_training(story):
    log = story("quantity", "x:1 y:1 x:-1")
    assert verdicts(log) == ("ay", "ax")
    assert verdicts(split(log)[0]) == ("ax ay", "")


@pytest.mark.parametrize("repeats", [False, True])
def test_targets_are_likes_on_the_training_scale_and_dislikes_stay_seen(logged, repeats):
    columns = "user item rating"
    rows = [("a", "v", 10), ("a", "w", 1), ("b", "x", 9), ("b", "y", 9), ("c", "x", 1)]
    train = logged(rows, columns)
    test = logged([("a", "w", 6), ("a", "x", 6), ("a", "y", 4), ("b", "v", 4), ("c", "v", 6)], columns)
    holdout = Holdout.build(train, test, allow_repeats=repeats)
    assert (holdout.users.tolist(), pairs(train, holdout.targets)) == ([0], "ax")
    assert pairs(train, holdout.seen) == ("aw" if repeats else "av aw")
    assert holdout.skipped["users whose test items are all dislikes"] == 1
    assert holdout.skipped["users with no training row"] == 1


@pytest.mark.parametrize(
    ("column", "first", "later", "liked", "disliked"),
    [
        ("quantity", "x:1 y:2", "x:-1 y:-1", "ay", "ax"),
        ("rating", "x:10 y:1", "x:4 y:6", "ay", "ax"),
        ("event", "x:view y:view", "x:dislike", "ay", "ax"),
        ("status", "x:shipped y:shipped", "x:returned", "ay", "ax"),
    ],
)
def test_an_update_changes_what_earlier_events_mean(story, tmp_path, column, first, later, liked, disliked):
    write_interactions(story(column, first), tmp_path)
    old = read_interactions(tmp_path)
    whole = combine(old, story(column, later, start=9, like=old)).whole
    write_interactions(whole, tmp_path)
    assert verdicts(read_interactions(tmp_path)) == (liked, disliked)
    assert not len(combine(whole, story(column, later, start=9, like=whole)).added)


def test_without_times_a_dislike_is_not_taken_for_a_known_event(logged):
    old, new = (logged([("a", "x", kind)], "user item event") for kind in ("view", "dislike"))
    assert verdicts(combine(old, new).whole) == ("", "ax")


def test_a_log_of_format_1_goes_on_under_its_own_rule(story, tmp_path):
    write_interactions(story("rating", "x:1 y:5"), tmp_path)
    about = json.loads((tmp_path / "interactions.json").read_text())
    kept = {key: about[key] for key in ("origin", "split", "quantities", "titles", "negatives")}
    (tmp_path / "interactions.json").write_text(json.dumps(kept))
    old = read_interactions(tmp_path)
    for options in ({}, {"like": old}):
        new = story("rating", "v:1 w:-1 z:5", start=9, **options)
        assert verdicts(combine(old, new).whole) == ("av ax ay az", "")
    with pytest.raises(SettingsError, match="Train afresh"):
        story("rating", "v:1", like=old, dislikes=True)


ROWS = [(f"u{n % 5}", f"i{n % 7}", 1 + n % 5, n) for n in range(34)] + [("rare", "odd", 5, 34)]


def as_text(rows):
    return "".join(f"{user}\t{item}\t{rating}\t{10**9 + time}\n" for user, item, rating, time in rows)


@pytest.mark.parametrize("route", ["time", "leave-one-out", "test file", "prefix"])
def test_no_test_row_changes_a_training_or_a_validation_row(route, saved, tmp_path, events):
    def learned(item, rating):
        least = {"min_user_events": 2, "min_item_events": 2}
        owners = ["rare"] * 2 + ["u0", "u1"] if route == "time" else [f"u{n}" for n in range(5)]
        last = [(user, item, rating, 99) for user in owners]
        if route == "prefix":
            saved(as_text(ROWS), "toy.train.rating"), saved(as_text(last), "toy.test.rating")
            log = load(tmp_path / "toy", **least)
        elif route == "test file":
            log = load(saved(as_text(ROWS)), test=saved(as_text(last), "test.csv"), **least)
        else:
            log = load(saved(as_text(ROWS + last)), **least)
        train = log.for_training() if log.given_test else split(log, route)[0]
        assert "odd" not in train.item_ids and "rare" not in train.user_ids
        validation = ValidationSplit.from_log(log if log.given_test else train, seed=0, allow_repeats=False)
        fit, holdout = validation.rows, validation.holdout
        assert len(fit) < len(train)
        return events(train), verdicts(train), events(fit), holdout.targets.toarray().tolist()

    assert learned("odd", 1) == learned("other", 10)


def test_the_saved_model_counts_events_over_all_the_rows(logged):
    log = logged([("a", "x", 1), ("b", "x", 2), ("a", "y", 3), ("b", "y", 4)], min_item_events=2)
    assert list(split(log)[0].item_ids) == ["x"]
    assert list(log.for_training().item_ids) == ["x", "y"]

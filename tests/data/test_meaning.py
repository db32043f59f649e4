"""Which rows count, and how much."""

import numpy as np
import pytest

from ncf_tf import DataError, load
from ncf_tf.data import check_trainable


def test_every_row_is_accounted_for(saved):
    text = "user,item,quantity,time\na,x,1,1\na,x,2,2\nb,y,0,3\n,x,1,4\n,,1,4\nb, ,1,5\nb,x,-1,6\nb,x,1,\n"
    summary = load(saved(text)).summary()
    assert summary == {
        "name": "log.csv",
        "synthetic": False,
        "rows_read": 8,
        "rows_dropped": {
            "no user": 2,
            "no item": 1,
            "no time": 1,
            "disliked or returned, so never learned as a like": 1,
        },
        "rows_merged": 1,
        "interactions": 2,
        "dislikes": 1,
        "users": 2,
        "items": 2,
        "new_items": 0,
        "targets": [],
        "notes": [
            "Took user from 'user', item from 'item', time from 'time', rating from 'quantity'.",
            "The numbers are amounts, not stars: each is a like, unless all of it is returned.",
            "Users are like 'a', 'b'. Items are like 'x', 'y'.",
        ],
    }


def test_zero_is_no_interaction_only_in_a_column_of_zeros_and_ones(logged):
    assert list(logged([("a", "x", 0), ("a", "y", 1)], "user item label").item_ids) == ["y"]
    assert list(logged([("a", "x", 0), ("a", "y", 2)], "user item rating").item_ids) == ["x", "y"]
    assert logged([("a", "x", 0)], "user item rating").histories.strengths.tolist() == [1]


def test_repeats_merge_into_the_latest_rating(logged):
    rows = [
        *[("a", "x", 1, 5), ("a", "x", 4, 2), ("a", "x", 4, 1), ("a", "x", 6, 0)],
        *[("a", "y", 3, 4), ("a", "z", 3, 0), ("b", "y", 9, 3)],
    ]
    histories = logged(rows, "user item time rating", dislikes=False).histories
    assert histories.indptr.tolist() == [0, 3, 4]
    assert histories.items.tolist() == [0, 1, 2, 1]
    assert histories.times.tolist() == [6, 3, 3, 9]
    assert histories.counts.tolist() == [3, 1, 1, 1]
    assert histories.ages.tolist() == [0, 1.5, 1.5, 0]
    assert histories.top_rating == 5
    np.testing.assert_allclose(histories.strengths, [2 / 5, 4 / 5, 3 / 5, 3 / 5])


def test_quantities_add_up_and_are_compressed(logged):
    rows = [("a", "x", 3), ("a", "x", 4), ("a", "y", 1), ("a", "z", 0), ("b", "x", 3)]
    histories = logged(rows, "user item quantity").histories
    np.testing.assert_allclose(histories.strengths, [1, 1 / 3, 1 / 3, 2 / 3], rtol=1e-6)
    assert histories.top_rating == 1
    assert histories.counts.tolist() == [2, 1, 1, 1]
    assert histories.ages is None


def test_one_huge_value_does_not_flatten_the_rest_whatever_the_column_is_called(logged):
    rows = [(user, "x", 1 + 2 * (user % 2)) for user in range(200)] + [(200, "x", 80_000)]
    assert set(logged(rows, "user item rating").histories.strengths.tolist()) == {0.5, 1}


def test_event_types_are_weighted_or_left_out(logged):
    rows = [("a", "x", "view"), ("a", "x", "Buy"), ("a", "y", "view"), ("a", "z", "remove")]
    log = logged(rows, "user item event", event_weights={"buy": 4, "REMOVE": 0, "cart": 2})
    assert log.histories.strengths.tolist() == [1, 0.25]
    assert log.origin.rows_dropped == {"event type left out": 1}
    assert "No event has the type 'cart'" in log.origin.notes[-1]


def test_least_rating(logged):
    log = logged([("a", "x", 3.4), ("a", "y", 3.3), ("a", "z", 0)], "user item rating", min_rating=3.4)
    assert (log.liked.tolist(), log.disliked.toarray().tolist()) == (
        [True, False, False],
        [[False, True, True]],
    )


def test_least_events_hold_for_users_and_items_at_once(logged, events):
    log = logged(
        map(tuple, ["ax", "ay", "bx", "by", "cx", "cz", "dz"]),
        "user item",
        min_user_events=2,
        min_item_events=2,
    )
    assert events(log.for_training()) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    assert log.summary()["rows_dropped"] == {"below --min-user-events": 2, "below --min-item-events": 1}


@pytest.mark.parametrize(
    "titles", ["sku;name\n007;Tea\n9;Jam\n", "007,Tea\n9,Jam\n", "Title,Price,ID\nTea,3,007\n"]
)
def test_a_file_of_titles(titles, saved):
    assert load(saved("user,item\na,007\na,7\n"), titles=saved(titles, "titles.csv")).titles == {"007": "Tea"}


def test_a_test_file_needs_only_users_and_items(saved, events):
    train = saved("who,what,when\na,x,1\na,y,2\n")
    test = saved("what,who\nz,a\n", "test.csv")
    log = load(train, user="who", item="what", time="when", min_user_events=2, test=test)
    assert events(log.given_test) == [("a", "z")]
    assert list(log.item_ids) == ["x", "y"]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [("ax ay", "one user"), ("ax bx", "one item"), ("ax by", "two items"), ("ax ay bx by", "every item")],
)
def test_tiny_logs_load_but_cannot_be_trained_on(pairs, message, logged):
    log = logged(map(tuple, pairs.split()), "user item")
    with pytest.raises(DataError, match=message):
        check_trainable(log)

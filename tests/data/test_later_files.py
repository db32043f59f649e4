"""A small file is read as the large one before it was."""

import numpy as np
import pytest

from ncf_tf import DataError, load, split
from ncf_tf.data import combine, read_interactions, write_interactions
from ncf_tf.errors import NoEventsError

FEB_3, MARCH_2 = 1_706_918_400, 1_709_337_600


@pytest.fixture
def after(saved, tmp_path):
    """Read one text, store it as a run would, and read another like it."""

    def read(first, second, **options):
        write_interactions(load(saved(first, "first.csv"), **options), tmp_path / "stored")
        return load(saved(second, "second.csv"), like=read_interactions(tmp_path / "stored"))

    return read


@pytest.mark.parametrize(
    ("header", "first", "second", "value"),
    [
        ("date", ["25/01/2024"], "03/02/2024", FEB_3),
        ("date", ["1/25/24"], "3/2/24", MARCH_2),
        ("date", ["25/01/2024"], "2024-03-02", MARCH_2),
        ("quantity", ["2,5", "1.250"], "1.250", 1250),
        ("quantity", ["2.5"], "1,250", 1250),
        ("quantity", ["2,5"], "1.5", 1.5),
        ("rating", ["0", "4"], "0", 0),
    ],
)
def test_what_the_first_file_settled_still_holds(after, events, header, first, second, value):
    def text(values):
        return f"user\titem\t{header}\n" + "".join(f"a\tx\t{value}\n" for value in values)

    assert events(after(text(first), text([second]))) == [("a", "x", value)]


def test_a_test_file_takes_the_order_of_day_and_month_from_the_log(saved):
    test = saved("user,item,date\na,y,03/02/2024\n", "test.csv")
    assert load(saved("user,item,date\na,x,25/01/2024\n"), test=test).given_test.times == [FEB_3]


def test_an_order_that_an_update_settled_is_kept(saved):
    days = ["2024-01-01", "25/01/2024", "03/02/2024"]
    first, second, third = (saved(f"user,item,date\na,x,{day}\n", f"{n}.csv") for n, day in enumerate(days))
    assert load(third, like=combine(load(first), load(second)).whole).times == [FEB_3]


def test_a_zero_keeps_its_meaning(after, events):
    unrated = after("user,item,rating\na,x,0\na,y,4\n", "user,item,rating\nb,x,0\nb,y,1\n")
    assert events(unrated) == [("b", "x", 0), ("b", "y", 1)]
    with pytest.raises(NoEventsError, match="0 in a 0/1 column"):
        after("user,item,label\na,x,0\na,y,1\n", "user,item,label\nb,x,0\n")
    assert after("user,item,rating\na,x,0\na,y,1\n", "user,item,rating\nb,x,0\n").disliked.nnz == 1


@pytest.mark.parametrize(
    ("first", "second", "options", "expected"),
    [
        ("customer,sku\na,x\n", "product_id,SKU,customer\n9,y,b\n", {}, ("b", "y")),
        ("a,x,3,2024-01-01\n", "b,y,12,2024-02-03\n", {}, ("b", "y", FEB_3, 12)),
        ("x,a\n", "y,b\n", {"user": 2, "item": 1}, ("b", "y")),
        ("x,a\n", "y,b,\n", {"user": 2, "item": 1}, ("b", "y")),
        ("a,x,3\n", f"b,y,{FEB_3}\n", {}, ("b", "y", FEB_3)),
        ("who,what\na,x\n", "user,what,who\nc,y,b\n", {"user": "who", "item": "what"}, ("b", "y")),
        ("user;item;hours\na;x;1,5\n", "user,item,hours\nb,y,1.125\n", {}, ("b", "y", 1.125)),
        (
            "user,item,date\na,x,2024-01-01\n",
            "user,item,date\nb,y,3/2/24\n",
            {"day_first": True},
            ("b", "y", FEB_3),
        ),
        ("user,item,score\na,x,3\n", "user,item,score\nb,y,3\n", {"rating": "none"}, ("b", "y")),
        ("user,item,stars\na,x,3\n", "user,item,quantity\nb,y,24\n", {}, ("b", "y")),
        (
            "user,item,stars\na,x,5\n",
            "user,item,stars\nb,x,1\nb,y,4\n",
            {"min_rating": np.int64(4), "dislikes": False},
            ("b", "y", 4),
        ),
    ],
)
def test_columns_and_filters_carry_over(after, events, first, second, options, expected):
    assert events(after(first, second, **options)) == [expected]


def test_only_a_broken_day_is_more_than_a_quiet_one(after):
    first = "user,item,stars\na,x,5\n"
    with pytest.raises(NoEventsError):
        after(first, "user,item,stars\nb,y,\n", min_rating=4, dislikes=False)
    with pytest.raises(DataError, match="no user") as caught:
        after(first, "user,item,stars\n,y,5\n,z,5\nb,x,-1\n", dislikes=False)
    assert not isinstance(caught.value, NoEventsError)


@pytest.mark.parametrize(
    ("first", "second", "options", "message"),
    [
        ("who,item\na,x\n", "session_id,item\nb,y\n", {"user": "who"}, "No column 'who'"),
        ("user,item,date\na,x,25/01/2024\n", "user,item,date\nb,y,24-03-05\n", {}, "may begin with the year"),
    ],
)
def test_what_does_not_fit_is_not_guessed(after, first, second, options, message):
    with pytest.raises(DataError, match=message):
        after(first, second, **options)


def test_an_item_keeps_its_title(after):
    later = after("user,item,title\na,x,Tea\n", "user,item,title\nb,x,damaged\nb,y,Jam\n")
    assert later.titles == {"y": "Jam"}


@pytest.mark.parametrize(
    ("old", "new", "users"),
    [
        (["17.0", "guest"], ["17"], ["17.0", "guest"]),
        (["17"], ["17.0", "18.0", "guest"], ["17", "18", "guest"]),
        (["1.0", "1.5"], ["2.0", "2.5"], ["1.0", "1.5", "2.0", "2.5"]),
        (["17", "17.0", "nan"], ["17"], ["17", "nan"]),
    ],
)
def test_a_customer_is_one_with_or_without_point_zero(logged, old, new, users):
    logs = (logged([(user, "x") for user in ids], "user item") for ids in (old, new))
    assert combine(*logs).whole.user_ids.tolist() == users


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda user, item: (user.upper(), item), "10 users .* in upper case"),
        (lambda user, item: (user.lower(), item), "in lower case"),
        (lambda user, item: (user, item.lstrip("0")), "10 items .* without their leading zeros"),
        (lambda user, item: (item, user), "its items the earlier users"),
    ],
)
def test_old_ids_in_disguise_are_refused(logged, damage, message):
    pairs = [(f"Cust{n}", f"00{n + 1}") for n in range(10)]
    with pytest.raises(DataError, match=message):
        combine(logged(pairs, "user item"), logged([damage(*pair) for pair in pairs], "user item"))


def test_new_numbers_that_the_other_side_has_are_no_swap(logged):
    old = logged([(1, 2), (1, 3), (4, 2)], "user item")
    assert len(combine(old, logged([(3, 4)], "user item")).added) == 1


def test_learned_events_are_no_test(logged, events):
    def tested(*rows):
        log = logged([("a", "x", 1), ("a", "y", 2)], test=logged(rows).to_frame())
        return events(split(log, allow_repeats=True)[1])

    assert tested(("a", "y", 2), ("a", "x", 3)) == [("a", "x", 3)]
    with pytest.raises(DataError, match="Test on newer ones"):
        tested(("a", "y", 2))

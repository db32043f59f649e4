import pytest

from ncf_tf.common.errors import DataError, SettingsError
from ncf_tf.data import load


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,timestamp",
        "Customer No.,SKU,InvoiceDate",
        "reviewerID,asin,unixReviewTime",
        "user_id:token,item_id:token,timestamp:float",
        "visitorid,product,created_at",
    ],
)
def test_usual_names(header, saved, events):
    assert events(load(saved(f"note,{header}\nx,u,i,5\n"))) == [("u", "i", 5)]


def test_an_id_wins_over_a_name_which_becomes_the_title(saved, events):
    log = load(saved("session_id,user_id,product_name,product_id\ns,u,Tea,p\ns,v,tea?,p\ns,w,Tea,p\n"))
    assert events(log) == [("u", "p"), ("v", "p"), ("w", "p")]
    assert log.titles == {"p": "Tea"}


@pytest.mark.parametrize("options", [{"user": "WHO", "item": "What"}, {"user": 2, "item": "1"}])
def test_columns_by_name_or_number(options, saved, events):
    assert events(load(saved("what,who\n10,ann\n11,bob\n"), **options)) == [("ann", "10"), ("bob", "11")]


def test_none_ignores_a_recognised_column(saved, events):
    log = load(saved("user,item,rating,date\nu,i,bad,worse\n"), rating="none", time="None")
    assert events(log) == [("u", "i")]


@pytest.mark.parametrize("text", ["1,Game\n2,Tea\n3,Book\n", "ann,Tea\nbob,Game\ncy,Book\n"])
def test_a_value_that_could_name_a_column_is_no_header(text, saved):
    assert list(load(saved(text)).item_ids) == ["Book", "Game", "Tea"]


def test_a_file_of_unusual_shape_without_a_header_needs_numbers(saved, events):
    path = saved('15,"Fallout 4",purchase,1.0,0\n15,"Fallout 4",play,87.0,0\n')
    with pytest.raises(DataError, match=r"2: 'Fallout 4'.*--user-col 1 --item-col 2"):
        load(path)
    assert events(load(path, user=1, item=2, rating=4)) == [("15", "Fallout 4", 1), ("15", "Fallout 4", 87)]


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("user_id,customer_id,item", {}, "'user_id' or 'customer_id'.*--user-col"),
        ("user,item,x", {"time": "when"}, "No column 'when'.*'user', 'item', 'x'.*--time-col"),
        ("user,item,x", {"user": 0}, "a number from 1"),
        ("user,item,x", {"item": 4}, "No column 4"),
        ("user,item,x", {"user": 1, "item": "user"}, "both name 'user'"),
        ("a,a,item", {"user": "a"}, "--user-col 1 or --user-col 2"),
        ("user,item,x", {"min_rating": 3}, "--rating-col"),
        ("user,item,x", {"event_weights": {"buy": 2}}, "--event-col"),
    ],
)
def test_doubt_names_the_option(header, options, message, saved):
    with pytest.raises(DataError, match=message):
        load(saved(f"{header}\n1,2,3\n"), **options)


@pytest.mark.parametrize(
    "options",
    [{"encoding": "klingon"}, {"event_weights": {"a": -1}}, {"min_user_events": 0}, {"decimal": ";"}],
)
def test_impossible_options(options):
    with pytest.raises(SettingsError):
        load("demo", **options)

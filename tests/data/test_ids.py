"""An id is one thing's name."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ncf_tf import DataError, load
from ncf_tf.data import as_ids
from ncf_tf.reading import read_ids

REAL = [(f"u{n % 10}", f"i{n % 7}") for n in range(20)]
BASKETS = {"a": [1, 2], "b": [2, 3, 1], "c": [3]}
BOUGHT = sorted((user, str(item)) for user, items in BASKETS.items() for item in items)


@pytest.mark.parametrize(
    "word",
    [
        "NA",
        "0",
        "(not set)",
        "null",
        "-1",
        "Guest",
        "n.a.",
        "[deleted]",
        "Guest User",
        "#REF!",
        "-999",
        "99999",
    ],
)
def test_a_placeholder_is_missing_where_it_is_heavy_and_an_id_where_it_is_rare(word, logged):
    heavy = logged(REAL + [(word, "i1")] * 30 + [("u1", word)] * 20, "user item")
    assert (heavy.origin.rows_dropped, len(heavy)) == ({"no user": 30, "no item": 20}, 20)
    assert word in logged(REAL + [(word, "i1")] * 2, "user item").user_ids


def test_a_best_seller_called_0_is_an_item(logged):
    assert "0" in logged(REAL + [("u1", "0")] * 9, "user item").item_ids


def test_ids_that_count_from_0_keep_a_busy_first_one(logged):
    rows = [(n % 40, n % 37) for n in range(120)]
    assert not logged(rows + [(n, 0) for n in range(30)], "user item").origin.rows_dropped
    assert not logged([(0, n) for n in range(1, 9)] + [(1, 1)], "user item").origin.rows_dropped
    assert logged(rows + [(0, 1)] * 200, "user item").origin.rows_dropped == {"no user": 203}


def test_placeholders_can_be_named_and_hold_for_later_files(logged):
    rows = REAL + [("NA", "i1")] * 30
    assert "NA" in logged(rows, "user item", missing_ids=[]).user_ids
    assert logged(rows, "user item", missing_ids=["u1"]).origin.rows_dropped == {"no user": 2}
    later = logged([("NA", "i1"), ("u1", "i2")], "user item", like=logged(rows, "user item"))
    assert list(later.user_ids) == ["u1"]
    assert "NA" in logged(rows, "user item", like=logged([*REAL, ("NA", "i1")], "user item")).user_ids


@pytest.mark.parametrize(
    "ids",
    [
        ["9.78002E+12", "12"],
        ["9,78E+12"],
        ["1.20457E+09"],
        [f"97800{n}0000000" for n in "1234"],
        [f"4{n}11111111111110" for n in range(9)],
        ["1.2345678901234568e+18"],
        [f"{n}23456789012345000" for n in "1234"],
    ],
)
def test_rounded_ids_are_refused(ids, logged):
    with pytest.raises(DataError, match="spreadsheet has rounded"):
        logged([("a", item) for item in ids], "user item")


def test_a_long_number_in_a_workbook_has_lost_digits(tmp_path):
    pd.DataFrame({"user": ["a"], "item": [1234567890123456789]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match="spreadsheet has rounded"):
        load(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "ids",
    [
        ["12E45", "1e+05", "[REC]", "{AB-12}"],
        [f"{brand}|{size}" for brand in "abc" for size in "SML"],
        ["Matrix, The", "Fly, The", "The Fly", "Up"],
        ["Green Tea", "Black Tea", "Oat Milk", "Tea", "Milk", "tea/green"],
        ["(500) Days, The (2009)", "(T)Raumschiff, Das (2004)"],
    ],
)
def test_odd_ids_that_are_no_lists(ids, logged):
    assert list(logged([("a", item) for item in ids], "user item").item_ids) == sorted(ids)


def test_a_list_gives_an_event_for_each_element(saved, events):
    frame = pd.DataFrame({"user": list(BASKETS), "item": list(BASKETS.values())})
    lines = saved(frame.to_json(orient="records", lines=True), "log.jsonl")
    for source in (frame, lines, saved(frame.to_parquet(), "log.parquet")):
        assert events(load(source)) == BOUGHT
    for write in (json.dumps, np.array, tuple, lambda ids: list(map(str, ids)), lambda ids: str(set(ids))):
        assert (
            events(load(saved(frame.assign(item=[str(write(ids)) for ids in frame["item"]]).to_csv())))
            == BOUGHT
        )


def test_the_elements_share_their_rows_time_and_an_empty_list_is_counted(logged, events):
    log = logged([("a", ["x, y", "z"], 5), ("b", [], 6)])
    assert (events(log), log.origin.rows_dropped) == ([("a", "x, y", 5), ("a", "z", 5)], {"no item": 1})


@pytest.mark.parametrize("mark", "|;, ")
def test_a_list_without_brackets_asks(mark, logged, events):
    rows = [(user, mark.join(map(str, items))) for user, items in BASKETS.items()]
    with pytest.raises(DataError, match="--item-separator"):
        logged(rows, "user item")
    assert events(logged(rows, "user item", item_separator=mark)) == BOUGHT
    assert events(logged(rows, "user item", item_separator="none")) == rows


@pytest.mark.parametrize("mark", " /+>")
def test_words_that_are_ids_by_themselves_are_a_list(mark, logged):
    with pytest.raises(DataError, match="--item-separator"):
        logged([("a", "tea"), ("b", "jam"), ("c", f"jam{mark}tea")], "user item")


@pytest.mark.parametrize("record", [{"user": [1, 2], "item": 1}, {"user": 1, "item": [{"id": 1}]}])
def test_other_lists_are_refused(record, saved):
    with pytest.raises(DataError, match=r"a row|own row"):
        load(saved(json.dumps(record), "log.jsonl"))


@pytest.mark.parametrize(
    "header",
    ["item_id,user_id,time", "user_id,item_id,rating", "customer_id,item_id,time", "sku,customer,time"],
)
def test_a_second_header_that_differs_is_refused(header, saved):
    with pytest.raises(DataError, match=r"Data row 2 .* another header"):
        load(saved(f"user_id,item_id,time\nu1,A,1\n{header}\nA,u2,2\n"))
    assert len(load(saved("user_id,item_id,time\nu1,A,1\n\ufeffUser ID,Item ID,Time\nu2,A,2\n"))) == 2


@pytest.mark.parametrize(
    "ids",
    [pd.DataFrame({"sku": ["a"]}), {"a": 1}, [["a"]], np.array([["a"]]), ["a", ("b",)], [True], Path("a")],
)
def test_a_filter_that_cannot_be_understood_is_an_error(ids):
    with pytest.raises(DataError, match="flat list"):
        as_ids(ids, pd.Index(["a", "b"]))


@pytest.mark.parametrize(
    "text",
    ["sku,name\nA,Red mug\nB,Plate\n", "name;id\nMug;A\nPlate;B\n", "A\tMug\nB\tPlate\n", "Mug,A\nPlate,B\n"],
)
def test_a_table_as_a_list_of_items(text, saved):
    assert read_ids(saved(text), known=pd.Index(["A", "B", "C"])) == ["A", "B"]


def test_a_list_of_items_is_never_guessed(saved):
    assert read_ids(saved("sku,name\nA,Red mug\n")) == ["A"]
    assert read_ids(saved("Fly, The\n"), known=pd.Index(["Fly", "Fly, The"])) == ["Fly, The"]
    for known in (None, pd.Index(["A", "B"])):
        with pytest.raises(DataError, match="which column"):
            read_ids(saved("A,B\n"), known=known)

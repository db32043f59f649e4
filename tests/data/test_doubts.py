"""Where a log could be read in two ways it asks, and a log in several files is one."""

from pathlib import Path

import numpy as np
import pytest
from helpers import clubs

from ncf_tf import DataError, load

EVENTS = clubs(users=20).drop(columns="rating")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values"), [("EVENT_VALUE", range(1, 11)), ("Note", range(1, 6)), ("y", (0, 1))]
)
def test_an_unused_column_that_looks_like_feedback_is_a_question(name, values):
    table = EVENTS.assign(**{name: RNG.choice(values, len(EVENTS))})
    with pytest.raises(DataError, match=f"{name}.*--rating-col 4"):
        load(table)
    assert load(table, rating="none").summary()["interactions"] == len(EVENTS)
    assert load(table, rating=4).summary()["interactions"] == (table[name] > max(values) / 2).sum()


def test_a_trait_or_a_circumstance_is_none():
    traits = {
        "member": EVENTS["user_id"].str[1:].astype(int) % 2,
        "shelf": EVENTS["item_id"].str[1:].astype(int) % 5,
    }
    assert load(EVENTS.assign(**traits, weekday=RNG.integers(1, 8, len(EVENTS)))).ratings is None


def test_a_column_of_clicks_is_recognised():
    assert load(EVENTS.assign(clk=EVENTS.index % 10 == 0)).summary()["interactions"] == 16


def test_grades_from_0_are_a_question():
    table = EVENTS.assign(rating=EVENTS.index % 3)
    with pytest.raises(DataError, match="--unrated none"):
        load(table)
    assert set(
        load(table, unrated="none").to_frame()[lambda t: load(table, unrated="none").liked]["rating"]
    ) == {2}


@pytest.mark.parametrize(("item", "user"), [("B00000000{}", "AB8C15EC9F9{:03}"), ("{}", "9{}")])
def test_items_before_users_are_a_question(item, user, saved):
    path = saved(
        "".join(f"{item.format(n % 6 + 1)},{user.format(n)},4,{1_500_000_000 + n}\n" for n in range(120))
    )
    with pytest.raises(DataError, match="looks swapped"):
        load(path)
    log = load(path, user=2, item=1)
    assert (len(log.user_ids), len(log.item_ids), log.ratings[0], log.times.min()) == (
        120,
        6,
        4,
        1_500_000_000,
    )


def test_an_odd_first_id_makes_no_header(saved):
    rows = "".join(
        f"{n if n > 1 else 'x-1'}\tV{n}\t11/{n + 12}/2023 9:10:00 AM\tS1 S{n + 1}\n" for n in range(1, 16)
    )
    assert len(load(saved(rows), user=2, item=4, time=3, item_separator=" ").user_ids) == 15


def test_shopifys_orders_need_no_options(saved, events):
    header = "Name,Email,Financial Status,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem price,"
    header += "Lineitem sku,Lineitem fulfillment status,Cancelled at,Billing Name,Id,Vendor\n"
    when, rows = "2024-03-19 10:00:00 +0100", ""
    for order, (status, cancelled) in enumerate([("paid", ""), ("refunded", ""), ("paid", when)]):
        rows += f"#{order},{order}@example.com,{status},{when},{when},1,Tea,4.5,T,fulfilled,{cancelled},"
        rows += f"Ann,7{order},Acme\n"
        rows += f"#{order},{order}@example.com,,,{when},2,Jam,3,J,pending,,,,Acme\n"
    log = load(saved(header + rows))
    assert [event[:4] for event in events(log)[:2]] == [
        ("0@example.com", "J", 1_710_838_800, 2),
        ("0@example.com", "T", 1_710_838_800, 1),
    ]
    assert (log.summary()["interactions"], log.summary()["dislikes"], log.titles["J"]) == (2, 4, "Jam")


def test_every_type_of_event_is_shown_with_its_meaning():
    types = [*(f"step_{n}" for n in range(13)), "Product Removed", "Product List Viewed", "Order Refunded"]
    table = EVENTS.assign(event_name=types * 10)
    (note,) = (note for note in load([table[:3], table[3:]]).summary()["notes"] if note.startswith("Event"))
    assert note.count("(10, like)") == 13 and note.count("(10, neither)") == 2 and "(10, return)" in note


@pytest.mark.parametrize("source", ["parts", "parts/*.gz", "p*/part-?.csv.gz"])
def test_a_folder_of_parts_and_a_glob_are_one_log(source):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number, part in enumerate((EVENTS[:0], EVENTS[:70], EVENTS[70:])):
        part.to_csv(f"parts/part-{number}.csv.gz", index=False)
    assert load(source).fingerprint() == load(EVENTS).fingerprint()


def test_a_folder_of_different_tables_is_not(saved):
    for name in ("train", "test"):
        saved(EVENTS.to_csv(index=False), f"both/{name}.csv")
    with pytest.raises(DataError, match="several files"):
        load("both")


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
@pytest.mark.parametrize("source", ["table", "table/data", "table/data/*.parquet"])
def test_a_managed_table_is_never_read_as_loose_files(kind, mark, source, saved):
    saved("{}", f"table/{mark}")
    Path("table/data").mkdir()
    for number in range(2):
        EVENTS.to_parquet(f"table/data/part-{number}.parquet")
    with pytest.raises(DataError, match=f"{kind} table.*DataFrame"):
        load(source)


def test_clicks_that_begin_late_in_the_log_are_a_question():
    with pytest.raises(DataError, match="converted"):
        load(clubs(users=60).drop(columns="rating").assign(converted=["no"] * 470 + ["yes", "no"] * 5))

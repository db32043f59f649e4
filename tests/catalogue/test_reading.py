"""A catalogue, as people save it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import log_of

from ncf_tf import DataError, load, split
from ncf_tf.data import combine, read_interactions, with_catalogue, write_interactions
from ncf_tf.data.catalogue import DORMANT, LAUNCH, UNDATED
from ncf_tf.reading import load_catalogue

EVENTS = pd.DataFrame({"user": ["a", "a", "b"], "sku": ["007", "8", "8"]})
CELLS = {"name": ["Green tea", "Black tea", "Jam"], "tags": ["hot|green", "hot", ""]}
FILES = {
    "plain.csv": "sku,name,tags\n007,Green tea,hot|green\n8,Black tea,hot\n9,Jam,\n",
    "titled.csv": "Our range\n\nname;ID;tags\nJam;9;NA\n\nGreen tea;007;hot|green\n"
    "Black tea; 8 ;hot\n;;\n;Total;\n",
    "indexed.csv": ",code,name,tags\n0,007,Green tea,hot|green\n1,8,Black tea,hot\n2,9,Jam,\n",
    "long.tsv": "sku\tname\ttags\n007\tGreen tea\thot\n007\tGreen tea\tgreen\n8\tBlack tea\thot\n9\tJam\t\n",
    "python.csv": "sku,name,tags\n007,Green tea,\"['hot', 'green']\"\n8,Black tea,['hot']\n9,Jam,[]\n",
    "lines.jsonl": '{"sku": "007", "name": "Green tea", "tags": ["hot", "green"]}\n'
    '{"sku": 8, "name": "Black tea", "tags": ["hot"]}\n{"sku": 9, "name": "Jam", "tags": []}\n',
}


def with_items(text, name="items.csv", events=EVENTS, **options):
    Path(name).write_text(text, encoding="utf-8")
    return load(events, items=name, **options)


@pytest.mark.parametrize("name", FILES)
def test_every_spelling_gives_one_catalogue(name):
    log = with_items(FILES[name], name)
    assert log.catalogue.cells.to_dict("list") == CELLS
    assert (log.item_ids.tolist(), log.cold_ids.tolist(), log.titles["9"]) == (["007", "8"], ["9"], "Jam")


def test_columns_are_judged_by_their_values():
    rows = [
        f'{n};Mug no {n};{n % 3};{100 + n};"{n},50 €";a fine thing {n};{n % 28 + 1}.1.2024;2024-05-01'
        for n in range(30)
    ]
    log = with_items("\n".join(["id;title;size;brand_id;price;blurb;launched;updated", *rows]))
    kinds = ["title", "category", "category", "number", "text", "launch date", "date"]
    assert list(log.catalogue.kinds.values()) == kinds
    assert log.catalogue.numbers.loc["12"].tolist() == [12.5, pd.Timestamp("2024-01-13").timestamp()]


def test_a_spreadsheets_day_numbers_are_launch_dates_and_text_stays_as_written():
    log = with_items("sku,name,added\n8,36 m²,45322\n9,Jam,\n")
    assert log.catalogue.numbers.loc["8", "added"] == pd.Timestamp("2024-01-31").timestamp()
    assert log.titles["8"] == "36 m²"


def test_features_are_tf_idf_by_hand():
    log = with_items("sku,name,tags\n007,Green tea,hot\n8,Black tea,cold\n9,Soup,hot\n10,Iced tea,cold\n")
    tea, tag = np.log(4 / 3), np.log(4 / 2)
    assert log.features.names.tolist() == ["tags=cold", "tags=hot", "tea"]
    expected = np.array([[0, tag, tea], [tag, 0, tea], [tag, 0, tea], [0, tag, 0]])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(log.features.matrix.toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sku,name\n", "no items"),
        ("sku,name\nx1,Tea\nx2,Jam\n", "none of the log's items"),
        ("sku,name\n8,Tea\n4.00638E+12,Jam\n", "rounded"),
        ("sku,added\n8,01/02/2024\n9,03/04/2024\n", "--day-first"),
        ("sku,tags\n8," + "x|" * 500 + "\n", "over 200 values"),
    ],
)
def test_a_doubt_is_one_clear_error(text, message):
    with pytest.raises(DataError, match=message):
        with_items(text)


def test_ids_that_lost_their_zeros_are_refused():
    events = pd.DataFrame({"user": "a", "sku": ["01", "02", "03", "14"]})
    with pytest.raises(DataError, match="leading zeros"):
        with_items("sku,name\n1,a\n2,b\n3,c\n14,d\n", events=events)


def test_a_later_file_adds_and_changes_and_the_result_is_stored():
    log = with_items(FILES["plain.csv"])
    later = pd.DataFrame({"SKU": [8, 10], "Tags": ["", "new"], "size": ["S", "M"]})
    changed = with_catalogue(log, load_catalogue(later, log))
    assert changed.catalogue.cells.to_dict("list") == {
        "name": ["Green tea", "", "Black tea", "Jam"],
        "tags": ["hot|green", "new", "", ""],
        "size": ["", "M", "S", ""],
    }
    assert with_catalogue(changed, load_catalogue(later, changed)).catalogue.same_as(changed.catalogue)
    write_interactions(changed, "stored")
    back = read_interactions("stored")
    assert back.catalogue.same_as(changed.catalogue) and back.cold_status.tolist() == [LAUNCH, UNDATED]


def test_an_item_that_stays_unsold_is_no_launch():
    def days(first, last):
        return log_of(
            [(f"u{n}", "sold") for n in range(first, last)], time=1.7e9 + 86400 * np.arange(first, last)
        )

    dates = pd.to_datetime([None, 1.7e9, 1.7e9 + 86400 * 95, None], unit="s")
    items = pd.DataFrame({"item_id": ["sold", "a", "b", "c"], "launch_date": dates})
    log = load(days(0, 100).to_frame(), items=items)
    log = with_catalogue(log, load_catalogue(pd.DataFrame({"item_id": ["d"]}), log))
    assert log.cold_status.tolist() == [DORMANT, LAUNCH, UNDATED, LAUNCH]
    assert combine(log, days(100, 150)).whole.cold_status.tolist() == [DORMANT] * 4


def test_a_test_rows_title_changes_no_feature():
    def titles(last):
        rows = {"user": list("abcdefghij") * 2, "item": list("xy") * 10, "time": range(20)}
        return split(load(pd.DataFrame(rows).assign(title=[""] * 17 + ["tea", last, last])))[0].titles

    assert titles("green tea") == titles("jam") == {"y": "tea"}


def test_movielens_brings_its_genres(real_data):
    for path in ("ml-100k/u.data", "ml-latest-small/ratings.csv"):
        log = load(real_data / path)
        assert log.titles["1"] == "Toy Story (1995)"
        assert {"Animation", "Comedy"} <= set(log.catalogue.cells.loc["1", "genres"].split("|"))

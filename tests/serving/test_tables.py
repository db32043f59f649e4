"""The Python calls, and the files that their tables go to."""

import csv
import weakref

import numpy as np
import pandas as pd
import pytest
from serving.exports import AWKWARD_IDS, ITEMS, USERS

from ncf_tf import SettingsError
from ncf_tf.cli.output import write_tables

COLUMNS = ["user_id", "item_id", "rank", "score", "source"]
READERS = {
    ".csv": lambda path: pd.read_csv(path, dtype={"user_id": str, "item_id": str}, keep_default_na=False),
    ".parquet": pd.read_parquet,
    ".jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
}


def test_the_table_is_the_exports_reply(neumf):
    lists = {"history": ["a", "i1"], "allow": ITEMS[:30], "deny": ["i2"]}
    table = neumf.model.recommend(["u1", "unknown"], 3, **lists)
    reply = neumf.recommend(*({"user_id": user, "k": 3, **lists} for user in ("u1", "unknown")))
    expected = [
        ["u1"] * 3 + ["unknown"] * 3,
        reply["item_ids"].ravel().tolist(),
        [1, 2, 3] * 2,
        pytest.approx(reply["scores"].ravel(), abs=1e-5),
        ["model"] * 3 + ["history"] * 3,
    ]
    assert table.to_dict("list") == dict(zip(COLUMNS, expected, strict=True))


def test_no_users_or_an_empty_allow_list_give_an_empty_table(neumf):
    full = neumf.model.recommend("u1")
    for empty in (neumf.model.recommend([]), neumf.model.recommend("u1", allow=[])):
        pd.testing.assert_frame_equal(empty, full[:0])
    assert neumf.model.similar([]).empty
    assert neumf.model.score([], []).empty


@pytest.mark.parametrize("k", [0, -1, 2.5, "3"])
def test_k_must_be_a_positive_whole_number(neumf, k):
    with pytest.raises(SettingsError, match="whole number"):
        neumf.model.recommend("u1", k)


def test_k_may_be_a_numpy_integer_or_beyond_the_catalogue(neumf):
    assert len(neumf.model.recommend("u1", np.int64(3))) == 3
    assert len(neumf.model.recommend("has_c", 10**12)) == len(ITEMS) - 1


def test_blocks_change_no_answer(neumf, monkeypatch):
    model = neumf.model
    lists, scores = model.recommend(USERS), model.score(USERS[:7], ITEMS[:7])
    monkeypatch.setattr("ncf_tf.arrays.BLOCK", 6400)
    monkeypatch.setattr("ncf_tf.arrays.BLOCK", 200)
    blocks = list(model.recommend_all())
    assert len(blocks) > 2
    pd.testing.assert_frame_equal(pd.concat(blocks, ignore_index=True), lists)
    pd.testing.assert_frame_equal(model.score(USERS[:7], ITEMS[:7]), scores)


@pytest.mark.parametrize("suffix", READERS)
def test_ids_survive_a_file_that_begins_with_an_empty_block(neumf, tmp_path, suffix):
    table = neumf.model.recommend(AWKWARD_IDS, allow=AWKWARD_IDS)
    write_tables([table[:0], table[:7], table[7:]], tmp_path / f"lists{suffix}")
    pd.testing.assert_frame_equal(READERS[suffix](tmp_path / f"lists{suffix}"), table, check_dtype=False)


@pytest.mark.parametrize("suffix", READERS)
def test_written_blocks_are_let_go(tmp_path, suffix):
    values, alive = [], []

    def blocks():
        for _ in range(20):
            scores = np.zeros(1000)
            values.append(weakref.ref(scores))
            alive.append(sum(value() is not None for value in values))
            yield pd.DataFrame({"score": scores}, copy=False)

    write_tables(blocks(), tmp_path / f"lists{suffix}")
    assert len(alive) == 20
    assert max(alive) <= 3


def test_csv_disarms_formulas_and_keeps_negative_numbers(tmp_path):
    formulas = ["=1+1", "+1", "-1+2", "-A1", "@SUM(A1)", "\t=1", "\r=1", "-1\n=2"]
    harmless = ["-12", "-1.5", "a=b", "a\r=1", 'a,"=1"']
    write_tables([pd.DataFrame({"item_id": formulas + harmless, "score": -0.5})], tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    assert rows == [[cell, "-0.5"] for cell in [f"'{formula}" for formula in formulas] + harmless]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def blocks():
        yield pd.DataFrame({"item_id": ["a"]})
        raise KeyboardInterrupt

    (tmp_path / "lists.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_tables(blocks(), tmp_path / "lists.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

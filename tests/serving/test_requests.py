"""The two forms of a list, and requests that must be refused or divided."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from serving.exports import ITEMS, LISTS, USERS, arrays, assert_same, request, tensors, untrained

from ncf_tf.serving import requests

lists = st.lists(st.sampled_from([*ITEMS, "", "unknown"]), max_size=8)
rows = st.fixed_dictionaries({"user_id": st.sampled_from([*USERS, ""]), **dict.fromkeys(LISTS, lists)})


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(batch=st.lists(rows, min_size=1, max_size=4), newline=st.sampled_from(["\n", "\r\n"]))
def test_text_with_an_id_on_each_line_is_the_same_as_a_list(serve, batch, newline):
    served = serve("history")
    texts = {name: [newline.join(row[name]) for row in batch] for name in LISTS}
    assert_same(served.ask("recommend", **request(*batch) | texts), served.recommend(*batch))


@pytest.mark.parametrize("name", ["k", *LISTS])
@pytest.mark.parametrize("rows", [1, 4])
def test_unequal_numbers_of_rows_are_refused(neumf, name, rows):
    other = request(*[{"user_id": "u1", **dict.fromkeys(LISTS, ("i1", "i2"))}] * rows)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{name} must have as many rows"):
        neumf.ask("recommend", **request({"user_id": "u1"}, {"user_id": "u2"}) | {name: other[name]})


@pytest.mark.parametrize(
    ("signature", "inputs", "message"),
    [
        ("score", {"user_id": ["u1"], "item_id": ["a", "b"]}, "as many rows"),
        ("score", {"user_id": ["u1", "u2"], "item_id": ["a"]}, "as many rows"),
        ("similar_items", {"item_id": ["a", "b"], "k": [3]}, "as many rows"),
        ("recommend", request({}) | {"history": "i3"}, "as many rows"),
        ("recommend", request({}) | {"deny": [[["i3"]]]}, "a list of ids, or a text"),
        ("recommend", request(*[{"k": 10_000}] * 10_000), "Send fewer rows"),
        ("similar_items", {"item_id": ["a"] * 1000, "k": [10_000] * 1000}, "Send fewer rows"),
        ("recommend", request({}) | {"deny": ["a\n" * requests.MOST_VALUES]}, "deny holds more than"),
    ],
    ids=range(8),
)
def test_a_request_of_the_wrong_shape_or_too_large_is_refused(neumf, signature, inputs, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        neumf.ask(signature, **inputs)


def test_blocks_of_rows_change_no_answer_and_no_reason(serve, monkeypatch):
    served, rng = serve("history", True), np.random.default_rng(0)
    batch = [
        {"user_id": user, "k": n % 7, **{name: rng.choice(ITEMS, rng.choice([0, 9])) for name in LISTS}}
        for n, user in enumerate(["", *USERS])
    ]
    asked = {
        "recommend": request(*batch),
        "score": {"user_id": USERS, "item_id": ITEMS[: len(USERS)]},
        "similar_items": {"item_id": ITEMS, "k": [3] * len(ITEMS)},
    }
    explained = served.model.recommend("u1", explain=True)
    monkeypatch.setattr("ncf_tf.arrays.BLOCK", 800)
    model = untrained("history", allow_repeats=True)
    for signature, inputs in asked.items():
        assert_same(
            arrays(model.ranker.signatures[signature](**tensors(inputs))), served.ask(signature, **inputs)
        )
    pd.testing.assert_frame_equal(model.recommend("u1", explain=True), explained, atol=1e-5)


@pytest.mark.parametrize("name", ["dmf", "history"])
def test_a_stranger_alone_is_served_from_a_table_too_large_to_use_whole(name, monkeypatch):
    monkeypatch.setattr("ncf_tf.networks.sparse.WHOLE_TABLE_ROWS", 2)
    reply = untrained(name).ranker.signatures["serving_default"](tf.constant(["stranger"]))
    assert arrays(reply)["source"].tolist() == ["popular"]

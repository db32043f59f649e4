"""The reloaded export against a brute-force ranking."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from serving import brute_force
from serving.exports import AWKWARD_IDS, CASES, ITEMS, LOG, NETWORKS, USERS, assert_same, untrained

from ncf_tf.models.scorer import Scorer
from ncf_tf.networks.ops import Lists
from ncf_tf.serving.ranker import WIDEST_PADDING
from ncf_tf.serving.store import StoredHistories

STRANGERS = ["", "unknown", b"\xff\xfe"]
users = st.sampled_from(USERS) | st.sampled_from(STRANGERS)
items = st.sampled_from(ITEMS + STRANGERS)
ks = st.integers(-2, len(ITEMS) + 3)
lists = st.just([]) | st.lists(items, max_size=12)
rows = st.fixed_dictionaries({"user_id": users, "k": ks, "history": lists, "allow": lists, "deny": lists})
examples = settings(max_examples=25, deadline=None, derandomize=True, database=None)
every_model = pytest.mark.parametrize("name", NETWORKS)
every_case = pytest.mark.parametrize(("name", "allow_repeats"), CASES)

MIXED = [
    {"user_id": "u1", "k": 50, "history": ["a", "i1", "a"], "allow": [], "deny": ["i2", "i2"]},
    {"user_id": "u2", "k": 3, "history": [], "allow": ["a", "a", "b", "unknown"], "deny": []},
    {"user_id": "", "k": 7, "history": ["", "i3", "unknown", "i4"], "allow": [], "deny": []},
    {"user_id": "unknown", "k": 5, "history": ["unknown"], "allow": [""], "deny": ["i0"]},
]


@every_case
@examples
@given(batch=st.lists(rows, min_size=1, max_size=4))
@example(batch=MIXED)
def test_recommend_is_the_brute_force_ranking(serve, name, allow_repeats, batch):
    served = serve(name, allow_repeats)
    reply = served.recommend(*batch)
    assert reply["item_ids"].shape == (len(batch), max(0, *(row["k"] for row in batch)))
    for n, row in enumerate(batch):
        expected, source = brute_force.scores(served.model, row["user_id"], row["history"])
        left = brute_force.eligible(served.model, row["user_id"], row["history"], row["allow"], row["deny"])
        brute_force.assert_best(reply["item_ids"][n], reply["scores"][n], expected, left, row["k"])
        assert reply["source"][n] == source


@every_case
def test_the_default_signature_and_score_agree_with_recommend(serve, name, allow_repeats):
    served, asked = serve(name, allow_repeats), [*USERS, *STRANGERS]
    reply = served.recommend(*({"user_id": user} for user in asked))
    assert_same(served.ask("serving_default", user_id=asked), reply)
    pairs = served.ask(
        "score", user_id=np.repeat(np.array(asked, object), 10), item_id=reply["item_ids"].ravel()
    )
    np.testing.assert_allclose(pairs["score"], reply["scores"].ravel(), atol=1e-5)
    assert pairs["known"].tolist() == [user in USERS for user in asked for _ in range(10)]


def test_served_scores_are_those_that_evaluation_ranks_by(served):
    raw = tf.constant(served.model.scores(np.arange(len(USERS))))
    evaluated = served.model.model.prediction(raw).numpy()
    reply = served.ask("score", user_id=np.repeat(USERS, len(ITEMS)), item_id=ITEMS * len(USERS))
    np.testing.assert_allclose(reply["score"], evaluated.ravel(), atol=1e-5)
    # Were the scores nearly equal, any order would pass in this file.
    assert np.median(np.diff(np.sort(evaluated))) > 1e-4


@every_model
@examples
@given(batch=st.lists(st.tuples(items, ks), min_size=1, max_size=4))
def test_similar_items_are_the_nearest_by_cosine(serve, name, batch):
    served = serve(name)
    vectors = served.model.scorer.item_vectors()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    reply = served.ask("similar_items", item_id=[item for item, _ in batch], k=[k for _, k in batch])
    for ids, shown, (item, k) in zip(reply["item_ids"], reply["scores"], batch, strict=True):
        if item in ITEMS:
            brute_force.assert_best(ids, shown, vectors @ vectors[ITEMS.index(item)], set(ITEMS) - {item}, k)
        else:
            brute_force.assert_best(ids, shown, [], set(), k)


def tower_inputs(histories, batch):
    asked = [(n, ITEMS.index(item)) for n, (_, history) in enumerate(batch) for item in history if item]
    recent = Lists(*tf.unstack(tf.constant(np.reshape(asked, (-1, 2)), tf.int32), axis=1))
    rows = tf.constant(LOG.user_ids.get_indexer([user for user, _ in batch]), tf.int32)
    users = StoredHistories(histories, Scorer.reads, histories.n_items).users(rows, recent)
    return {name: getattr(users, name) for name in Scorer.reads}


@examples
@given(
    batch=st.lists(
        st.tuples(st.sampled_from([*USERS, ""]), st.lists(st.sampled_from([*ITEMS, ""]), max_size=12)),
        min_size=1,
        max_size=4,
    )
)
@example(batch=[(user, list(brute_force.TIMES[user])[::2]) for user in ("u1", "u2", "u3")])
def test_a_history_gives_a_tower_what_the_same_events_in_the_log_would(batch):
    for name, rows in tower_inputs(LOG.histories, batch).items():
        found = dict(zip(map(tuple, rows.indices.numpy()), rows.values.numpy(), strict=True))
        assert len(found) == len(rows.values)
        assert found == pytest.approx(
            {
                (n, ITEMS.index(item)): entry[name]
                for n, (user, history) in enumerate(batch)
                for item, entry in brute_force.entries(user, history).items()
            }
        )


def test_a_log_with_no_times_gives_a_history_no_ages():
    ages = tower_inputs(replace(LOG, times=None).histories, [("has_c", ["a", "b"])])["age"]
    assert ages.values.numpy().tolist() == [0, 0, 0]


def test_a_batch_that_the_head_takes_in_blocks_gives_the_same_lists(neumf, monkeypatch):
    monkeypatch.setattr("ncf_tf.models.towers.HEAD_BLOCK", 4 * len(USERS) * 128)
    reply = untrained("neumf").ranker.signatures["serving_default"](tf.constant(USERS))
    np.testing.assert_allclose(
        reply["scores"], neumf.ask("serving_default", user_id=USERS)["scores"], atol=1e-5
    )


def test_allow_deny_and_seen_items_leave_exactly_one(served):
    reply = served.recommend({"user_id": "has_c", "k": 10, "allow": ["a", "b", "c"], "deny": ["b"]})
    assert reply["item_ids"].tolist() == [["a", *[""] * 9]]


def test_an_allow_list_of_unknown_items_allows_nothing(served):
    reply = served.recommend({"user_id": "u1", "allow": ["unknown"]}, {"user_id": "u1", "allow": [""]})
    assert (reply["item_ids"] != "").sum(1).tolist() == [0, 10]


def test_ids_stay_distinct_and_unchanged(served):
    reply = served.recommend(*({"user_id": user, "allow": AWKWARD_IDS} for user in AWKWARD_IDS))
    assert set(reply["source"]) == {"model"}
    for user, listed in zip(AWKWARD_IDS, reply["item_ids"], strict=True):
        assert set(listed) - {""} == set(AWKWARD_IDS) - {user}  # Each has the item of the same name.


def test_an_unknown_item_scores_zero(served):
    reply = served.ask("score", user_id=["u1"] * 3, item_id=STRANGERS)
    assert_same(reply, {"score": [0.0] * 3, "known": [False] * 3})


def test_an_empty_batch_gets_an_empty_reply(served):
    replies = [
        served.recommend(),
        served.ask("serving_default", user_id=[]),
        served.ask("score", user_id=[], item_id=[]),
        served.ask("similar_items", item_id=[], k=[]),
    ]
    assert {len(values) for reply in replies for values in reply.values()} == {0}


def test_the_largest_k_gives_every_item_and_bounded_padding(neumf):
    reply = neumf.recommend({"k": 2**31 - 1}, {"k": -(2**31)})
    assert reply["item_ids"].shape == (2, WIDEST_PADDING)
    assert (reply["item_ids"] != "").sum(1).tolist() == [len(ITEMS), 0]


def test_a_catalogue_of_fewer_than_ten_items_is_padded():
    model = untrained("gmf", LOG.take(LOG.item_ids[LOG.items].isin(["a", "b", "c"])))
    (listed,) = model.ranker.signatures["serving_default"](tf.constant(["u0"]))["item_ids"].numpy()
    assert listed.tolist() == [b"c", *[b""] * 9]

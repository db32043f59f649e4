"""Every rule on the reloaded export, against a ranking that is walked by hand."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import club_catalogue, clubs, command
from hypothesis import given, settings
from hypothesis import strategies as st
from serving.exports import Served, assert_same, untrained
from serving.older_runtime import assert_same_on_the_older_runtime

import ncf_tf
from ncf_tf.data.rules import Groups
from ncf_tf.serving import masks

EVENTS = clubs().assign(timestamp=lambda events: events["timestamp"] // 250_000)
TABLE = club_catalogue().assign(stock=["no" if n % 9 == 8 else "Yes" for n in range(44)])
TABLE.loc[43, "item_id"] = "brand=b1"
LOG = ncf_tf.load(EVENTS, items=TABLE)
ITEMS = LOG.all_item_ids.tolist()
TAGS = {
    row.pop("item_id"): {f"{name}={v}".lower() for name, cell in row.items() for v in cell.split("|") if v}
    for row in TABLE.drop(columns="title").to_dict("records")
}
RULES = {"exclude": ["i1", "tags=t6", "later"], "where": {"STOCK": "yes"}, "max_per": {"brand": 3, "tags": 5}}

entries = st.lists(
    st.sampled_from([*ITEMS, "unknown", "aisle=none"])
    | st.sampled_from(["aisle=aisle 1", "Aisle=AISLE 2", "brand=b0", "brand=b1", "tags=t2"]),
    max_size=4,
)
filters = {"k": st.integers(0, 20), "allow": st.just([]) | entries, "deny": entries}
examples = settings(max_examples=40, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = untrained("history", LOG)
    model.set_rules(**RULES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "SHORTLIST", 6)  # So that it is refilled.
        return Served(model, model.export(tmp_path_factory.mktemp("rules")))


def named(given):
    return {i for e in given for i in ITEMS if (i == e if e in ITEMS else e.lower() in TAGS[i])}


def walk(scores, k, allow=(), deny=(), seen=()):
    left = (named(allow) if allow else set(ITEMS)) - named([*deny, *RULES["exclude"], "stock=no"]) - set(seen)
    listed, counts = [], Counter()
    for item in sorted(left & set(scores), key=lambda item: (-scores[item], ITEMS.index(item))):
        if len(listed) < k and all(counts[t] < RULES["max_per"].get(t.split("=")[0], 99) for t in TAGS[item]):
            listed.append(item)
            counts.update(TAGS[item])
    return listed


def scores_for(served, user):
    if user not in LOG.user_ids:
        return EVENTS["item_id"].value_counts().reindex(ITEMS, fill_value=0).to_dict()
    return dict(zip(ITEMS, served.model.scores(LOG.user_ids.get_indexer([user]))[0], strict=True))


def seen_by(user):
    return EVENTS["item_id"][EVENTS["user_id"] == user]


def as_inputs(batch):
    return {
        name: ["\n".join(row[name]) if name in ("allow", "deny") else row[name] for row in batch]
        for name in batch[0]
    }


def lists(reply):
    return [[item for item in row if item] for row in reply["item_ids"]]


@examples
@given(
    st.lists(
        st.fixed_dictionaries({"user_id": st.sampled_from(["u1", "u6", "u99", ""]), **filters}),
        min_size=1,
        max_size=3,
    )
)
def test_recommend(served, batch):
    reply = served.ask("recommend", history=[""] * len(batch), **as_inputs(batch))
    expected = [
        walk(scores_for(served, row["user_id"]), row["k"], row["allow"], row["deny"], seen_by(row["user_id"]))
        for row in batch
    ]
    assert lists(reply) == expected


def test_the_default_signature_and_the_library_give_full_lists_under_the_rules(served):
    users = ["u1", "u2", "stranger"]
    expected = [walk(scores_for(served, user), 10, seen=seen_by(user)) for user in users]
    assert lists(served.ask("serving_default", user_id=users)) == expected and len(expected[0]) == 10
    assert served.model.recommend(users)["item_id"].tolist() == [item for row in expected for item in row]
    assert not served.ask("serving_default", user_id=[])["item_ids"].size


@examples
@given(
    st.lists(st.fixed_dictionaries({"item_id": st.sampled_from(ITEMS), **filters}), min_size=1, max_size=3)
)
def test_similar(served, batch):
    alike = served.model.full_scorer.similarities(tf.range(len(ITEMS))).numpy()
    for row, listed in zip(batch, lists(served.ask("similar", **as_inputs(batch))), strict=True):
        scores = dict(zip(ITEMS, alike[ITEMS.index(row["item_id"])], strict=True))
        assert listed == walk(scores, row["k"], row["allow"], row["deny"], [row["item_id"]])


def test_similar_items_is_the_short_form(served):
    asked = {"item_id": ["i5", "i41"], "k": [5, 5]}
    assert_same(
        served.ask("similar_items", **asked), served.ask("similar", **asked, allow=["", ""], deny=["", ""])
    )


def test_the_older_runtime_obeys_the_rules(served):
    filtered = {"k": [10, 30], "allow": ["AISLE=aisle 1\ni2", ""], "deny": ["", "brand=b0"]}
    requests = [
        ("serving_default", {"user_id": ["u1", ""]}),
        ("recommend", {"user_id": ["u1", ""], "history": ["", "i41"], **filtered}),
        ("score", {"user_id": ["u1", "u1"], "item_id": ["i3", "i41"]}),
        *((name, {"item_id": ["i5", "i41"], **filtered}) for name in ("similar", "bought_together")),
    ]
    assert_same_on_the_older_runtime(served, requests)


def test_caps_pass_over_any_number_of_items():
    groups = Groups(np.int32([[1]] * 1000 + [[2], [0], [0]]), np.int32([2**31 - 1, 2, 1]))
    best, items = masks.Caps(groups).top_k(-tf.range(1003.0)[None], tf.constant(6))
    assert items[0, :5].numpy().tolist() == [0, 1, 1000, 1001, 1002] and best[0, 5] == -np.inf


def test_bought_together_counts_baskets_and_not_histories():
    rows = [
        (f"u{n}", item, time) for n in range(9) for item, time in (("pan", 1), ("lid", 1), ("tea", 2 + n))
    ]
    events = pd.DataFrame(rows, columns=["user", "item", "time"])
    model = ncf_tf.Recommender(ncf_tf.Popularity()).fit(
        ncf_tf.load(
            pd.concat(
                [events, clubs().set_axis(["user", "item", "r", "time"], axis=1).drop(columns="r")[:99]]
            )
        )
    )
    assert model.similar("pan", together=True)["item_id"].tolist() == ["lid"]
    with pytest.raises(ncf_tf.SettingsError, match="no baskets"):
        ncf_tf.Recommender(ncf_tf.Popularity()).fit(ncf_tf.load(clubs())).similar("i1", together=True)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"where": {"isle": "aisle 1"}}, "Did you mean 'aisle'"),
        ({"where": {"aisle": "aisle 9"}}, "No item has"),
        ({"where": "aisle=aisle 1"}, "takes a dict"),
        ({"max_per": {"brand": 0}}, "greater than 0"),
    ],
)
def test_a_rule_that_cannot_be_understood_is_an_error(served, rule, message):
    with pytest.raises(ncf_tf.SettingsError, match=message):
        served.model.recommend("u1", **rule)


def test_rules_are_stored_changed_without_training_and_outlast_a_rollback(stub_exports):
    def written(*arguments):
        assert command(*arguments, "--output", "out.csv") == 0
        return pd.read_csv("out.csv")

    EVENTS.to_csv("log.csv", index=False)
    TABLE.to_csv("items.csv", index=False)
    Path("never.txt").write_text("i0\naisle=aisle 3\n")
    train = ["train", "--data", "log.csv", "--model", "ease", "--baselines", "popularity", "--out", "run"]
    assert command(*train, "--items", "items.csv", "--exclude", "never.txt") == 0
    Path("new.csv").write_text("item_id,title,aisle,brand\nnovel,jam deluxe,aisle 1,b9\n")
    assert command("update", "run", "--items", "new.csv") == 0
    assert command("export", "run", "--max-per", "brand=1") == 0

    first = written("recommend", "run", "--all", "-k", "3", "--where", "aisle=aisle 1", "--titles")
    assert first["title"].str.startswith("jam").all() and "novel" in set(first["item_id"])
    brands = first.merge(TABLE, on="item_id")
    assert not brands.duplicated(["user_id", "brand"]).any()
    Path("out.csv").rename("sent.csv")
    second = written("recommend", "run", "--all", "--deny-pairs", "sent.csv")
    assert second.merge(first, on=["user_id", "item_id"]).empty
    pages = written("similar", "run", "--all")
    assert pages["similar_to"].nunique() == 45 and not set(pages["item_id"]) & named(["i0", "aisle=aisle 3"])

    rules = ncf_tf.Recommender.load("run").rules
    assert command(*train, "--overwrite") == 0 and command("rollback", "run") == 0
    back = ncf_tf.Recommender.load("run")
    assert back.rules == rules and "novel" in back.interactions.all_item_ids
    assert command("export", "run", "--no-rules") == 0 and not ncf_tf.Recommender.load("run").rules

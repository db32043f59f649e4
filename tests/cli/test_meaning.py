"""What a log means holds from the command line to the export."""

from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from helpers import clubs, command, same_weights

import ncf_tf

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

QUICK = ["--model", "history", "--factors", 4, "--epochs", 1, "--baselines", "popularity", "--out", "run"]


def test_a_dislike_is_never_served_or_given_as_a_reason_even_after_an_update():
    events = clubs().assign(rating=5)
    first, second, *others = events[events["user_id"] == "u0"]["item_id"]
    events.loc[0, "rating"] = 1
    events.to_csv("log.csv", index=False)
    Path("later.csv").write_text(f"user_id,item_id,rating,timestamp\nu0,{second},2,2000000\n")
    Path("sold_out.csv").write_text(f"sku,name\n{others[0]},Red mug\n")
    assert command("train", "--data", "log.csv", *QUICK, "--allow-repeats") == 0
    assert command("update", "run", "--data", "later.csv") == 0
    options = ["--user", "u0", "-k", 40, "--deny", "sold_out.csv", "--explain", "--output", "list.jsonl"]
    assert command("recommend", "run", *options) == 0
    listed = pd.read_json("list.jsonl", lines=True)
    assert set(events["item_id"]) - set(listed["item_id"]) == {first, second, others[0]}
    assert set() < set(listed["because"].explode().dropna()) <= set(others)
    served = tf.saved_model.load("saved_models/history/2").signatures["serving_default"]
    assert not {first.encode(), second.encode()} & set(
        served(user_id=tf.constant(["u0"]))["item_ids"].numpy()[0]
    )


def test_a_given_test_set_changes_no_weight_and_the_papers_preset_counts_every_rating():
    events = clubs(users=20).assign(rating=[1, 5] * 80)

    def fitted(test, preset=None):
        log = ncf_tf.load(events[8:], test=test, min_item_events=3)
        return ncf_tf.Recommender(ncf_tf.GMF(factors=2), preset, epochs=2).fit(log)

    plain = fitted(None)
    assert same_weights(plain, fitted(events[:8].assign(user_id="u1", rating=10)))
    assert plain.interactions.disliked.nnz and not fitted(None, "paper").interactions.disliked.nnz

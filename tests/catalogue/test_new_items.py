"""Where new items are ranked, what unknown visitors get, and vectors for a database."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import club_catalogue, clubs, command
from serving.exports import untrained

import ncf_tf

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

DAY, START = 86_400, 1.7e9


@pytest.fixture(scope="module")
def shop():
    """Each day launches an item, which sells to its club for ten days. 200 items never sell."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(400, size=6000), rng.uniform(12, 100, 6000)
    items = (days - rng.uniform(0, 10, 6000)).astype(int)
    items -= (items - users) % 4
    events = pd.DataFrame({"user_id": users, "item_id": items, "time": START + DAY * days})
    launched = np.append(np.arange(100), np.zeros(200))
    catalogue = pd.DataFrame({"item_id": range(300), "club": np.arange(300) % 4})
    return events, catalogue.assign(launch_date=pd.to_datetime(START + DAY * launched, unit="s"))


@pytest.fixture(scope="module")
def blend(shop):
    members = ["item-knn", "recent-popularity", "content"]
    return ncf_tf.Recommender(ncf_tf.Blend(members=members)).fit(ncf_tf.load(shop[0], items=shop[1]))


def test_launches_neither_vanish_nor_flood_and_dormant_items_stay_out(blend):
    launches = pd.DataFrame({"item_id": range(300, 304), "club": range(4), "launch_date": "2024-02-22"})
    updated = copy.copy(blend).update(items=launches)
    lists = pd.concat(updated.recommend_all(k=5)).astype({"user_id": int, "item_id": int})
    new = lists[lists["item_id"] >= 300]
    # Launches make about half of this shop's sales, each to one club of 100 users.
    assert ((new["item_id"] - new["user_id"]) % 4 == 0).sum() > 300 and len(new) < len(lists) / 2
    assert not lists["item_id"].between(100, 299).any()


def test_where_most_sales_are_of_unsold_items_the_blend_is_as_good_as_content():
    """Fashion: an item sells for a few days, mostly to those who like its style, and has no launch date."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(500, size=6000), rng.uniform(0, 100, 6000)
    items = days.astype(int) * 20 + np.where(rng.random(6000) < 0.9, users, rng.integers(20, size=6000)) % 20
    events = pd.DataFrame({"user_id": users, "item_id": items, "time": START + DAY * days})
    styles = pd.DataFrame({"item_id": range(2000), "style": [f"s{n % 20}" for n in range(2000)]})
    styles["colour"] = [f"c{n}" for n in rng.integers(100, size=2000)]  # Ties would count against both.
    train, test = ncf_tf.split(ncf_tf.load(events, items=styles))
    blend = ncf_tf.Recommender(ncf_tf.Blend(members=["item-knn", "recent-popularity", "content"])).fit(train)
    content = ncf_tf.Recommender(ncf_tf.Content()).fit(train)
    ours, theirs = (ncf_tf.evaluate(model, test)["full"]["ndcg@10"] for model in (blend, content))
    assert ours > max(theirs, 0.25)


def test_new_items_are_scored_apart(shop):
    train, test = ncf_tf.split(ncf_tf.load(shop[0], items=shop[1]))
    found = ncf_tf.compare(ncf_tf.Content(), train, test, baselines=["popularity"])
    lists, held = (
        pd.concat(found.best.recommend_all()),
        test.to_frame()[["user_id", "item_id"]].drop_duplicates(),
    )
    cold = held[held["item_id"].isin(train.cold_ids) & held["user_id"].isin(train.user_ids)]
    assert found.metrics["evaluated"]["new_targets"] == len(cold)
    # Ties count against the model, so the report may count fewer than the lists hold.
    assert 0 < found.metrics["models"]["content"]["new_items"]["hits"] <= len(lists.merge(cold))


def test_strangers_get_what_is_popular_now_only_where_that_is_better(blend):
    assert blend.recommend("stranger", k=3)["item_id"].astype(int).min() > 85
    steady = ncf_tf.Recommender(ncf_tf.Popularity()).fit(ncf_tf.load(clubs()))
    assert steady.recommend("stranger", k=1)["score"][0] == pytest.approx(
        clubs()["item_id"].value_counts().max() / 120
    )


def test_content_is_the_cosine_with_the_sum_of_the_users_items():
    log = ncf_tf.load(clubs(), items=club_catalogue())
    model = ncf_tf.Recommender(ncf_tf.Content(half_life=1e9, floor=0, popularity_power=0)).fit(log)
    features = log.features.matrix.toarray()
    sums = log.histories.matrix() @ features[:40]
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True) @ features.T
    np.testing.assert_allclose(model.scores(np.arange(120)), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["gmf", "history"])
def test_vectors_give_the_models_lists_by_the_similarities_that_they_name(name, capsys):
    model = untrained(name, ncf_tf.load(clubs(), items=club_catalogue(40)))
    model.save("run")
    assert command("embeddings", "run", "--output", "items.parquet") == 0
    assert command("embeddings", "run", "--users", "--output", "users.jsonl") == 0
    assert "finds 100%" in capsys.readouterr().out
    items, users = pd.read_parquet("items.parquet"), pd.read_json("users.jsonl", lines=True)
    vectors, user = np.stack(items["vector"]), users.set_index("user_id")["vector"]["u3"]
    listed = model.recommend("u3", k=40)["item_id"]
    ranked = items["item_id"][np.argsort(-vectors @ user)]
    assert ranked[ranked.isin(listed)].tolist() == listed.tolist()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = items["item_id"][np.argsort(-vectors @ vectors[0])[1:6]]
    assert nearest.tolist() == model.similar(items["item_id"][0], k=5)["item_id"].tolist()

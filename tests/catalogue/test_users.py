"""The table of users, and networks that read features."""

import copy
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import club_catalogue, clubs, command, slow_but
from serving.exports import Served, request
from serving.older_runtime import assert_same_on_the_older_runtime

import ncf_tf

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

USERS = pd.DataFrame({"user_id": [f"u{n}" for n in range(130)]}).assign(
    club=[f"club {n % 4}" for n in range(130)],
    age=np.arange(130) % 50 + 18,
    email=lambda f: f["user_id"] + "@x.test",
)
LOG = ncf_tf.load(clubs(), items=club_catalogue(), user_features=USERS)


def clubs_of(lists):
    return set(lists["item_id"].str[1:].astype(int) % 4)


def test_it_is_read_as_a_catalogue_is_but_for_what_names_a_person():
    assert LOG.attributes.kinds == {"club": "category", "age": "number", "email": "ignore"}
    assert set(LOG.attributes.cells["email"]) == {""}
    USERS.rename(columns={"user_id": "Kunde"}).iloc[:, ::-1].to_csv("users.csv", sep=";", index=False)
    other = ncf_tf.load(
        clubs(),
        items=club_catalogue(),
        user_features="users.csv",
        kinds={"AGE": "category", "tags": "ignore"},
    )
    assert other.attributes.kinds["age"] == "category" and other.catalogue.kinds["tags"] == "ignore"
    assert other.attributes.cells["club"].equals(LOG.attributes.cells["club"])
    with pytest.raises(ncf_tf.NcfError, match="none of the log's"):
        ncf_tf.load(clubs(), user_features=USERS.assign(user_id="x" + USERS["user_id"]))
    with pytest.raises(ncf_tf.NcfError, match="--kind names 'height'"):
        ncf_tf.load(clubs(), user_features=USERS, kinds={"height": "number"})


def test_what_tells_only_who_someone_is_is_not_kept():
    private = {"Billing Name": "A", "phone_no": "1", "card": "x" + USERS["user_id"], "born": "1990-01-31"}
    kinds = ncf_tf.load(clubs(), user_features=USERS.assign(**private, city_name="Ulm")).attributes.kinds
    assert {name for name, kind in kinds.items() if kind == "ignore"} == {*private, "email"}


def test_a_table_of_users_does_not_hide_that_a_log_was_cut_short(stub_exports):
    ncf_tf.Recommender(ncf_tf.Popularity()).fit(LOG).export("served")
    with pytest.raises(ncf_tf.RefusedError, match="of the live version's 120 users"):
        ncf_tf.Recommender(ncf_tf.Popularity()).fit(LOG.take(LOG.users < 20)).export("served")


def test_movielens_brings_its_own(real_data):
    table = ncf_tf.load(real_data / "ml-100k").attributes
    assert table.cells.loc["1"].to_dict() == {
        "age": "24",
        "gender": "M",
        "occupation": "technician",
        "zip": "85711",
    }


def test_a_user_with_no_events_gets_a_list_from_their_attributes(tmp_path):
    model = ncf_tf.Recommender(ncf_tf.ItemKNN()).fit(LOG)
    lists = model.recommend("u125")
    assert clubs_of(lists) == {1} and set(lists["source"]) == {"attributes"}
    assert model.score(["u125"], lists["item_id"][:1])["score"][0] == pytest.approx(lists["score"][0])
    served = Served(model, model.export(tmp_path))
    rows = (
        {"user_id": "u125"},
        {"user_id": "stranger"},
        {"user_id": "u125", "history": ["i2"]},
        {"user_id": "u1"},
    )
    reply = served.recommend(*rows)
    assert reply["source"].tolist() == ["attributes", "popular", "history", "model"]
    assert reply["item_ids"][0].tolist() == lists["item_id"].tolist()
    assert_same_on_the_older_runtime(served, [("recommend", request(*rows))])


def test_attributes_that_say_nothing_leave_popularity_until_better_ones_come():
    noise = USERS.assign(club=np.random.default_rng(0).permutation(USERS["club"]), age=30)
    model = ncf_tf.Recommender(ncf_tf.ItemKNN()).fit(ncf_tf.load(clubs(), user_features=noise))
    assert model.recommend("u125")["item_id"].tolist() == model.recommend("stranger")["item_id"].tolist()
    later = pd.concat([USERS, pd.DataFrame({"user_id": ["new"], "club": "club 2"})])
    assert clubs_of(model.update(user_features=later).recommend("new")) == {2}


def test_forget_erases_attributes_and_a_later_table_does_not_bring_them_back():
    clubs().to_csv("log.csv", index=False)
    USERS.replace({"u125": "only-listed", "u7": "u7"}).to_csv("users.csv", index=False)
    options = ("--user-features", "users.csv")
    assert command("train", "--data", "log.csv", "--model", "item-knn", "--out", "run", *options) == 0
    assert command("forget", "run", "--user", "only-listed") == command("forget", "run", "--user", "u7") == 0
    USERS[:0].reindex([0]).assign(user_id="new", club="club 3").to_csv(
        "users.csv", mode="a", header=False, index=False
    )
    assert command("update", "run", *options) == 0
    assert clubs_of(ncf_tf.Recommender.load("run").recommend("new")) == {3}
    for table in Path().rglob("attributes.parquet"):
        assert not pd.read_parquet(table)["id"].isin(["u7", "only-listed"]).any()
    written = [
        path for folder in ("run", "saved_models") for path in Path(folder).rglob("*") if path.is_file()
    ]
    assert not any(b"only-listed" in path.read_bytes() for path in written)


def test_a_rollback_undoes_the_events_and_keeps_the_table(stub_exports):
    ncf_tf.Recommender(ncf_tf.ItemKNN()).fit(LOG).save("run")
    run = ncf_tf.Run("run")
    run.update(clubs()[:2].assign(user_id="other"))
    run.update(user_features=pd.DataFrame({"user_id": ["new"], "club": "club 2"}))
    run.rollback()
    model = ncf_tf.Recommender.load("run")
    assert len(model.interactions) == len(LOG) and clubs_of(model.recommend("new")) == {2}


class Described(ncf_tf.NeuralModel):
    """It has no weight for any id."""

    def build(self, users, items):
        user, item = keras.Input((64,), name="user_features"), keras.Input((128,), name="item_features")
        p, q = keras.layers.Dense(8)(user), keras.layers.Dense(8)(item)
        return keras.Model({"user_features": user, "item_features": item}, keras.layers.Dot(1)([p, q]))


SPARSE = ncf_tf.load(clubs(users=130, items=400, events=3), items=club_catalogue(404), user_features=USERS)
MODELS = {
    "gmf": ncf_tf.GMF(factors=8, features=True),
    "mlp": ncf_tf.MLP(factors=16, layers=2, features=True),
    "neumf": ncf_tf.NeuMF(factors=8, features=True),
    "chosen": ncf_tf.NeuMF(factors=8),
    "own": Described(),
}


@pytest.mark.parametrize("name", slow_but(["chosen", "own"], MODELS))
def test_features_show_tastes_that_ids_cannot(name):
    model = ncf_tf.Recommender(
        MODELS[name], learning_rate=0.02, **{"warm_epochs": 20} if name == "mlp" else {}
    ).fit(SPARSE)
    lists = model.recommend([f"u{n}" for n in range(40)])
    own_club = (lists["user_id"].str[1:].astype(int) - lists["item_id"].str[1:].astype(int)) % 4 == 0
    assert own_club.mean() > 0.8
    model.save("run")
    loaded = ncf_tf.Recommender.load("run")
    pd.testing.assert_frame_equal(loaded.recommend([f"u{n}" for n in range(40)]), lists, atol=1e-6)
    later = pd.DataFrame({"user_id": ["u1", "new"], "item_id": ["i401", "i2"], "rating": 4, "timestamp": 2e6})
    assert len(copy.copy(loaded).update(later).forget("u3").recommend("new")) == 10
    model.network.save("network.keras")
    reloaded = ncf_tf.Recommender.from_network(keras.models.load_model("network.keras"), SPARSE)
    np.testing.assert_allclose(reloaded.scores(np.arange(5)), model.scores(np.arange(5)), atol=1e-4)


def test_the_preset_uses_ids_alone():
    bare = ncf_tf.load(clubs())
    first, second = (ncf_tf.Recommender(ncf_tf.GMF(), "paper", epochs=2).fit(log) for log in (LOG, bare))
    np.testing.assert_array_equal(first.scores(np.arange(9))[:, :40], second.scores(np.arange(9)))
    assert set(first.recommend("u125")["source"]) == {"popular"}


def test_an_item_with_no_event_gets_a_vector_near_those_of_its_kind():
    table = ncf_tf.Recommender(ncf_tf.HistoryMF(factors=8), epochs=4).fit(LOG).embeddings()
    assert table["item_id"].tolist() == LOG.all_item_ids.tolist()
    vectors = np.stack(table["vector"])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = table["item_id"].to_numpy()[(vectors[40:] @ vectors[:40].T).argmax(1)]
    assert [int(item[1:]) % 4 for item in nearest] == [0, 1, 2, 3]

"""Training with Keras's own `fit`, and what comes of a network afterwards."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import clubs

import ncf_tf
from ncf_tf import DMF, GMF, HistoryMF, NeuMF, Recommender, SettingsError, negative_samples

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

LOSS = keras.losses.BinaryCrossentropy(from_logits=True)
PAPERS_DMF = DMF(loss="normalized", factors=16, user_width=32, item_width=32)


@pytest.fixture(scope="module")
def halves():
    """A cut in time, after which some users and items are missing, and some are new."""
    events = clubs()
    events.loc[events.user_id.isin(["u0", "u10"]) | (events.item_id == "i1"), "timestamp"] = 2_000_000
    return ncf_tf.split(ncf_tf.load(events), "time", test_share=0.15)


def pairs(dataset, log):
    """By label, as ids."""
    found = {0: [], 1: []}
    for ids, labels in dataset.as_numpy_iterator():
        for user, (item,), (label,) in zip(ids["user"], ids["item"], labels, strict=True):
            found[label].append((log.user_ids[user], log.item_ids[item]))
    return found


def events(log):
    return set(log.to_frame()[["user_id", "item_id"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("how", ["split", "given", "like"])
def test_held_out_events_come_in_the_training_logs_numbers(halves, how):
    train, held = halves
    frames = [half.to_frame() for half in halves]
    dataset = {
        "split": lambda: negative_samples(held),
        "given": lambda: negative_samples(ncf_tf.split(ncf_tf.load(frames[0], test=frames[1]))[1]),
        "like": lambda: negative_samples(ncf_tf.load(frames[1]), like=train),
    }[how]()
    found = pairs(dataset, train)
    known = {(user, item) for user, item in events(held) if user in train.user_ids and item in train.item_ids}
    assert sorted(found[1]) == sorted(known) and 0 < len(known) < len(held)
    assert len(found[0]) == 4 * len(known) and not set(found[0]) & (events(train) | known)
    assert (pairs(dataset, train) == found) == (how != "like")


def test_validation_auc_follows_training_auc(halves):
    train, validation = halves
    network = Recommender(GMF(factors=8)).build(train).network
    network.compile(
        keras.optimizers.Adam(0.02), LOSS, metrics=[keras.metrics.AUC(from_logits=True, name="auc")]
    )
    data = negative_samples(train)
    history = network.fit(data, validation_data=negative_samples(validation), epochs=6, verbose=0).history
    assert history["val_auc"][-1] > 0.85


def test_towers_see_the_training_matrix_and_never_the_held_out_pairs(halves):
    train, validation = halves
    network = Recommender(PAPERS_DMF).build(train).network
    inputs, _ = next(iter(negative_samples(validation, network=network, batch_size=1000)))
    rows = {tuple(row) for row in train.histories.matrix(train.histories.strengths).toarray()}
    assert {tuple(row) for row in tf.sparse.to_dense(tf.sparse.reorder(inputs["history"])).numpy()} <= rows


def test_the_papers_dmf_learns_its_own_loss_under_fit(halves):
    train, test = halves
    model = Recommender(PAPERS_DMF).build(train)
    data = negative_samples(train, 7, network=model.network, ratings=True)
    inputs, labels = next(iter(data))
    assert set(np.unique(labels)) == set(np.float32([0, 0.6, 0.8, 1]))
    # The paper's equation, from the cosine itself
    cosine = keras.Model(model.network.input, model.network.get_layer("cosine").output)(inputs).numpy()
    expected = -np.mean(labels * np.log(np.maximum(cosine, 1e-6)) + (1 - labels) * np.log(1 - cosine))
    assert float(LOSS(labels, model.network(inputs))) == pytest.approx(expected, rel=1e-4)

    before = ncf_tf.evaluate(model, test)["full"]["ndcg@10"]
    model.network.compile("adam", LOSS)
    model.network.fit(data, epochs=4, verbose=0)
    assert ncf_tf.evaluate(model, test)["full"]["ndcg@10"] > before + 0.15


@pytest.mark.parametrize(
    "settings", [NeuMF(factors=4), PAPERS_DMF, HistoryMF(factors=4)], ids=lambda m: m.name
)
def test_a_reloaded_network_is_evaluated_and_exported(halves, settings):
    train, test = halves
    model = Recommender(settings).build(train)
    model.network.save("network.keras")
    reloaded = Recommender.from_network(keras.models.load_model("network.keras"), train)
    assert ncf_tf.evaluate(reloaded, test) == ncf_tf.evaluate(model, test)
    served = tf.saved_model.load(str(reloaded.export("served", force=True))).signatures["serving_default"]
    answer, expected = served(user_id=tf.constant(["u1"])), model.recommend("u1")
    assert [item.decode() for item in answer["item_ids"].numpy()[0]] == expected["item_id"].tolist()
    np.testing.assert_allclose(answer["scores"][0], expected["score"], atol=1e-5)


def test_a_given_network_says_what_it_cannot_do(halves):
    train, test = halves
    network = Recommender(GMF(factors=2)).build(train).network
    model = Recommender.from_network(network, train)
    for attempt in (lambda: model.save("run"), lambda: model.update(test), lambda: model.forget("u1")):
        with pytest.raises(SettingsError, match="set_weights"):
            attempt()
    other = train.take(train.users > 0)
    for attempt in (Recommender.from_network, lambda network, log: negative_samples(log, network=network)):
        with pytest.raises(SettingsError, match="was not built for"):
            attempt(network, other)
    with pytest.raises(SettingsError, match="from_network"):
        ncf_tf.evaluate(network, test)

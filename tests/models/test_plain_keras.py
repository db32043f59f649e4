"""Our networks in the hands of someone who knows only Keras."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import club_catalogue, clubs
from keras import layers

import ncf_tf
from ncf_tf import DMF, GMF, MLP, HistoryMF, NeuMF, Recommender

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")

MODELS = {
    "gmf": GMF(factors=4, learn_h=True),
    "mlp": MLP(widths=[8, 4], dropout=0.1),
    "neumf": NeuMF(factors=4, layers=2, learn_h=True),
    "shared": NeuMF(factors=4, shared_embeddings=True),
    "dmf": DMF(factors=4, user_width=8, item_width=8, layers=3, loss="normalized", inputs="ratings"),
    "softmax": DMF(factors=4, user_width=8, item_width=8),
    "history": HistoryMF(factors=4),
}


@pytest.fixture(scope="module")
def log():
    return ncf_tf.load(clubs(), items=club_catalogue(40))


def randomised(model, log, **training):
    """The recommender, its weights by name, and one batch of its network's inputs."""
    built, rng = Recommender(model, **training).build(log), np.random.default_rng(0)
    network = built.scorer.net
    drawn = {
        name: rng.normal(0.1, 0.3, x.shape)
        for name, x in network.values().items()
        if name not in network.given
    }
    network.assign(network.values() | drawn)
    inputs, _ = next(iter(ncf_tf.negative_samples(log, batch_size=20, network=network.graph)))
    return built, network.values(), inputs


@pytest.mark.parametrize("name", MODELS)
def test_a_network_saves_loads_and_clones(name, log):
    model, _, inputs = randomised(MODELS[name], log, allow_repeats=True)
    network = model.network
    network.save("network.keras")
    clone = keras.models.clone_model(network)
    clone.set_weights(network.get_weights())
    assert np.std(network(inputs)) > 1e-3
    for copy in (keras.models.load_model("network.keras"), clone):
        np.testing.assert_allclose(copy(inputs), network(inputs), atol=1e-6)


def test_another_process_loads_a_network_after_importing_the_package():
    NeuMF(factors=2).build(3, 4).save("network.keras")
    program = "import keras, ncf_tf; keras.models.load_model('network.keras').summary()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert b"gmf_user" in done.stdout, done.stderr


def stock(layer, *weights):
    """A stock layer that takes these weights when it is first called."""

    def call(inputs):
        layer(inputs)
        layer.set_weights(weights)
        return layer(inputs)

    return call


def dense(w, name, activation=None):
    if f"{name}_user/kernel" in w:
        kernel, bias = np.vstack([w[f"{name}_user/kernel"], w[f"{name}_item/kernel"]]), w[f"{name}_user/bias"]
    else:
        kernel, bias = w[f"{name}/kernel"], w[f"{name}/bias"]
    return stock(layers.Dense(len(bias), activation), kernel, bias)


def stock_ncf(name, w, inputs):
    def embed(half):
        tables = {side: w[f"{half}_{side}/embeddings"] for side in ("user", "item")}
        return [
            stock(layers.Embedding(*x.shape), x)(tf.reshape(inputs[side], [-1])) for side, x in tables.items()
        ]

    def tower():
        return dense(w, "mlp_1", "relu")(dense(w, "mlp_0", "relu")(layers.Concatenate()(embed("mlp"))))

    if name == "gmf":
        phi = layers.Multiply()(embed("gmf"))
    elif name == "mlp":
        phi = tower()
    elif name == "shared":
        both = dense(w, "mlp_0")(layers.Concatenate()(embed("mlp")))
        phi = layers.ReLU()(layers.Add()([layers.Multiply()(embed("mlp")), both]))
    else:
        phi = layers.Concatenate()([layers.Multiply()(embed("gmf")), tower()])
    return stock(layers.Dense(1), w["h/h"][:, None], w["h/bias"][None])(phi)


def as_dense(rows):
    return tf.sparse.to_dense(tf.sparse.reorder(rows)).numpy()


def stock_dmf(name, w, inputs):
    def tower(side, rows):
        x = as_dense(rows)[np.ravel(inputs[f"{side}_slot"])]
        x = x * 5 if name == "dmf" else layers.UnitNormalization()(x)
        x = stock(layers.Dense(8, use_bias=False), w[f"{side}_layer_1/kernel"])(x)
        if name == "softmax":
            return dense(w, f"{side}_layer_2")(x)
        return dense(w, f"{side}_layer_3", "relu")(dense(w, f"{side}_layer_2", "relu")(x))

    return layers.Dot(1, normalize=True)(
        [tower("user", inputs["history"]), tower("item", inputs["audience"])]
    )


def stock_history(name, w, inputs):
    has, ages, table = (
        as_dense(inputs["history"]) > 0,
        as_dense(inputs["age"]),
        w["item_embedding/embeddings"],
    )
    features = w["item_embedding/features"][w["item_embedding/buckets"].astype(int)]
    table = table + np.einsum("if,ifd->id", w["item_embedding/strengths"], features)
    weights = np.stack([has * 2 ** (-ages / half_life) for half_life in (1, 5, 25, np.inf)], 1)
    rows = layers.UnitNormalization()(np.float32(weights * (weights >= 2**-6)))
    sums = stock(layers.Dense(4, use_bias=False), table)(rows)

    def mixed(mix):
        return stock(layers.EinsumDense("bsd,sd->bd", (4,)), w[f"{mix}/gates"])(sums)

    p = layers.Add()(
        [mixed("direct_mix"), dense(w, "output")(dense(w, "hidden", "relu")(mixed("hidden_mix")))]
    )
    q, bias = (
        stock(layers.Embedding(*x.shape), x)(inputs["item"][:, 0]) for x in (table, w["item_bias/embeddings"])
    )
    return layers.Dot(1, normalize=True)([p, q]) + 0.12 * bias


@pytest.mark.parametrize("name", MODELS)
def test_a_network_equals_one_of_stock_layers(name, log):
    model, weights, inputs = randomised(MODELS[name], log)
    expected = {"dmf": stock_dmf, "softmax": stock_dmf, "history": stock_history}.get(name, stock_ncf)
    found = tf.sigmoid(model.network(inputs)) if name == "dmf" else model.network(inputs)
    np.testing.assert_allclose(found, expected(name, weights, inputs), atol=1e-5)


def test_keras_fit_trains_a_network_and_everything_follows_its_weights(log, tmp_path):
    train, test = ncf_tf.split(log, "leave-one-out")
    model = Recommender(NeuMF(factors=8, layers=1)).build(train)
    network = model.network
    before, lists = ncf_tf.evaluate(model, test, k=3)["full"]["hr@3"], model.recommend("u1", history="i1")
    network.compile(keras.optimizers.Adam(0.02), keras.losses.BinaryCrossentropy(from_logits=True))
    network.fit(ncf_tf.negative_samples(train, batch_size=512), epochs=10, verbose=0)
    assert before < 0.3 and ncf_tf.evaluate(model, test, k=3)["full"]["hr@3"] > 0.8
    model.save(tmp_path / "run")
    now = model.recommend("u1", history="i1")
    assert now.equals(Recommender.load(tmp_path / "run").recommend("u1", history="i1")) and not now.equals(
        lists
    )


@pytest.mark.parametrize("name", ["dmf", "history"])
def test_keras_fit_takes_a_network_that_reads_the_matrix(name, log):
    network = Recommender(MODELS[name]).build(log).network
    network.compile(keras.optimizers.Adam(0.01), "mse")
    losses = network.fit(ncf_tf.negative_samples(log, 4, 1024, network=network), epochs=5, verbose=0).history[
        "loss"
    ]
    assert losses[-1] < 0.9 * losses[0]


def test_keras_adam_steps_no_further_for_an_id_that_repeats():
    network = GMF(factors=2).build(2, 2)
    network.compile(
        keras.optimizers.Adam(0.01, epsilon=1e-12), keras.losses.BinaryCrossentropy(from_logits=True)
    )
    before = network.get_layer("gmf_user").get_weights()[0]
    network.train_on_batch({"user": np.zeros(100, int), "item": np.zeros((100, 1), int)}, np.ones((100, 1)))
    moved = np.abs(network.get_layer("gmf_user").get_weights()[0] - before)
    np.testing.assert_allclose(moved, [[0.01, 0.01], [0, 0]], atol=1e-4)


def restore(table, values):
    path = tf.train.Checkpoint(table=tf.Variable(values)).write("edited")
    tf.train.Checkpoint(table=table.value).read(path)


EDITS = {
    "assign": lambda table, values: table.assign(values),
    "one row": lambda table, values: table.value[3].assign(values[3]),
    "scatter": lambda table, values: table.value.scatter_nd_update([[3]], values[3:4]),
    "compiled": lambda table, values: tf.function(table.value.assign, jit_compile=True)(values),
    "checkpoint": restore,
}


@pytest.mark.parametrize("edit", EDITS)
def test_scores_follow_a_change_to_one_items_row_however_it_is_made(edit, log):
    model = Recommender(MLP(widths=[8])).build(log)
    network, users = model.network, np.arange(4, dtype=np.int32)
    before, table = model.scores(users), network.get_layer("mlp_item").embeddings
    values = table.numpy()
    values[3] = 1
    EDITS[edit](table, values)
    expected = network({"user": users, "item": np.tile(np.arange(40), (4, 1))})
    np.testing.assert_allclose(model.scores(users), expected, atol=1e-6)
    assert not np.allclose(before, expected)


def test_scores_follow_operations_that_write_without_the_variables_methods(log):
    model = Recommender(MLP(widths=[8])).build(log)
    network, users = model.network, np.arange(4, dtype=np.int32)
    before = model.scores(users)
    for weight in network.weights:
        tf.raw_ops.AssignVariableOp(resource=weight.value.handle, value=weight * 2)
    expected = network({"user": users, "item": np.tile(np.arange(40), (4, 1))})
    np.testing.assert_allclose(model.scores(users), expected, atol=1e-6)
    assert not np.allclose(before, expected)


def test_writing_the_same_weights_back_changes_nothing(log):
    model = Recommender(GMF(factors=4)).build(log)
    revision, network = model.state().about["facts"]["revision"], model.network
    network.set_weights(network.get_weights())
    assert model.state().about["facts"]["revision"] == revision


def test_no_weight_is_read_back_just_because_the_network_was(log, monkeypatch):
    model = Recommender(GMF(factors=4)).build(log)
    expected, ranker = model.score("u1", "i1"), model.ranker
    for weight in model.network.weights:
        monkeypatch.setattr(weight.value, "numpy", None)
    assert model.score("u1", "i1").equals(expected) and model.ranker is ranker

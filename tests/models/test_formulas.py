"""Forward passes and losses against the papers' formulas, written out in NumPy."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, log_softmax

import ncf_tf
from ncf_tf import DMF, GMF, MLP, NeuMF, SettingsError
from ncf_tf.models.ncf import fuse_networks
from ncf_tf.networks import sparse
from ncf_tf.networks.network import Network, forward
from ncf_tf.training.softmax import softmax_cross_entropy

USERS, ITEMS = np.array([0, 3, 3], np.int32), np.array([[1, 6, 2], [0, 1, 1], [5, 4, 3]], np.int32)
WEIGHT = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.float32)
LABELS = np.array([1, 0, 0])
BATCH = {"user": tf.constant(USERS), "item": tf.constant(ITEMS), "weight": tf.constant(WEIGHT)}


def random_graph(model, seed=0, **options):
    rng, network = np.random.default_rng(seed), Network(partial(model.build, **options), 5, 7, 0)
    network.assign({name: rng.normal(0.1, 0.5, value.shape) for name, value in network.values().items()})
    return network, network.values()


def relu(x):
    return np.maximum(x, 0)


def embeddings(w, half):
    q = w[f"{half}_item/embeddings"][ITEMS]
    return np.broadcast_to(w[f"{half}_user/embeddings"][USERS][:, None], q.shape), q


def first_layer(w, z):
    return z @ np.vstack([w["mlp_0_user/kernel"], w["mlp_0_item/kernel"]]) + w["mlp_0_user/bias"]


def tower(w, depth):
    z = np.concatenate(embeddings(w, "mlp"), -1)
    for layer in range(depth):
        z = relu(z @ w[f"mlp_{layer}/kernel"] + w[f"mlp_{layer}/bias"] if layer else first_layer(w, z))
    return z


def ncf_logits(model, w):
    if isinstance(model, GMF):
        phi = np.multiply(*embeddings(w, "gmf"))
    elif isinstance(model, MLP):
        phi = tower(w, model.layers)
    elif model.shared_embeddings:
        phi = relu(np.multiply(*embeddings(w, "mlp")) + first_layer(w, tower(w, 0)))
    else:
        phi = np.concatenate([np.multiply(*embeddings(w, "gmf")), tower(w, model.layers)], -1)
    return phi @ w["h/h"] + w["h/bias"]


L2 = {"factors": 4, "l2": 0.03, "weight_l2": 0.002}
NCF = [
    GMF(**L2, learn_h=True),
    *(MLP(**L2, layers=depth) for depth in range(6)),
    NeuMF(**L2, learn_h=True),
    NeuMF(**L2, learn_h=True, layers=0),
    NeuMF(**L2, shared_embeddings=True),
]


@pytest.mark.parametrize("model", NCF, ids=repr)
def test_ncf_logits_and_loss(model):
    network, w = random_graph(model)
    logits = ncf_logits(model, {name: value.astype(float) for name, value in w.items()})
    assert isinstance(network.graph, keras.src.models.Functional)
    np.testing.assert_allclose(forward(network.graph, BATCH), logits, rtol=1e-4, atol=1e-4)

    vectors = [x for half in ("gmf", "mlp") if f"{half}_user/embeddings" in w for x in embeddings(w, half)]
    entropy = np.where(LABELS, np.logaddexp(0, -logits), np.logaddexp(0, logits))
    kernels = sum((value**2).sum() for name, value in w.items() if name.endswith(("/kernel", "/h")))
    expected = WEIGHT * (entropy + 0.03 * sum((x**2).sum(-1) for x in vectors) + 0.002 * kernels)
    assert float(model.total_loss(network.graph, BATCH)) == pytest.approx(expected.sum(), rel=1e-4)
    np.testing.assert_allclose(model.prediction(tf.constant(logits)), expit(logits))


def test_the_bpr_loss():
    model = GMF(factors=4, loss="bpr", l2=0, weight_l2=0)
    network, w = random_graph(model)
    logits = ncf_logits(model, w)
    expected = -(WEIGHT[:, 1:] * np.log(expit(logits[:, :1] - logits[:, 1:]))).sum()
    assert float(model.total_loss(network.graph, BATCH)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("widths", [[20, 6], "20, 6"])
def test_explicit_widths(widths):
    weights = random_graph(MLP(widths=widths))[1]
    assert [weights[f"mlp_{layer}/kernel"].shape for layer in ("0_user", 1)] == [(20, 20), (20, 6)]


def test_the_default_tower_at_8_factors_is_the_authors():
    shapes = {name: w.shape for name, w in random_graph(MLP(factors=8))[1].items()}
    assert shapes["mlp_user/embeddings"] == (5, 32)
    kernels = [shapes[f"mlp_{layer}/kernel"] for layer in ("0_user", "0_item", 1, 2)]
    assert kernels == [(32, 32), (32, 32), (32, 16), (16, 8)] and shapes["h/h"] == (8,)


@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("alpha", [0.0, 0.3, 0.5])
def test_a_fused_logit_is_the_weighted_sum_of_its_halves(depth, alpha):
    model = NeuMF(factors=4, layers=depth, alpha=alpha)
    gmf, mlp = (random_graph(part, seed)[0] for seed, part in enumerate(model.halves))
    fused = random_graph(model)[0]
    fuse_networks(gmf.graph, mlp.graph, fused.graph, alpha)
    whole, first, second = (forward(part.graph, BATCH).numpy() for part in (fused, gmf, mlp))
    np.testing.assert_allclose(whole, alpha * first + (1 - alpha) * second, rtol=1e-4, atol=1e-4)


RATINGS = np.random.default_rng(1).integers(1, 6, (5, 7)) * (np.indices((5, 7)).sum(0) % 3 > 0)
STRENGTH = np.array([0.8, 0.2, 1], np.float32)


def dmf_batch():
    strengths = (RATINGS / 5).astype(np.float32)
    rows = {"history": tf.sparse.from_dense(strengths), "audience": tf.sparse.from_dense(strengths.T)}
    return (
        BATCH
        | rows
        | {"user_slot": BATCH["user"], "item_slot": BATCH["item"], "strength": tf.constant(STRENGTH)}
    )


def dmf_cosines(model, w):
    def side(name, rows):
        rows = rows if model.inputs == "ratings" else rows > 0
        if model.loss == "softmax":
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        hidden = rows @ w[f"{name}_layer_1/kernel"]
        for depth in range(1, model.layers):
            layer = f"{name}_layer_{depth + 1}"
            hidden = hidden @ w[f"{layer}/kernel"] + w[f"{layer}/bias"]
            if depth < model.layers - 1 or model.loss != "softmax":
                hidden = relu(hidden)
        return hidden / np.linalg.norm(hidden, axis=1, keepdims=True)

    return np.take_along_axis((side("user", RATINGS) @ side("item", RATINGS.T).T)[USERS], ITEMS, 1)


@pytest.mark.parametrize("whole_table_rows", [2, 100])
@pytest.mark.parametrize(("depth", "inputs"), [(1, "binary"), (2, "ratings"), (3, "ratings")])
@pytest.mark.parametrize("loss", ["normalized", "binary", "squared", "softmax"])
def test_dmf_cosines_and_losses(loss, depth, inputs, whole_table_rows, monkeypatch):
    monkeypatch.setattr(sparse, "WHOLE_TABLE_ROWS", whole_table_rows)
    model = DMF(factors=8, user_width=16, item_width=20, layers=depth, loss=loss, inputs=inputs, l2=0.001)
    network, w = random_graph(model, top_rating=5)
    batch, cosines = dmf_batch(), dmf_cosines(model, w)
    y, predicted = LABELS * (1 if loss == "binary" else STRENGTH[:, None]), np.maximum(cosines, 1e-6)
    for training in (False, True):
        found = forward(network.graph, batch, training)
        found, wanted = (found, cosines) if loss == "softmax" else (tf.sigmoid(found), predicted)
        np.testing.assert_allclose(found, wanted, atol=1e-5)

    if loss == "softmax":
        offset, target = np.float32([[0, 0.7, -1e9]] * 3), np.float32([[0.25, 0.75, 0]] * 3)
        batch |= {
            "offset": tf.sparse.from_dense(offset),
            "target": tf.sparse.from_dense(target),
            "correction": 0.0,
        }
        expected = -(target * log_softmax(cosines / 0.1 + offset, axis=1)).sum()
    elif loss == "squared":
        expected = (WEIGHT * (y - predicted) ** 2).sum()
    else:
        expected = -(WEIGHT * (y * np.log(predicted) + (1 - y) * np.log(1 - predicted))).sum()
    expected += 0.001 * WEIGHT.sum() * sum((v**2).sum() for name, v in w.items() if not name.endswith("bias"))
    assert float(model.total_loss(network.graph, batch)) == pytest.approx(expected, rel=1e-3)


def test_the_softmax_loss_has_the_gradient_of_tensorflows_own():
    scores, target = (
        tf.constant([[0.1, 0.5, -0.2], [0.3, 0.0, 0.9]]),
        np.float32([[0.25, 0.75, 0], [0, 0, 0]]),
    )
    offset, correction = np.float32([[0, 0.7, 0], [0, 0, -1e9]]), np.float32([0.1, 0.2, 0.3])
    sparse_parts = {"offset": tf.sparse.from_dense(offset), "target": tf.sparse.from_dense(target)}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(scores)
        ours = 3 * softmax_cross_entropy(
            scores, 0.2, {**sparse_parts, "correction": correction, "weight": target.sum(1)}
        )
        theirs = -3 * tf.reduce_sum(target * tf.nn.log_softmax(scores / 0.2 + correction + offset))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(ours, scores), tape.gradient(theirs, scores), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"), [({"factor": 8}, "no setting 'factor'"), ({"factors": 0}, "factors cannot be 0")]
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        GMF(**settings)


@pytest.mark.parametrize("kind", ncf_tf.models.MODELS.values())
def test_a_model_equals_itself_with_its_defaults_spelled_out(kind):
    spelled = kind(**{name: field.default for name, field in kind.model_fields.items()})
    assert spelled == kind()
    if issubclass(kind, ncf_tf.NeuralModel):
        assert spelled.build(3, 4).count_params() == kind().build(3, 4).count_params()


def test_the_part_of_h_that_is_not_learned_stays_at_1():
    network = NeuMF(factors=3, layers=1).build(5, 7)
    before = network.get_layer("h").h.numpy()
    network.compile(keras.optimizers.Adam(0.1), keras.losses.BinaryCrossentropy(from_logits=True))
    network.train_on_batch({"user": USERS, "item": ITEMS}, np.tile(LABELS, (3, 1)))
    after = network.get_layer("h").h.numpy()
    assert after[:3].tolist() == [1, 1, 1] and (after[3:] != before[3:]).any()

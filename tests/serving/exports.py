"""A small log, recommenders with random weights, and their reloaded exports."""

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from ncf_tf import Recommender, load
from ncf_tf.data import demo
from ncf_tf.models import MODELS, NeuralModel

AWKWARD_IDS = ["007", "7", "NA", "é", "9007199254740993"]
NETWORKS = [name for name, kind in MODELS.items() if issubclass(kind, NeuralModel)]
CASES = [*((name, False) for name in NETWORKS), ("gmf", True), ("history", True)]
"""Names, and whether repeats are allowed."""
LISTS = ("history", "allow", "deny")


def _log():
    generated = demo(users=25, items=30, events=250)
    events = generated.to_frame()
    events["time"] = (events["time"] - events["time"].min()) // 3e6  # Coarse, so that times tie.
    pairs = [("has_c", "c"), ("u0", "a"), ("u0", "b"), ("=user", "=1+1"), ("-5", "-12")]
    pairs += [(name, name) for name in AWKWARD_IDS]
    added = pd.DataFrame(pairs, columns=["user_id", "item_id"]).assign(time=1.0, rating=3.0)
    return load(pd.concat([events, added], ignore_index=True), titles=generated.titles)


LOG = _log()
USERS, ITEMS = LOG.user_ids.tolist(), LOG.item_ids.tolist()


def untrained(name, log=LOG, **training):
    """Every weight is drawn, biases too, and large enough for scores to differ."""
    model, rng = Recommender(MODELS[name](), **training).build(log), np.random.default_rng(1)
    network = model.scorer.net
    for key, weight in network.weights.items():
        if key in network.given:
            continue
        is_kernel = len(weight.shape) == 2 and key not in network.tables
        weight.assign(rng.normal(0, weight.shape[0] ** -0.5 if is_kernel else 0.3, weight.shape))
    return model


def request(*rows):
    """The inputs of `recommend`, from a dict for each row. Lists that no row has are [B, 0]."""
    inputs = {"user_id": [row.get("user_id", "") for row in rows], "k": [row.get("k", 10) for row in rows]}
    for name in LISTS:
        lists = [row.get(name, []) for row in rows]
        width = max(map(len, lists), default=0)
        padded = [[*ids, *[""] * (width - len(ids))] for ids in lists]
        inputs[name] = np.array(padded, object).reshape(len(rows), width)
    return inputs


def tensors(inputs):
    return {
        name: tf.constant(np.array(value, np.int32)) if name == "k" else tf.constant(value, tf.string)
        for name, value in inputs.items()
    }


def arrays(reply):
    """With text in place of bytes."""
    decode = np.frompyfunc(bytes.decode, 1, 1)
    return {name: decode(t.numpy()) if t.dtype == tf.string else t.numpy() for name, t in reply.items()}


class Served:
    def __init__(self, model, folder):
        self.model, self.folder = model, folder
        self.loaded = tf.saved_model.load(str(folder))
        saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        (self.meta_graph,) = saved.meta_graphs

    def ask(self, signature, **inputs):
        return arrays(self.loaded.signatures[signature](**tensors(inputs)))

    def recommend(self, *rows):
        return self.ask("recommend", **request(*rows))

    def library(self, signature, **inputs):
        return arrays(self.model.ranker.signatures[signature](**tensors(inputs)))


def assert_same(reply, expected):
    assert reply.keys() == expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(reply[name], values, atol=1e-5, err_msg=name)
        else:
            assert np.asarray(reply[name]).tolist() == np.asarray(values).tolist(), name

"""XLA is an optimisation, and never stands in the way."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import clubs, same_weights
from lightgcn import LightGCN

import ncf_tf
from ncf_tf import GMF, Recommender

pytestmark = pytest.mark.usefixtures("unoptimised_graphs")


@pytest.fixture(scope="module")
def halves():
    return ncf_tf.split(ncf_tf.load(clubs()), "random")


def test_a_model_with_sparse_products_trains_saves_and_exports(halves):
    train, test = halves
    model = Recommender(LightGCN(factors=8), epochs=6, base_rate=0.02).fit(train)
    assert ncf_tf.evaluate(model, test)["full"]["hr@10"] > 0.9
    model.update(test).save("run")
    served = tf.saved_model.load(str(Recommender.load("run").export("served"))).signatures["serving_default"]
    items = served(user_id=tf.constant(["u1"]))["item_ids"].numpy()[0]
    assert [item.decode() for item in items] == model.recommend("u1")["item_id"].tolist()


@pytest.fixture
def compiled(monkeypatch):
    """The names of the functions that are given to XLA."""
    found, function = [], tf.function

    def spy(python=None, **options):
        found.extend([python] if options.get("jit_compile") else [])
        return function(python, **options)

    monkeypatch.setattr(tf, "function", spy)
    return found


class NoXla(GMF):
    def build(self, users, items):
        graph = super().build(users, items)
        graph.get_layer("product").supports_jit = False
        return graph


def test_it_can_be_switched_off_and_changes_only_the_rounding(halves, compiled):
    off = Recommender(GMF(factors=4), epochs=1, jit_compile=False).fit(halves[0])
    assert not compiled
    assert same_weights(Recommender(GMF(factors=4), epochs=1).fit(halves[0]), off, 1e-4) and compiled


def test_it_is_off_for_a_layer_that_says_so(halves, compiled):
    Recommender(NoXla(factors=4), epochs=1).fit(halves[0])
    assert not compiled


def test_it_is_off_on_apples_gpus(halves, compiled, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.processor", lambda: "arm")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: ["a GPU"])
    model = Recommender(GMF(factors=4), epochs=1).fit(halves[0])
    assert not compiled and np.isfinite(model.records[0]["loss"])

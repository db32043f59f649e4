import json
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import command, slow_but


@pytest.mark.parametrize("model", slow_but(["gmf"], ["gmf", "mlp", "neumf", "dmf", "history"]))
def test_every_model_beats_popularity_on_movielens_100k(real_data, model, stub_exports):
    options = ["--model", model, "--factors", 8, "--epochs", 3, "--learning-rate", 0.01]
    options += ["--no-pretrain"] * (model == "neumf")
    options += ["--baselines", "popularity", "--out", "run"]
    assert command("train", "--data", real_data / "ml-100k/u.data", *options) == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    for protocol in ("full", "sampled"):
        assert metrics["test"][protocol]["ndcg@10"] > metrics["baselines"]["popularity"][protocol]["ndcg@10"]
    assert "Toy Story (1995)\n" in Path("run/tensorboard/item_labels.tsv").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_shops_customer_is_known_to_the_export(real_data):
    options = ["--model", "gmf", "--factors", 8, "--epochs", 1, "--baselines", "popularity"]
    assert command("train", "--data", real_data / "logs/online_retail.csv.xz", *options) == 0
    export = tf.saved_model.load("saved_models/gmf/1")
    assert export.signatures["serving_default"](user_id=tf.constant(["17850"]))["source"] == "model"

"""Trains each case on this process's devices, and saves the weights and losses in the working folder."""

import sys

import keras
import numpy as np
import tensorflow as tf

from ncf_tf import DMF, NeuMF, Recommender
from ncf_tf.data import demo
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.training.distributed import default_strategy
from ncf_tf.training.loop import Session
from ncf_tf.training.optimizer import Adam

NEUMF = NeuMF(factors=4, layers=1)
WIDTHS = {"factors": 8, "user_width": 8, "item_width": 8}
# Each batch has an odd number of rows, so that one shard is padded.
CASES = {
    # SGD, unlike Adam, would show a gradient of the wrong scale.
    "pretrained-rows": (NEUMF, {"batch_size": 255, "updates": "rows", "finetune_optimizer": "sgd"}),
    "neumf-dense": (NEUMF, {"batch_size": 255, "updates": "dense", "pretrain": False}),
    "dmf-pairs": (DMF(loss="squared", **WIDTHS), {"batch_size": 255}),
    "dmf-softmax": (DMF(**WIDTHS), {"batch_size": 15}),
}


def mirrored():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def as_on_a_gpu(create, **options):
    """TensorFlow keeps a GPU's int32 variables on the host. Here the second CPU stands in for the GPU."""
    if tf.int32 in (options["dtype"], getattr(options["initial_value"], "dtype", None)):
        with tf.device("CPU:0"):
            return create(**options)
    return create(**options)


if __name__ == "__main__":
    strategy = mirrored() if "mirrored" in sys.argv else default_strategy()
    log = demo(users=40, items=30, events=400)
    if "mirrored" in sys.argv:
        with tf.device("CPU:1"), tf.variable_creator_scope(as_on_a_gpu):
            table = keras.Variable(tf.ones((3, 2)))
            optimizer = Adam(0.5, by_row=[0])
            optimizer.build([table])
            step = tf.function(
                lambda rows: optimizer.apply([tf.IndexedSlices(tf.ones((2, 2)), rows)], [table]),
                jit_compile=True,
            )
            step(tf.constant([2, 2]))
        np.save("off-the-host", table.numpy())
    for name, (model, options) in CASES.items():
        recommender = Recommender(model, epochs=2, learning_rate=0.01, finetune_rate=50, **options)
        trained = recommender.fit_split(ValidationSplit(log), 0, Session(strategy=strategy)).scorer
        losses = [record["loss"] for record in trained.records]
        replicas = strategy.num_replicas_in_sync if strategy else 1
        np.savez(name, losses=losses, replicas=replicas, **trained.net.values())

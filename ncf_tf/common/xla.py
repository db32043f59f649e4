"""One XLA setting that suits these small networks."""

import os
from functools import cache

import tensorflow as tf

# Handing each small sum and product to the YNNPACK library costs more than the work itself.
# XLA aborts on a flag that it does not know, so it is given only to the releases that were checked.
FLAGS = {"2.22": "--xla_cpu_experimental_ynn_fusion_type="}


@cache
def tune_xla() -> None:
    """XLA reads its flags once, at the first compilation. Flags that the user has set are left alone."""
    flags = FLAGS.get(".".join(tf.__version__.split(".")[:2]))
    if flags and "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = flags
        try:
            tf.function(tf.square, jit_compile=True, autograph=False)(tf.ones(2))
        finally:
            del os.environ["XLA_FLAGS"]

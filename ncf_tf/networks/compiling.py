"""How TensorFlow compiles graphs: the settings that suit these small networks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import tensorflow as tf

# Handing each small sum and product to the YNNPACK library costs more than the work itself, and
# XLA would otherwise use only half of a 512-bit vector unit.
# XLA aborts on a flag that it does not know, so it is given only to the releases that were checked.
FLAGS = {"2.22": "--xla_cpu_experimental_ynn_fusion_type= --xla_cpu_prefer_vector_width=512"}
QUICK_TO_COMPILE = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
"""XLA's older code generator takes a quarter less time, and its steps up to a tenth more."""
SMALL_LOG = 2**16
"""Up to this many rows, compiling takes longer than training."""


def xla_flags(quick_to_compile: bool) -> str:
    flags = FLAGS.get(".".join(tf.__version__.split(".")[:2]), "")
    return f"{flags} {QUICK_TO_COMPILE}" if flags and quick_to_compile else flags


@cache
def tune_xla(quick_to_compile: bool = False) -> None:
    """XLA reads its flags once, at the first compilation. Flags that the user has set are left alone."""
    flags = xla_flags(quick_to_compile)
    if flags and "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = flags
        try:
            tf.function(tf.square, jit_compile=True, autograph=False)(tf.ones(2))
        finally:
            del os.environ["XLA_FLAGS"]


@contextmanager
def unoptimised_graphs() -> Iterator[None]:
    """For graphs that run once or twice. Optimising one takes longer than that."""
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})

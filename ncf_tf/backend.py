"""How TensorFlow is imported and set to compile, and the few private parts of it that we need."""

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from ncf_tf.errors import SettingsError

OTHER_BACKENDS = ("jax", "torch", "openvino")
# Handing each small sum and product to the YNNPACK library costs more than the work itself, and
# XLA would otherwise use only half of a 512-bit vector unit.
# XLA aborts on a flag that it does not know, so it is given only to the releases that were checked.
XLA_FLAGS = {"2.22": "--xla_cpu_experimental_ynn_fusion_type= --xla_cpu_prefer_vector_width=512"}
QUICK_TO_COMPILE = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
"""XLA's older code generator takes a quarter less time, and its steps up to a tenth more."""
SMALL_LOG = 2**16
"""Up to this many rows, compiling takes longer than training."""


def import_tensorflow() -> None:
    """Set TF_CPP_MIN_LOG_LEVEL yourself to see the messages."""
    if "keras" not in sys.modules:
        _require_tensorflow(os.environ.get("KERAS_BACKEND") or "tensorflow")
    if "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        _import_quietly()
    try:
        backend = importlib.import_module("keras").config.backend()
    except ModuleNotFoundError as error:
        # keras.json may name a backend that is not installed.
        if error.name not in OTHER_BACKENDS:
            raise
        backend = error.name
    _require_tensorflow(backend)
    logging.getLogger("tensorflow").addFilter(_is_not_about_our_tracing)


def _is_not_about_our_tracing(record: logging.LogRecord) -> bool:
    """Each stage traces its own step once, which TensorFlow counts as one function traced many times."""
    return not all(words in record.getMessage() for words in ("tf.function retracing", "ncf_tf."))


def _require_tensorflow(backend: str) -> None:
    if backend != "tensorflow":
        raise SettingsError(
            f"Keras is set to use {backend}, and ncf-tf needs TensorFlow. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported."
        ) from None


def _import_quietly() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Some are written straight to the descriptor, before the level above is read.
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        tensorflow = importlib.import_module("tensorflow")
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    tensorflow.get_logger().setLevel("ERROR")
    importlib.import_module("absl.logging").set_verbosity("error")


def xla_flags(quick_to_compile: bool) -> str:
    import tensorflow as tf

    flags = XLA_FLAGS.get(".".join(tf.__version__.split(".")[:2]), "")
    return f"{flags} {QUICK_TO_COMPILE}" if flags and quick_to_compile else flags


def xla_is_allowed(graph: Any = None) -> bool:
    """Keras's own rule: not on Apple's GPUs, under determinism, or for a graph with a layer that says no."""
    import keras

    probe = keras.Model() if graph is None else keras.Model(graph.input, graph.outputs)
    with warnings.catch_warnings(action="ignore"):
        probe.jit_compile = True  # It stays False where Keras would not compile.
    return bool(probe.jit_compile)


@cache
def tune_xla(quick_to_compile: bool = False) -> None:
    """XLA reads its flags once, at the first compilation. Flags that the user has set are left alone."""
    import tensorflow as tf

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
    import tensorflow as tf

    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


@contextmanager
def untraced() -> Iterator[None]:
    """For a few requests. Running their operations one by one takes far less time than tracing a graph."""
    import tensorflow as tf

    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def is_offline() -> bool:
    """Whether this is evaluation, which may take shortcuts. A request runs the export's own operations."""
    import tensorflow as tf

    return bool(tf.executing_eagerly() and not tf.config.functions_run_eagerly())


def private_tensorflow() -> SimpleNamespace:
    """What TensorFlow has no public name for. For their sake, setup.cfg caps its version.

    A cluster needs the first two to time out a join and to report a failure. The last reads an old export
    without running it.
    """
    from tensorflow.compiler.xla.tsl.protobuf.coordination_config_pb2 import CoordinatedJob
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tensorflow.python.eager.context import context

    return SimpleNamespace(context=context, CoordinatedJob=CoordinatedJob, SavedModel=SavedModel)

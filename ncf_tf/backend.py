"""Imports TensorFlow without its start-up messages, and Keras on top of it."""

import importlib
import os
import sys

from ncf_tf.errors import SettingsError

OTHER_BACKENDS = ("jax", "torch", "openvino")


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

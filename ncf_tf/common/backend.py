"""Imports TensorFlow without its start-up messages."""

import importlib
import os
import sys


def import_tensorflow() -> None:
    """Set TF_CPP_MIN_LOG_LEVEL yourself to see them."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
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

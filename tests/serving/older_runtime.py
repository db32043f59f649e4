"""Asks an older TensorFlow, in a process with none of our Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from serving.exports import assert_same

PREFIX = os.environ.get("NCF_TF_LIBTENSORFLOW")
CLIENT = Path(__file__).with_name("c_api_client.py")


def by_tensor_name(signature, inputs):
    feeds = {
        info.name: {
            "dtype": info.dtype,
            "shape": np.shape(inputs[key]),
            "values": np.ravel(inputs[key]).tolist(),
        }
        for key, info in signature.inputs.items()
    }
    return {"feeds": feeds, "fetches": {key: info.name for key, info in signature.outputs.items()}}


def assert_same_on_the_older_runtime(served, asked):
    if not PREFIX:
        pytest.skip("NCF_TF_LIBTENSORFLOW does not name a conda prefix")
    requests = [by_tensor_name(served.meta_graph.signature_def[key], inputs) for key, inputs in asked]
    # -I and -S leave every installed package off the path.
    command = [sys.executable, "-I", "-S", CLIENT, Path(PREFIX, "lib", "libtensorflow.so"), served.folder]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["version"] != tf.__version__
    for (signature, inputs), reply in zip(asked, result["replies"], strict=True):
        found = {key: np.reshape(tensor["values"], tensor["shape"]) for key, tensor in reply.items()}
        assert_same(found, served.library(signature, **inputs))

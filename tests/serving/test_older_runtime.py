"""An older TensorFlow, in a process with none of our Python, gives the library's answers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from serving.exports import AWKWARD_IDS, CASES, USERS, assert_same, request

PREFIX = os.environ.get("NCF_TF_LIBTENSORFLOW")
CLIENT = Path(__file__).with_name("c_api_client.py")
MIXED = request(
    {"user_id": "has_c", "allow": ["a", "b", "c"], "deny": ["b"]},
    {"user_id": "u1", "k": 60, "history": ["a", "i1", "a", "i0"]},
    {"k": 4, "history": ["é", "unknown", "i3"]},
    {"user_id": "unknown", "k": 0},
    {"deny": ["i0"]},
)
REQUESTS = [
    ("serving_default", {"user_id": [*USERS, "unknown"]}),
    # Enough users for a deep head to take them in blocks.
    ("serving_default", {"user_id": USERS * 15}),
    ("recommend", MIXED),
    ("recommend", request({"user_id": "007"})),
    (
        "recommend",
        {"user_id": ["u1", ""], "k": [3, 3], "history": ["", "i3\na"], "allow": [""] * 2, "deny": ["i0", ""]},
    ),
    ("score", {"user_id": [*AWKWARD_IDS, "unknown", "u1"], "item_id": [*AWKWARD_IDS, "a", "unknown"]}),
    ("similar_items", {"item_id": ["é", "unknown", "a"], "k": [3, 3, 60]}),
]

pytestmark = pytest.mark.skipif(not PREFIX, reason="NCF_TF_LIBTENSORFLOW does not name a conda prefix")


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


@pytest.mark.parametrize(("name", "allow_repeats"), CASES)
def test_the_c_api_gives_the_librarys_answers(serve, name, allow_repeats):
    served = serve(name, allow_repeats)
    requests = [by_tensor_name(served.meta_graph.signature_def[key], inputs) for key, inputs in REQUESTS]
    # -I and -S leave every installed package off the path.
    command = [sys.executable, "-I", "-S", CLIENT, Path(PREFIX, "lib", "libtensorflow.so"), served.folder]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["version"] != tf.__version__
    for (signature, inputs), reply in zip(REQUESTS, result["replies"], strict=True):
        found = {key: np.reshape(tensor["values"], tensor["shape"]) for key, tensor in reply.items()}
        assert_same(found, served.library(signature, **inputs))

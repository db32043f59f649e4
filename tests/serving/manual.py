"""The examples in docs/serving.md, the model config, and the server's rules for making tensors of them."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import tensorflow as tf

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
MODELS_CONFIG = (ROOT / "deploy" / "models.config").read_text(encoding="utf-8")
JSON_TYPES = {tf.string: str, tf.int32: int}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXT, re.DOTALL | re.MULTILINE)


BODIES = [json.loads(body) for body in re.findall(r":predict -d '(.*?)'", TEXT, re.DOTALL)]
BODIES += [  # The signatures that the page has only in its table.
    {"signature_name": "score", "inputs": {"user_id": ["u1", "u1"], "item_id": ["i3", "i13"]}},
    {"signature_name": "similar_items", "instances": [{"item_id": "i3", "k": 3}]},
    {"signature_name": "similar", "instances": [{"item_id": "i3", "k": 3, "allow": "", "deny": "i13"}]},
]


def parse(served, body):
    """Return a REST body's signature and inputs, and fail on what the server refuses."""
    signature = body.get("signature_name", "serving_default")
    declared = served.meta_graph.signature_def[signature].inputs
    if "inputs" in body:
        inputs = body["inputs"]
    elif isinstance(body["instances"][0], dict):
        assert all(row.keys() == set(declared) for row in body["instances"])
        inputs = {name: [row[name] for row in body["instances"]] for name in declared}
    else:
        (only,) = declared
        inputs = {only: body["instances"]}
    assert inputs.keys() == set(declared)
    for name, info in declared.items():
        values = np.array(inputs[name], object)  # Ragged lists give too few dimensions.
        assert info.tensor_shape.unknown_rank or values.ndim == len(info.tensor_shape.dim)
        assert {type(value) for value in values.flat} == {JSON_TYPES[tf.as_dtype(info.dtype)]}
    return signature, inputs


def run_grpc_example(port, folder):
    """Return what the example has as `inputs`, and the items in its reply."""
    (code,) = blocks("python")
    assert code.count("127.0.0.1:8500") == 1
    script = folder / "client.py"
    script.write_text(code.replace("127.0.0.1:8500", f"127.0.0.1:{port}"), encoding="utf-8")
    names = runpy.run_path(str(script))
    return names["inputs"], [item.decode() for item in names["reply"].outputs["item_ids"].string_val]

"""Saves a ranker as a SavedModel, and checks that it answers as the ranker does."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from ncf_tf.arrays import in_threads
from ncf_tf.backend import unoptimised_graphs, untraced
from ncf_tf.data import Interactions
from ncf_tf.errors import RunError
from ncf_tf.serving.ranker import Ranker
from ncf_tf.serving.requests import Reply

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")

Request = tuple[str, dict[str, tf.Tensor]]


def save(ranker: Ranker, folder: Path) -> None:
    """Write the ranker's signatures and warm-up requests in `folder`, reload them, and compare answers."""
    requests = [request for request in _sample_requests(ranker.log) if ranker.offers(request[0])]
    try:
        # This also makes every variable. A function that makes one is traced twice.
        with untraced():
            expected = [ranker.signatures[name](**inputs) for name, inputs in requests]
        _write(ranker, requests, folder)
        _verify(requests, expected, folder)
    except tf.errors.OpError as error:
        reason = error.message.splitlines()[0]
        raise RunError(f"Cannot write an export in {folder.parent}: {reason}") from error


def _sample_requests(log: Interactions) -> list[Request]:
    """They pass through every branch: a known user, a visitor and a stranger, with and without lists."""
    user, first, last = log.user_ids[0], log.item_ids[0], log.all_item_ids[-1]
    none = [[""]]
    mixed = {
        "user_id": [user, "", "", log.user_ids[-1]],
        "k": [10, 5, 3, 10],
        "history": [[last], [first], [""], [""]],
        "allow": [["", ""], ["", ""], [first, last], ["", ""]],
        "deny": [[first], [""], [last], [""]],
    }
    related = {"item_id": [first, last], "k": [10, 3], "allow": ["", first], "deny": [last, ""]}
    requests: list[tuple[str, dict[str, Any]]] = [
        ("serving_default", {"user_id": [user, ""]}),
        ("recommend", {"user_id": [user], "k": [10], "history": none, "allow": none, "deny": none}),
        ("recommend", mixed),
        ("score", {"user_id": [user, ""], "item_id": [first, last]}),
        ("similar_items", {"item_id": [first, ""], "k": [10, 10]}),
        ("similar", related),
        ("bought_together", related),
    ]
    return [(name, {key: tf.constant(value) for key, value in inputs.items()}) for name, inputs in requests]


def _write(ranker: Ranker, requests: list[Request], folder: Path) -> None:
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    signatures = {name: ranker.signatures[name].get_concrete_function() for name, _ in requests}
    # Only the bare variables that the signatures read are saved, and no Keras objects.
    state = tf.Module()
    state.vocabularies = ranker.store.vocabularies
    read = {id(handle) for function in signatures.values() for handle in function.captured_inputs}
    touched = {id(v.handle): v for function in signatures.values() for v in function.variables}
    state.arrays = [variable for handle, variable in touched.items() if handle in read]
    tf.saved_model.save(state, str(folder), signatures, options)
    (folder / WARM_UP).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        for name, inputs in requests:
            record = prediction_log_pb2.PredictionLog()
            record.predict_log.request.model_spec.signature_name = name
            for key, value in inputs.items():
                record.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            writer.write(record.SerializeToString())


def _verify(requests: list[Request], originals: list[Reply], folder: Path) -> None:
    with unoptimised_graphs():
        loaded = tf.saved_model.load(str(folder))
        # Most of the time goes on preparing each graph, which takes one core.
        replies = list(in_threads(lambda request: loaded.signatures[request[0]](**request[1]), requests))
    for (name, _), reply, original in zip(requests, replies, originals, strict=True):
        for key, expected in original.items():
            same = np.allclose if expected.dtype.is_floating else np.array_equal
            if not same(reply[key].numpy(), expected.numpy()):
                raise RunError(
                    f"The export's {name} gave other {key} than the model, so it was not published."
                )

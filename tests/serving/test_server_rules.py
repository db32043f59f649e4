"""Signatures and the manual's examples, held to TensorFlow Serving's rules with no server."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import tensorflow as tf
from serving import manual
from serving.exports import LISTS, assert_same
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

IDS, KS, ROWS = ("string", [-1]), ("int32", [-1]), ("string", [-1, -1])
EITHER = ("string", None)
SCORES = ("float32", [-1, -1])
CONTRACT = {
    "serving_default": (
        {"user_id": IDS},
        {"item_ids": ("string", [-1, 10]), "scores": ("float32", [-1, 10]), "source": IDS},
    ),
    "recommend": (
        {"user_id": IDS, "k": KS, "history": EITHER, "allow": EITHER, "deny": EITHER},
        {"item_ids": ROWS, "scores": SCORES, "source": IDS},
    ),
    "score": ({"user_id": IDS, "item_id": IDS}, {"score": ("float32", [-1]), "known": ("bool", [-1])}),
    "similar_items": ({"item_id": IDS, "k": KS}, {"item_ids": ROWS, "scores": SCORES}),
    **dict.fromkeys(
        ("similar", "bought_together"),
        ({"item_id": IDS, "k": KS, "allow": EITHER, "deny": EITHER}, {"item_ids": ROWS, "scores": SCORES}),
    ),
}


def described(tensors):
    return {
        name: (
            tf.as_dtype(info.dtype).name,
            None if info.tensor_shape.unknown_rank else [dim.size for dim in info.tensor_shape.dim],
        )
        for name, info in tensors.items()
    }


def test_signatures_are_as_documented_and_every_tensor_has_a_batch_dimension(served):
    signatures = dict(served.meta_graph.signature_def)
    del signatures["__saved_model_init_op"]
    assert {name: (described(s.inputs), described(s.outputs)) for name, s in signatures.items()} == CONTRACT
    assert {s.method_name for s in signatures.values()} == {"tensorflow/serving/predict"}
    assert served.meta_graph.meta_info_def.tags == ["serve"]


def test_the_manuals_bodies_get_full_rows_of_strict_json(served):
    asked = [manual.parse(served, body) for body in manual.BODIES]
    assert {signature for signature, _ in asked} == set(CONTRACT) - {
        "bought_together"
    }  # The demo has no baskets.
    for signature, inputs in asked:
        reply = served.ask(signature, **inputs)
        assert len({len(values) for values in (*inputs.values(), *reply.values())}) == 1
        json.dumps({name: values.tolist() for name, values in reply.items()}, allow_nan=False)
        assert "" not in np.ravel(reply.get("item_ids", [])).tolist()
        assert "popular" not in list(reply.get("source", []))
        assert all(reply.get("known", []))


def test_batching_with_another_request_changes_none_of_the_manuals_answers(served):
    other = {"user_id": ["u3"], "item_id": ["unknown"], "k": [12], **dict.fromkeys(LISTS, ("a\nb\nc\ni1",))}
    for signature, inputs in (manual.parse(served, body) for body in manual.BODIES):
        merged = {name: [*values, *other[name]] for name, values in inputs.items()}
        alone, together = served.ask(signature, **inputs), served.ask(signature, **merged)
        own = {name: together[name][tuple(map(slice, values.shape))] for name, values in alone.items()}
        assert_same(own, alone)


def test_the_grpc_example(neumf, tmp_path):
    class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
            reply = neumf.loaded.signatures[request.model_spec.signature_name](**inputs)
            return predict_pb2.PredictResponse(outputs={n: tf.make_tensor_proto(t) for n, t in reply.items()})

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(StandIn(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        _, items = manual.run_grpc_example(port, tmp_path)
    finally:
        server.stop(None).wait()
    assert items == neumf.model.recommend("u1", 3, history=["i3"])["item_id"].tolist()

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from serving.exports import ITEMS, USERS, untrained
from tensorflow_serving.apis import prediction_log_pb2

from ncf_tf import RunError, SettingsError, TrainingError, files
from ncf_tf.serving import export
from ncf_tf.serving.ranker import SIGNATURES


def children(base):
    return sorted(path.name for path in base.iterdir() if path.name != files.LOCK)


@pytest.fixture
def quick(neumf, monkeypatch):
    """A model whose export is a stub, for tests of folders alone."""
    monkeypatch.setattr(export, "_write", lambda _, __, to: (to / export.WARM_UP).parent.mkdir(parents=True))
    monkeypatch.setattr(export, "_verify", lambda *_: None)
    return neumf.model


def test_only_stock_operations_and_no_xla(served):
    graph = served.meta_graph.graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert "TopKV2" in {node.op for node in nodes}
    assert not {node.op for node in nodes if "Xla" in node.op or "PyFunc" in node.op}
    assert not [x.attr for x in (*nodes, *graph.library.function) if "_XlaMustCompile" in x.attr]
    assert not {node.device for node in nodes if "GPU" in node.device}


def test_weights_are_stored_once_with_no_optimiser_state(served):
    reader = tf.train.load_checkpoint(str(served.folder / "variables" / "variables"))
    stored = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    matrices = [values for values in stored.values() if np.ndim(values) == 2]
    assert len({values.tobytes() for values in matrices}) == len(matrices)
    assert not [name for name in stored if "optimizer" in name.lower()]
    # A user has an embedding or nothing, so no tower's output is kept beside it.
    per_user = sum(values.size for values in matrices if len(values) == len(USERS))
    learned = served.model.state().arrays
    assert per_user == sum(learned[name].size for name in learned if name.endswith("_user/embeddings"))

    graph = served.meta_graph.graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    constants = [tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const"]
    assert max(values.size for values in constants if values.dtype.kind == "f") < len(ITEMS)


def test_the_warm_up_requests_run_and_reach_every_signature_and_source(served):
    signatures, sources = [], set()
    for record in tf.compat.v1.io.tf_record_iterator(str(served.folder / export.WARM_UP)):
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        signatures.append(request.model_spec.signature_name)
        declared = served.meta_graph.signature_def[signatures[-1]].inputs
        assert {n: t.dtype for n, t in request.inputs.items()} == {n: t.dtype for n, t in declared.items()}
        reply = served.ask(signatures[-1], **{n: tf.make_ndarray(t) for n, t in request.inputs.items()})
        sources.update(reply.get("source", []))
    assert set(signatures) == set(SIGNATURES)
    assert sources == {"model", "history", "popular"}


def test_a_version_has_no_number_until_it_is_verified(quick, tmp_path, monkeypatch):
    during = []
    monkeypatch.setattr(export, "_verify", lambda *_: during.extend(children(tmp_path)))
    assert quick.export(tmp_path) == tmp_path / "1"
    assert [name.startswith(files.PARTIAL) for name in during] == [True]
    assert children(tmp_path) == ["1"]


def test_an_export_that_answers_differently_is_not_published(serve, tmp_path, monkeypatch):
    other = serve("gmf").loaded
    monkeypatch.setattr(export, "_write", lambda _, __, to: (to / export.WARM_UP).parent.mkdir(parents=True))
    monkeypatch.setattr(tf.saved_model, "load", lambda _: other)
    with pytest.raises(RunError, match="not published"):
        serve("neumf").model.export(tmp_path)
    assert children(tmp_path) == []


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(28, "No space left on device"), RunError),
        (tf.errors.ResourceExhaustedError(None, None, "No space left on device"), RunError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_export_leaves_the_versions_as_they_were(quick, tmp_path, monkeypatch, failure, raised):
    def fail(*_):
        raise failure

    quick.export(tmp_path)
    monkeypatch.setattr(export, "_verify", fail)
    with pytest.raises(raised):
        quick.export(tmp_path, keep=1)
    assert children(tmp_path) == ["1"]


def test_of_two_exports_at_once_one_waits(quick, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        versions = sorted(pool.map(quick.export, [tmp_path] * 2))
    assert versions == [tmp_path / "1", tmp_path / "2"]
    assert children(tmp_path) == ["1", "2"]


def test_keep_removes_only_our_own_oldest_versions(quick, tmp_path):
    base = tmp_path / "base"
    (base / "7").mkdir(parents=True)
    (base / "notes").mkdir()
    (base / "8").symlink_to(quick.export(tmp_path / "elsewhere"))
    assert [quick.export(base).name for _ in range(2)] == ["9", "10"]
    quick.export(base, keep=2)
    assert children(base) == ["10", "11", "7", "8", "notes"]


def test_what_a_killed_export_left_goes_with_the_next(quick, tmp_path):
    (tmp_path / f"{files.PARTIAL}old").mkdir()
    quick.export(tmp_path)
    assert children(tmp_path) == ["1"]


def test_a_bad_destination_is_refused(quick, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunError, match="not a folder"):
        quick.export(tmp_path / "file" / "base")
    with pytest.raises(SettingsError, match="--keep"):
        quick.export(tmp_path, keep=0)


@pytest.mark.parametrize("weight", ["gmf_item/embeddings", "h/bias"])
def test_weights_that_are_not_finite_are_refused(weight, tmp_path):
    model = untrained("gmf")
    broken = model.scorer.net.weights[weight]
    broken.assign(broken * np.nan)
    with pytest.raises(TrainingError, match="not finite"):
        model.export(tmp_path)


@pytest.mark.filterwarnings("ignore:overflow")
def test_scores_stay_finite_when_finite_weights_overflow():
    model = untrained("gmf")
    assert model.state()  # Fits the visitors' table while the weights are still sound.
    for table in model.scorer.net.tables:
        weight = model.scorer.net.weights[table]
        weight.assign(weight * 1e30)
    model.scorer.refresh()
    assert np.isfinite(model.score(["u1"] * len(ITEMS), ITEMS)["score"]).all()
    assert np.isfinite(model.ranker.signatures["serving_default"](tf.constant(USERS))["scores"]).all()

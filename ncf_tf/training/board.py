"""TensorBoard logs: each model's stages as one run, its graph, its hyperparameters, and its items."""

import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams

from ncf_tf.arrays import Floats
from ncf_tf.errors import RunError
from ncf_tf.training.callbacks import RecordWriter
from ncf_tf.training.loop import Record

PROJECTOR_ITEMS = 10_000
Event, Summary = tf.compat.v1.Event, tf.compat.v1.Summary


class TensorBoard(RecordWriter):
    """Writes a job's epochs under `folder`, as a run for each model whose steps count on through its stages.

    It writes the events itself, as `tf.summary` would stamp each with the present time.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._files: dict[str, tf.io.TFRecordWriter] = {}
        self.steps: Counter[str] = Counter()
        self._stages: Counter[str] = Counter()

    def write(self, record: Record) -> None:
        model = record["model"]
        self.steps[model] += 1
        self._stages[model] += record["epoch"] == 1
        scalars = {
            "loss": record["loss"],
            "learning_rate": record.get("learning_rate"),
            "examples_per_second": record["examples"] / record["seconds"],
            "stage": self._stages[model],
            "validation/loss": record.get("validation_loss"),
            **{f"validation/{record['protocol']}/{name}": x for name, x in record["validation"].items()},
        }
        values = [*_scalars(scalars), *map(_histogram, record.get("histograms", {}).items())]
        if record["epoch"] == 1:
            values.append(_text("stages", f"{self._stages[model]}. {record['stage']}"))
        summary = Summary(value=values)
        self.add(model, Event(wall_time=record.get("finished"), step=self.steps[model], summary=summary))

    def add(self, model: str, event: Any) -> None:
        """Put an event in a model's run, and on the disk. One with no time gets the present."""
        event.wall_time = event.wall_time or time.time()
        try:
            if model not in self._files:
                path = self.folder / model / f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex}"
                tf.io.gfile.makedirs(path.parent)
                self._files[model] = tf.io.TFRecordWriter(str(path))
                self.add(model, Event(wall_time=event.wall_time, file_version="brain.Event:2"))
            self._files[model].write(event.SerializeToString())
            self._files[model].flush()
        except tf.errors.OpError as error:
            raise RunError(f"Cannot write in {self.folder}: {error.message.splitlines()[0]}") from error

    def on_train_end(self, logs: Any = None) -> None:
        while self._files:
            self._files.popitem()[1].close()


def write_run(
    folder: Path, job: str, metrics: Mapping[str, Any], records: Iterable[Record], graph: keras.Model | None
) -> None:
    """Write a finished job's logs. `job` names its row in HParams, which would average rows of one name."""
    board, model, data = TensorBoard(folder), metrics["model"], metrics["data"]
    for record in records:
        board.write(record)
    if graph is not None:
        board.add(model, Event(graph_def=_layers(graph).SerializeToString()))

    about = {"model": model, "data": data["name"], "split": metrics.get("split")}
    about |= {name: data[name] for name in ("users", "items", "interactions")} | metrics["settings"]
    # A setting that is text in one job and a number in another hides jobs, so None is left out.
    settings = {key: x if isinstance(x, int | float) else str(x) for key, x in about.items() if x is not None}
    row = hparams.hparams_pb(settings, trial_id=f"{model} on {data['name']}, {job}")
    board.add(model, Event(summary=Summary.FromString(row.SerializeToString())))
    for name, result in metrics.get("models", {}).items():
        figures = {f"test/{p}/{key}": x for p in metrics["test"] for key, x in result[p].items()}
        own = model if name == next(iter(metrics["models"])) else name
        board.add(own, Event(step=board.steps[own], summary=Summary(value=_scalars(figures))))
    board.on_train_end()


def write_projector(folder: Path, vectors: Floats, labels: Sequence[str]) -> None:
    np.savetxt(folder / "items.tsv", vectors, "%.4g", "\t")
    lines = "".join(" ".join(label.split()) + "\n" for label in labels)
    (folder / "item_labels.tsv").write_text(lines, encoding="utf-8")
    config = projector.ProjectorConfig()
    config.embeddings.add(tensor_name="items", tensor_path="items.tsv", metadata_path="item_labels.tsv")
    (folder / "projector_config.pbtxt").write_text(text_format.MessageToString(config), encoding="utf-8")


def _scalars(values: Mapping[str, float | None]) -> Iterator[Any]:
    return (Summary.Value(tag=tag, simple_value=x) for tag, x in values.items() if x is not None)


def _histogram(named: tuple[str, Sequence[float]]) -> Any:
    name, (low, high, *counts) = named
    limits = np.linspace(low, high, len(counts) + 1)[1:]
    found = tf.compat.v1.HistogramProto(
        min=low, max=high, num=sum(counts), bucket_limit=limits, bucket=counts
    )
    return Summary.Value(tag=f"weights/{name}", histo=found)


def _text(tag: str, text: str) -> Any:
    metadata = {"plugin_data": {"plugin_name": "text"}}
    return Summary.Value(tag=tag, tensor=tf.make_tensor_proto(text), metadata=metadata)


def _layers(graph: keras.Model) -> Any:
    """A node for each call of a layer, which shows the network as its paper draws it."""
    nodes, calls = tf.compat.v1.GraphDef(), Counter[str]()
    makers = {id(x): nodes.node.add(name=name, op="Input").name for name, x in graph.input.items()}

    def record(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        outputs = layer(*args, **kwargs)
        calls[layer.name] += 1
        name = layer.name if calls[layer.name] == 1 else f"{layer.name}.{calls[layer.name]}"
        inputs = [makers[id(x)] for x in keras.tree.flatten((args, kwargs)) if id(x) in makers]
        nodes.node.add(name=name, op=type(layer).__name__, input=inputs)
        made.append(outputs)  # An id is unique only while its tensor lives.
        makers.update({id(x): name for x in keras.tree.flatten(outputs)})
        return outputs

    made: list[Any] = []
    keras.models.clone_model(graph, graph.input, clone_function=lambda layer: layer, call_function=record)
    return nodes

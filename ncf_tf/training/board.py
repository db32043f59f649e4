"""TensorBoard logs: a curve for each stage, hyperparameters, and items for the projector."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ncf_tf.arrays import Floats
from ncf_tf.training.loop import Record

PROJECTOR_ITEMS = 10_000


@contextmanager
def _events(folder: Path) -> Iterator[Any]:
    # Written in this thread: TensorBoard's own writers would lose an error such as a full disk.
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "events.out.tfevents.ncf").open("ab") as file:
        yield lambda summary, step: RecordWriter(file).write(
            Event(wall_time=time.time(), step=step, summary=summary).SerializeToString()
        )


def write_epoch(folder: Path, record: Record) -> None:
    scalars = {"loss": record["loss"], "examples_per_second": record["examples"] / record["seconds"]}
    scalars |= {f"validation/{record['protocol']}/{m}": value for m, value in record["validation"].items()}
    model, stage = record["model"], record["stage"]
    with _events(folder / (model if model == stage else f"{model}.{stage}")) as write:
        for tag, value in scalars.items():
            write(scalar_pb(tag, value), record["epoch"])


def write_run(
    folder: Path, metrics: Mapping[str, Any], vectors: Floats | None, labels: Sequence[str]
) -> None:
    """Write all of a run's logs from its metrics, and from the vectors and labels of its items."""
    for record in metrics["epochs"]:
        write_epoch(folder, record)
    settings = {key: _hyperparameter(value) for key, value in metrics["settings"].items()}
    with _events(folder / "summary") as write:
        write(hparams.hparams_pb({"model": metrics["model"], **settings}), 0)
        for protocol, results in metrics.get("test", {}).items():
            for name, value in results.items():
                write(scalar_pb(f"test/{protocol}/{name}", value), 0)
    if vectors is not None:
        _write_projector(folder, vectors, labels)


def _hyperparameter(value: Any) -> bool | float | str:
    return value if isinstance(value, int | float) else "auto" if value is None else str(value)


def _write_projector(folder: Path, vectors: Floats, labels: Sequence[str]) -> None:
    np.savetxt(folder / "items.tsv", vectors, "%.4g", "\t")
    lines = "".join(" ".join(label.split()) + "\n" for label in labels)
    (folder / "item_labels.tsv").write_text(lines, encoding="utf-8")
    config = projector.ProjectorConfig()
    config.embeddings.add(tensor_name="items", tensor_path="items.tsv", metadata_path="item_labels.tsv")
    (folder / "projector_config.pbtxt").write_text(text_format.MessageToString(config), encoding="utf-8")

"""TensorBoard logs: a curve for each stage, hyperparameters, and items for the projector."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams

from ncf_tf.arrays import Floats
from ncf_tf.errors import RunError
from ncf_tf.training.callbacks import EpochLog
from ncf_tf.training.loop import Record

PROJECTOR_ITEMS = 10_000


class TensorBoard(EpochLog):
    """Writes each stage's curves under `folder` while it trains."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def write(self, record: Record) -> None:
        scalars = {"loss": record["loss"], "examples_per_second": record["examples"] / record["seconds"]}
        scalars |= {
            f"validation/{record['protocol']}/{m}": value for m, value in record["validation"].items()
        }
        model, stage = record["model"], record["stage"]
        with self.writing(model if model == stage else f"{model}.{stage}"):
            for tag, value in scalars.items():
                tf.summary.scalar(tag, value, record["epoch"])

    def on_train_end(self, logs: Any = None) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        """Send the block's summaries to the sub-folder `name`, and have them on the disk when it ends."""
        try:
            if name not in self._writers:
                self._writers[name] = tf.summary.create_file_writer(str(self.folder / name))
            with self._writers[name].as_default():
                yield
            self._writers[name].flush()
        except tf.errors.OpError as error:
            raise RunError(f"Cannot write in {self.folder}: {error.message.splitlines()[0]}") from error


def write_run(
    folder: Path, metrics: Mapping[str, Any], vectors: Floats | None, labels: Sequence[str]
) -> None:
    """Write all of a run's logs from its metrics, and from the vectors and labels of its items."""
    board = TensorBoard(folder)
    for record in metrics["epochs"]:
        board.write(record)
    settings = {key: _hyperparameter(value) for key, value in metrics["settings"].items()}
    with board.writing("summary"):
        hparams.hparams({"model": metrics["model"], **settings})
        for protocol, results in metrics.get("test", {}).items():
            for name, value in results.items():
                tf.summary.scalar(f"test/{protocol}/{name}", value, 0)
    board.on_train_end()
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

"""What happens between epochs: averaging, validation, early stopping, deadlines and checkpoints."""

import json
import math
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ncf_tf.errors import RunError, TrainingError
from ncf_tf.files import replacing
from ncf_tf.progress import logger
from ncf_tf.training.loop import Record, StageCallback

WORK_PER_SAVE = 20
"""Checkpoints may take a twentieth of the time."""
QUIET_SECONDS = 30
LONGEST_GRACE, PAST_POPULARITY = 4, 1.1
"""A narrow network can stay at popularity's level for long. Until it is past that, its grace is longer."""
BUCKETS, HISTOGRAM_VALUES = 21, 20_000


class Averaging(StageCallback):
    """Between epochs, gives the network a moving average of its epochs' weights.

    That evens out the noise of the last steps, as further epochs at a lower rate would.
    """

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        kept, latest = self.progress.kept, self.model.get_weights()
        average = [(old + new) / 2 for old, new in zip(kept.get("average", latest), latest, strict=True)]
        kept |= {"latest": latest, "average": average}
        self.model.set_weights(average)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if "latest" in self.progress.kept:
            self.model.set_weights(self.progress.kept.pop("latest"))


class Validation(StageCallback):
    """Adds ranking metrics and a loss to the epoch's record, and to `logs` as "val_ndcg@10" and the like."""

    def __init__(
        self, metrics: Callable[[], dict[str, float]], loss: Callable[[], float], protocol: str
    ) -> None:
        super().__init__()
        self.metrics, self.loss, self.protocol = metrics, loss, protocol

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        metrics, loss = self.metrics(), self.loss()
        self.progress.records[-1] |= {
            "validation": metrics,
            "validation_loss": loss,
            "protocol": self.protocol,
        }
        logs |= {f"val_{name}": value for name, value in (metrics | {"loss": loss}).items()}


class Histograms(StageCallback):
    """Records how each weight is spread: its least and its greatest value, and the counts between."""

    def __init__(self, weights: Mapping[str, keras.Variable]) -> None:
        super().__init__()
        self.weights = weights

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        found = self.progress.records[-1]["histograms"] = {}
        for name, weight in self.weights.items():
            if weight.trainable and (size := math.prod(weight.shape)) > 1:
                stride = -(-size // HISTOGRAM_VALUES)  # Of a large table, a sample of rows is enough.
                counts, edges = np.histogram(weight.value[::stride].numpy().astype(float), BUCKETS)
                ends = [float(f"{edge:.4g}") for edge in edges[[0, -1]]]
                found[f"{self.model.name}/{name}"] = [*ends, *counts.tolist()]


class EarlyStopping(StageCallback):
    """Stops when validation NDCG has stalled for `patience` epochs, and goes back to the best weights.

    Args:
        least_gain: A smaller relative gain is kept, but counts as a stall.
        grace_steps: No epoch that ends before this step is a stall.
        popular: Gives the NDCG of popularity.
        to_beat: The NDCG of the starting weights, which stay unless an epoch passes it.
    """

    def __init__(
        self,
        least_gain: float = 0,
        grace_steps: int = 0,
        popular: Callable[[], float] = float,
        to_beat: float = -1,
    ) -> None:
        super().__init__()
        self.least_gain, self.grace_steps, self.to_beat = least_gain, grace_steps, to_beat
        self._popular = cache(popular)

    @property
    def _scores(self) -> list[float]:
        return [record["validation"][f"ndcg@{self.progress.session.k}"] for record in self.progress.records]

    @property
    def best_epoch(self) -> int:
        """Counted from 1. It is 0 if the starting weights are the best."""
        return int(np.argmax([self.to_beat, *self._scores]))

    def on_train_begin(self, logs: Any = None) -> None:
        if self.to_beat >= 0:
            self.progress.kept["best"] = self.model.get_weights()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.best_epoch == epoch + 1:
            self.progress.kept["best"] = self.model.get_weights()
        best, stalls = -1.0, 0
        for number, score in enumerate(self._scores, 1):
            is_early = number * self.params["steps"] < self.grace_steps
            stalls = 0 if is_early or score > best * (1 + self.least_gain) else stalls + 1
            best = max(best, score)
        if stalls >= self.progress.session.patience:
            may_yet_start = (epoch + 1) * self.params["steps"] < LONGEST_GRACE * self.grace_steps
            self.model.stop_training |= not (may_yet_start and best < PAST_POPULARITY * self._popular())

    def on_train_end(self, logs: Any = None) -> None:
        if "best" in self.progress.kept:
            self.model.set_weights(self.progress.kept["best"])
            session, best = self.progress.session, max(self.to_beat, *self._scores)
            kept = f"kept epoch {self.best_epoch}, the best on validation, with ndcg@{session.k} {best:.4f}"
            was_cut_short = self.least_gain and self.best_epoch == session.epochs
            hint = ". It was still gaining; see --epochs." if was_cut_short else ""
            logger.info("%s: %s%s", self.progress.title, kept, hint)


class Deadline(StageCallback):
    """Stops with the epoch in which the session's deadline passes."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.stop_training |= time.monotonic() > self.progress.session.deadline


class RecordWriter(StageCallback):
    """Calls `write` for each epoch, a resumed stage's earlier ones too."""

    def on_train_begin(self, logs: Any = None) -> None:
        for record in self.progress.records:
            self.write(record)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.write(self.progress.records[-1])

    def write(self, record: Record) -> None:
        raise NotImplementedError


class StageLog(StageCallback):
    """Logs a stage's last epoch and, in a long stage, epochs 1, 2, 4, 8 and so on."""

    def on_train_begin(self, logs: Any = None) -> None:
        self._quiet_until, self._shown = time.monotonic() + QUIET_SECONDS, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (epoch + 1).bit_count() == 1 and time.monotonic() > self._quiet_until:
            self._show()

    def on_train_end(self, logs: Any = None) -> None:
        if len(self.progress.records) > self._shown:
            self._show()

    def _show(self) -> None:
        record = self.progress.records[-1]
        self._quiet_until, self._shown = time.monotonic() + QUIET_SECONDS, record["epoch"]
        title, rate = self.progress.title, record["examples"] / record["seconds"]
        text = f"{title} epoch {record['epoch']}: loss {record['loss']:.4f}, {rate:,.0f} examples/s"
        scores = " ".join(f"{name} {value:.4f}" for name, value in record["validation"].items())
        logger.info("%s", f"{text}, validation ({record['protocol']}) {scores}" if scores else text)


class Checkpoints(StageCallback):
    """Saves each stage's whole state in a file of `folder`, and resumes from one that it finds there.

    Args:
        folder: Of one model with one seed and one set of settings.
        writes: False on every worker but the chief.
        reads: False to start afresh.
    """

    def __init__(self, folder: Path, writes: bool = True, reads: bool = True) -> None:
        super().__init__()
        self.folder, self._writes, self._reads = folder, writes, reads
        self._next_save, self._was_done = 0.0, False

    @property
    def _path(self) -> Path:
        return self.folder / f"{self.progress.key}.{self.progress.stage}.npz"

    def on_train_begin(self, logs: Any = None) -> None:
        progress, self._was_done = self.progress, False
        if self._reads and self._path.exists():
            try:
                with np.load(self._path, allow_pickle=False) as archive:
                    progress.records, progress.kept = json.loads(str(archive["records"])), {}
                    for name in archive.files[1:]:
                        progress.kept.setdefault(name.partition("/")[0], []).append(archive[name])
                self.model.set_weights(progress.kept.pop("now"))
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                raise RunError(
                    f"The checkpoint {self._path} is damaged. Delete it to repeat that stage."
                ) from error
            self.model.stop_training = self._was_done = "optimizer" not in progress.kept
            self.model.optimizer.set_weights(progress.kept.pop("optimizer", []))
        if progress.session.from_chief(len(progress.records)) != len(progress.records):
            raise TrainingError("To resume on several machines, all must see the same --out folder.")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        is_last = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if not is_last and time.monotonic() >= self._next_save:
            self._save(self.progress.kept | {"optimizer": self.model.optimizer.variables})

    def on_train_end(self, logs: Any = None) -> None:
        if not self._was_done:
            self._save({})

    def _save(self, more: Mapping[str, Sequence[Any]]) -> None:
        if not self._writes:
            return
        started, groups = time.monotonic(), {"now": self.model.weights, **more}
        arrays = {f"{name}/{i}": array for name, group in groups.items() for i, array in enumerate(group)}
        with replacing(self._path) as path, path.open("wb") as file:
            np.savez(file, records=json.dumps(self.progress.records), allow_pickle=False, **arrays)
        self._next_save = started + (time.monotonic() - started) * WORK_PER_SAVE

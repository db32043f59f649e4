"""One stage of training: epochs, validation, early stopping and checkpoints."""

import math
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.common.errors import TrainingError
from ncf_tf.common.progress import logger, track
from ncf_tf.models import Model
from ncf_tf.models.graph import Graph
from ncf_tf.training.checkpoints import Checkpoint, Checkpoints
from ncf_tf.training.distributed import DistributedSteps, from_chief
from ncf_tf.training.examples import Examples
from ncf_tf.training.optimizer import Updates
from ncf_tf.training.settings import Training
from ncf_tf.training.steps import Steps, updates_by_row

Record = dict[str, Any]

RATE_CUT = 0.25
# A smaller relative gain is kept, but does not by itself keep a stage going.
LEAST_GAIN = 0.001


class Judge(NamedTuple):
    """Measures a stage's graph, as it is now, on validation rows."""

    protocol: str
    measure: Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Session:
    """Where training runs and reports. None of it changes the result, except a deadline."""

    label: str = ""
    """The model's name in records."""
    strategy: tf.distribute.Strategy | None = None
    checkpoints: Checkpoints | None = None
    on_epoch: Callable[[Record], None] = lambda record: None
    deadline: float = math.inf
    """On `time.monotonic`'s clock. A stage ends with the epoch in which it passes."""

    def share(self, part: float) -> "Session":
        """The same session with this part of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + (self.deadline - now) * part)

    def broadcast_from_chief(self, value: float) -> float:
        """The chief's value. Workers must take the same decisions, or one would wait for ever."""
        return float(from_chief(self.strategy, np.array(value, np.float64))) if self.strategy else value


@dataclass
class Progress:
    records: list[Record] = field(default_factory=list)
    best_score: float | None = None
    best_epoch: int = 0
    stalls: int = 0
    cuts: int = 0
    done: bool = False


@dataclass
class Stage:
    name: str
    model: Model
    graph: Graph
    examples: Examples
    training: Training
    optimizer: Literal["adam", "sgd"]
    rate: float
    seed: int
    session: Session

    def __post_init__(self) -> None:
        self.progress = Progress()
        self._best: Mapping[str, np.ndarray] = {}

    def converge(self, judge: Judge) -> Progress:
        """Train until validation stops improving, and leave the graph with its best weights."""
        progress = self._resume()
        while not progress.done:
            rate = self.rate * RATE_CUT**progress.cuts
            record = self._judged(self._epoch(rate, rate), judge)
            if progress.stalls >= self.training.patience:
                progress.done = progress.cuts == self.training.rate_cuts
                progress.cuts, progress.stalls = progress.cuts + 1, 0
                self.graph.assign(self._best)
            if self._out_of_time() or record["epoch"] == self.training.epochs:
                progress.done = True
            self._record(record)
        return progress

    def anneal(self, epochs: int, judge: Judge | None = None, to_beat: float | None = None) -> Progress:
        """Train for a fixed time, with the rate falling to 0.

        With a `judge`, the graph is left with its best weights, and the stage ends early if validation
        falls while the rate does. The weights that it starts with stay unless an epoch passes `to_beat`.
        """
        progress = self._resume()
        if to_beat is not None and progress.best_score is None:
            progress.best_score, self._best = to_beat, self.graph.values()
        while not progress.done:
            left = epochs - len(progress.records)
            record = self._epoch(self.rate * left / epochs, self.rate * (left - 1) / epochs)
            if judge:
                record = self._judged(record, judge)
                progress.done = self._out_of_time() or self._overfits(record) or left == 1
            else:
                progress.done, progress.best_epoch = left == 1, record["epoch"]
            self._record(record)
        return progress

    def _overfits(self, record: Record) -> bool:
        scores = [r["validation"][f"ndcg@{self.training.k}"] for r in (*self.progress.records, record)]
        return bool(
            self.session.broadcast_from_chief(
                len(scores) - 1 - int(np.argmax(scores)) >= self.training.patience
            )
        )

    def _out_of_time(self) -> bool:
        return bool(self.session.broadcast_from_chief(time.monotonic() > self.session.deadline))

    @property
    def _key(self) -> str:
        return f"{self.model.name}.{self.name}"

    @cached_property
    def _steps(self) -> Steps | DistributedSteps:
        by_row = updates_by_row(self.graph, self.examples, self.training.updates)
        span = self.examples.rate_scale**2 if self.training.scale_betas else 1
        parts = (self.model, self.graph, self.examples, Updates(self.optimizer, by_row, span))
        return DistributedSteps(self.session.strategy, *parts) if self.session.strategy else Steps(*parts)

    def _epoch(self, first_rate: float, last_rate: float) -> Record:
        epoch, started, total = len(self.progress.records) + 1, time.perf_counter(), 0.0
        self.examples.begin(zlib.crc32(f"{self.seed} {self.name}".encode()), epoch)
        calls = -(-self.examples.steps // self._steps.stride)
        for loss in track(self._steps.epoch(first_rate, last_rate), f"{self.name} epoch {epoch}", calls):
            if not math.isfinite(loss):
                raise TrainingError(
                    f"The loss became {loss} in epoch {epoch} of {self.name}. "
                    f"Try a lower --learning-rate than {self.rate:g}."
                )
            total += loss
        return {
            "model": self.session.label,
            "stage": self.name,
            "epoch": epoch,
            "examples": self.examples.count,
            "seconds": time.perf_counter() - started,
            "loss": total / self.examples.count,
            "validation": {},
        }

    def _judged(self, record: Record, judge: Judge) -> Record:
        metrics, progress, epoch = judge.measure(), self.progress, record["epoch"]
        score = self.session.broadcast_from_chief(metrics[f"ndcg@{self.training.k}"])
        best = -1.0 if progress.best_score is None else progress.best_score
        early = epoch * self.examples.steps < self.examples.grace_steps
        progress.stalls = 0 if score > best * (1 + LEAST_GAIN) or early else progress.stalls + 1
        if score > best:
            progress.best_score, progress.best_epoch, self._best = score, epoch, self.graph.values()
        return record | {"validation": metrics, "protocol": judge.protocol}

    def _record(self, record: Record) -> None:
        progress = self.progress
        progress.records.append(record)
        keeps_best = progress.done and progress.best_score is not None
        if keeps_best:
            self.graph.assign(self._best)
        if self.session.checkpoints:
            self.session.checkpoints.save(self._key, self._checkpoint, always=progress.done)
        self.session.on_epoch(record)
        if keeps_best:
            logger.info("%s: kept epoch %d, the best on validation", self.name, progress.best_epoch)

    def _checkpoint(self) -> Checkpoint:
        arrays = {f"now/{name}": value for name, value in self.graph.values().items()}
        if not self.progress.done:
            arrays |= {f"best/{name}": value for name, value in self._best.items()}
            arrays |= {f"optimizer/{i}": slot.numpy() for i, slot in enumerate(self._steps.state[0])}
        return Checkpoint(asdict(self.progress), arrays)

    def _resume(self) -> Progress:
        saved = self.session.checkpoints.load(self._key) if self.session.checkpoints else None
        epochs = len(saved.progress["records"]) if saved else 0
        if self.session.broadcast_from_chief(epochs) != epochs:
            raise TrainingError("To resume on several machines, all must see the same --out folder.")
        if saved:
            self.progress = Progress(**saved.progress)
            self.graph.assign({name: saved.arrays[f"now/{name}"] for name in self.graph.weights})
            self._best = {
                n.removeprefix("best/"): a for n, a in saved.arrays.items() if n.startswith("best/")
            }
            for slots in [] if self.progress.done else self._steps.state:
                for i, slot in enumerate(slots):
                    slot.assign(saved.arrays[f"optimizer/{i}"])
            for record in self.progress.records:
                self.session.on_epoch(record)
        return self.progress

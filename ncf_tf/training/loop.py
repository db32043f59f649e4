"""One stage of training: epochs, validation, early stopping and checkpoints."""

import math
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ncf_tf import constants
from ncf_tf.arrays import under
from ncf_tf.errors import TrainingError
from ncf_tf.networks.network import Network
from ncf_tf.progress import logger, track
from ncf_tf.sampling.base import Sampler
from ncf_tf.training.callbacks import attached
from ncf_tf.training.checkpoints import Checkpoint, Checkpoints
from ncf_tf.training.distributed import DistributedSteps, from_chief
from ncf_tf.training.optimizer import Updates
from ncf_tf.training.settings import Training
from ncf_tf.training.steps import Loss, Steps, updates_by_row

Record = dict[str, Any]


def log_epoch(record: Record) -> None:
    rate = record["examples"] / record["seconds"]
    text = f"{record['stage']} epoch {record['epoch']}: loss {record['loss']:.4f}, {rate:,.0f} examples/s"
    scores = " ".join(f"{name} {value:.4f}" for name, value in record["validation"].items())
    logger.info("%s", f"{text}, validation ({record['protocol']}) {scores}" if scores else text)


class Validator(NamedTuple):
    """Measures a stage's network, as it is now, on validation rows."""

    protocol: str
    measure: Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Session:
    """Where training runs and reports. None of it changes the result, but for a deadline or a callback."""

    label: str = ""
    """The model's name in records."""
    strategy: tf.distribute.Strategy | None = None
    checkpoints: Checkpoints | None = None
    on_epoch: Callable[[Record], None] = lambda record: None
    deadline: float = math.inf
    """On `time.monotonic`'s clock. A stage ends with the epoch in which it passes."""
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def share(self, part: float) -> "Session":
        """The same session with this part of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + (self.deadline - now) * part)

    def broadcast_from_chief(self, value: float) -> float:
        """The chief's value. Workers must take the same decisions, or one would wait for ever."""
        return float(from_chief(self.strategy, np.array(value, np.float64))) if self.strategy else value


class Context(NamedTuple):
    """Everything about a fit but the model and the data."""

    training: Training = Training()
    seed: int = 0
    session: Session = Session()

    def share(self, part: float) -> "Context":
        """The same with this part of the time that is left."""
        return self._replace(session=self.session.share(part))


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
    """Trains `network` in place."""

    model: str
    name: str
    network: Network
    loss: Loss
    sampler: Sampler
    optimizer: Literal["adam", "sgd"]
    rate: float
    context: Context

    def __post_init__(self) -> None:
        self.training, self.seed, self.session = self.context
        self.progress = Progress()
        self._best: Mapping[str, np.ndarray] = {}
        self._average: Mapping[str, np.ndarray] = {}

    def converge(self, validator: Validator) -> Progress:
        """Train until validation stops improving, and leave the network with its best weights."""
        with self._running(self.training.epochs) as progress:
            while not progress.done:
                share = constants.RATE_CUT**progress.cuts
                record = self._epoch(share, share, validator, self.training.average)
                if progress.stalls >= self.training.patience:
                    progress.done = progress.cuts == self.training.rate_cuts
                    progress.cuts, progress.stalls = progress.cuts + 1, 0
                    self.network.assign(self._best)
                if self._out_of_time() or record["epoch"] == self.training.epochs:
                    progress.done = True
                self._record(record)
        return progress

    def anneal(
        self, epochs: int, validator: Validator | None = None, to_beat: float | None = None
    ) -> Progress:
        """Train for a fixed time, with the rate falling to 0.

        With a `validator`, the network is left with its best weights, and the stage ends early if validation
        falls while the rate does. The weights that it starts with stay unless an epoch passes `to_beat`.
        """
        with self._running(epochs) as progress:
            if to_beat is not None and progress.best_score is None:
                progress.best_score, self._best = to_beat, self.network.values()
            while not progress.done:
                left = epochs - len(progress.records)
                record = self._epoch(left / epochs, (left - 1) / epochs, validator)
                if validator:
                    progress.done = self._out_of_time() or self._overfits(record) or left == 1
                else:
                    progress.done, progress.best_epoch = left == 1, record["epoch"]
                self._record(record)
        return progress

    @contextmanager
    def _running(self, epochs: int) -> Iterator[Progress]:
        self._resume()
        graph, steps = self.network.graph, self.sampler.steps
        with attached(self.session.callbacks, graph, self.rate, epochs, steps) as self._callbacks:
            yield self.progress

    def _epoch(
        self, first_share: float, last_share: float, validator: Validator | None, average: bool = False
    ) -> Record:
        """Train with the rate moving between two shares of the stage's, and then validate."""
        epoch, started, total = len(self.progress.records) + 1, time.perf_counter(), 0.0
        graph, callbacks, seed = (
            self.network.graph,
            self._callbacks,
            zlib.crc32(f"{self.seed} {self.name}".encode()),
        )
        callbacks.on_epoch_begin(epoch - 1)
        rate, stride = float(graph.optimizer.learning_rate), self.steps.stride
        self.sampler.begin(seed, epoch)
        losses = self.steps.epoch(rate * first_share, rate * last_share, seed + 1000 * epoch)
        starts = range(0, self.sampler.steps, stride)
        for start in track(starts, f"{self.name} epoch {epoch}", len(starts)):
            callbacks.on_train_batch_begin(start)
            total += next(losses)
            if not math.isfinite(total):
                raise TrainingError(
                    f"The loss became {total} in epoch {epoch} of {self.name}. "
                    f"Try a lower --learning-rate than {rate:g}."
                )
            done = min(start + stride, self.sampler.steps)
            callbacks.on_train_batch_end(done - 1, {"loss": total / (done * self.sampler.batch_size)})
        next(losses, None)
        record: Record = {
            "model": self.session.label,
            "stage": self.name,
            "epoch": epoch,
            "examples": self.sampler.count,
            "seconds": time.perf_counter() - started,
            "loss": total / self.sampler.count,
        }
        with self._averaged() if average else nullcontext():
            record["validation"] = self._validate(validator, epoch) if validator else {}
            scores = {f"val_{name}": value for name, value in record["validation"].items()}
            callbacks.on_epoch_end(epoch - 1, {"loss": record["loss"], **scores})
        return record | ({"protocol": validator.protocol} if validator else {})

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """Give the network a moving average of its epochs' weights, for the time being.

        That evens out the noise of the last steps, as further epochs at a lower rate would.
        """
        latest = self.network.values()
        self._average = {name: (self._average.get(name, now) + now) / 2 for name, now in latest.items()}
        self.network.assign(self._average)
        yield
        self.network.assign(latest)

    def _validate(self, validator: Validator, epoch: int) -> dict[str, float]:
        metrics, progress = validator.measure(), self.progress
        score = self.session.broadcast_from_chief(metrics[f"ndcg@{self.training.k}"])
        best = -1.0 if progress.best_score is None else progress.best_score
        early = epoch * self.sampler.steps < self.sampler.grace_steps
        progress.stalls = 0 if score > best * (1 + self.training.least_gain) or early else progress.stalls + 1
        if score > best:
            progress.best_score, progress.best_epoch, self._best = score, epoch, self.network.values()
        return metrics

    def _overfits(self, record: Record) -> bool:
        scores = [r["validation"][f"ndcg@{self.training.k}"] for r in (*self.progress.records, record)]
        since_best = len(scores) - 1 - int(np.argmax(scores))
        return bool(self.session.broadcast_from_chief(since_best >= self.training.patience))

    def _out_of_time(self) -> bool:
        return bool(self.session.broadcast_from_chief(time.monotonic() > self.session.deadline))

    @cached_property
    def steps(self) -> Steps | DistributedSteps:
        by_row = updates_by_row(self.network, self.sampler, self.training.updates)
        span = self.sampler.rate_scale**2 if self.training.scale_betas else 1
        updates = Updates(self.optimizer, by_row, span, exact=self.training.updates == "dense")
        parts = (self.network, self.loss, self.sampler, updates)
        return DistributedSteps(self.session.strategy, *parts) if self.session.strategy else Steps(*parts)

    def _record(self, record: Record) -> None:
        progress = self.progress
        progress.records.append(record)
        if self.session.callbacks and self.session.broadcast_from_chief(self.network.graph.stop_training):
            progress.done = True
        keeps_best = progress.done and progress.best_score is not None
        if keeps_best:
            self.network.assign(self._best)
        if self.session.checkpoints:
            self.session.checkpoints.save(f"{self.model}.{self.name}", self._checkpoint, always=progress.done)
        self.session.on_epoch(record)
        if keeps_best:
            logger.info("%s: kept epoch %d, the best on validation", self.name, progress.best_epoch)

    def _checkpoint(self) -> Checkpoint:
        arrays = {f"now/{name}": value for name, value in self.network.values().items()}
        if not self.progress.done:
            arrays |= {f"best/{name}": value for name, value in self._best.items()}
            arrays |= {f"average/{name}": value for name, value in self._average.items()}
            arrays |= {f"optimizer/{i}": slot.numpy() for i, slot in enumerate(self.steps.state[0])}
        return Checkpoint(asdict(self.progress), arrays)

    def _resume(self) -> None:
        checkpoints = self.session.checkpoints
        saved = checkpoints.load(f"{self.model}.{self.name}") if checkpoints else None
        epochs = len(saved.progress["records"]) if saved else 0
        if self.session.broadcast_from_chief(epochs) != epochs:
            raise TrainingError("To resume on several machines, all must see the same --out folder.")
        if saved:
            self.progress = Progress(**saved.progress)
            self.network.assign(under("now/", saved.arrays))
            self._best, self._average = under("best/", saved.arrays), under("average/", saved.arrays)
            for slots in [] if self.progress.done else self.steps.state:
                for i, slot in enumerate(slots):
                    slot.assign(saved.arrays[f"optimizer/{i}"])
            for record in self.progress.records:
                self.session.on_epoch(record)

"""The training step, and the loop around it. All else, from early stopping on, is a Keras callback.

The manual imports `Session` from here.
"""

import math
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.errors import TrainingError
from ncf_tf.networks.layers import row_gradients
from ncf_tf.networks.network import Batch
from ncf_tf.progress import logger, track
from ncf_tf.training.sampler import Sampler
from ncf_tf.training.session import Session

Loss = Callable[[keras.Model, Batch], tf.Tensor]
"""A network and a batch -> the loss, summed over the batch."""
Record = dict[str, Any]
"""An epoch's entry in metrics.json."""


@dataclass
class Progress:
    """What one stage of training has done. A checkpoint saves it."""

    key: str
    """Tells the network from any other of the same job."""
    stage: str
    """Such as "gmf" for pre-training, or "neumf" for fine-tuning."""
    session: Session
    records: list[Record] = field(default_factory=list)
    kept: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """Copies of the weights that callbacks have put aside, such as the best."""

    @property
    def title(self) -> str:
        """For a person. Several models of a job may have a stage of one name."""
        return self.stage if self.session.label in ("", self.stage) else f"{self.session.label}, {self.stage}"


class StageCallback(keras.callbacks.Callback):
    """A Keras callback that keeps its state in the stage's `Progress`, where a checkpoint finds it."""

    progress: Progress


class Trainer:
    """Trains a network in place, on a sampler's batches.

    It does what Keras's `fit` does, several times faster: one call runs many steps, so that they do not wait
    for Python, and XLA compiles them where it can.
    """

    def __init__(
        self, graph: keras.Model, loss: Loss, optimizer: keras.optimizers.Optimizer, sampler: Sampler
    ) -> None:
        self.graph, self.loss, self.optimizer, self.sampler = graph, loss, optimizer, sampler
        optimizer.build(graph.trainable_weights)
        self.compile(sampler.is_stacked and sampler.session.jit_compile)

    def compile(self, jit_compile: bool) -> None:
        """Make the function that runs the steps, with or without XLA."""
        self.jit_compile = jit_compile
        self._run = tf.function(self._many_steps, jit_compile=jit_compile, autograph=False)

    def train_step(self, batch: Batch) -> tf.Tensor:
        """Move the weights once, and return the batch's summed loss."""
        total, gradients = self.gradients(self.graph, batch)
        self.optimizer.apply(gradients, self.graph.trainable_weights)
        return total

    def gradients(self, graph: keras.Model, batch: Batch) -> tuple[tf.Tensor, list[Any]]:
        """A batch's summed loss, and the gradients of its mean."""
        # An embedding's gradient then holds only the batch's rows, and not its whole table.
        with tf.GradientTape() as tape, row_gradients():
            total = self.loss(graph, batch)
            if penalties := graph.losses:  # From layers' regularisers
                total += tf.add_n(penalties) * tf.reduce_sum(batch["weight"])
            mean = total / self.sampler.batch_size
        weights = [weight.value for weight in graph.trainable_weights]
        return total, tape.gradient(mean, weights, unconnected_gradients="zero")

    def fit(self, progress: Progress, epochs: int, callbacks: Sequence[Any], decay: bool) -> None:
        """Run one stage, until its last epoch or until a callback stops it.

        Args:
            progress: It gets a record for each epoch.
            epochs: The most to run.
            callbacks: Called in this order, as by Keras's `fit`.
            decay: Whether the rate falls in a line to 0 over the epochs.
        """
        graph, steps = self.graph, self.sampler.steps
        hooks = keras.callbacks.CallbackList(
            list(callbacks), model=graph, epochs=epochs, steps=steps, verbose=0
        )
        for callback in callbacks:
            if isinstance(callback, StageCallback):
                callback.progress = progress
        # Callbacks look for these two on the model.
        graph.optimizer, graph.stop_training = self.optimizer, False
        try:
            hooks.on_train_begin()
            for epoch in range(len(progress.records), epochs):
                if progress.session.from_chief(graph.stop_training):
                    break
                hooks.on_epoch_begin(epoch)
                elapsed = (epoch + np.arange(steps) / steps) / epochs
                shares = 1 - elapsed if decay else np.ones(steps)
                record = self._epoch_with_or_without_xla(progress, shares, hooks)
                progress.records.append(record)
                hooks.on_epoch_end(epoch, {name: record[name] for name in ("loss", "learning_rate")})
            hooks.on_train_end()
        finally:
            graph.optimizer = None
            progress.kept.clear()

    def _epoch_with_or_without_xla(self, *args: Any) -> Record:
        """XLA lacks some operations, such as sparse products, and says so only when it is to run them."""
        steps = int(self.optimizer.iterations)
        try:
            return self._epoch(*args)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not self.jit_compile or int(self.optimizer.iterations) > steps:
                raise
        logger.info("XLA cannot compile the step of %s, so it runs without.", self.graph.name)
        self.compile(jit_compile=False)
        return self._epoch(*args)

    def _epoch(self, progress: Progress, shares: Floats, hooks: keras.callbacks.CallbackList) -> Record:
        """Take a step at each of these shares of the optimiser's rate."""
        started, total = time.perf_counter(), 0.0
        sampler, stage = self.sampler, progress.stage
        epoch = len(progress.records) + 1
        rate = float(self.optimizer.learning_rate)
        # All chance depends on the stage and the epoch alone, so a resumed run ends as an unbroken one does.
        seed = zlib.crc32(f"{progress.session.seed} {stage}".encode())
        sampler.begin(seed, epoch)
        states = [variable for variable in self.graph.variables if variable.name == "seed_generator_state"]
        for number, state in enumerate(states):
            state.assign([(seed + 1000 * epoch + number) % 2**31, 0])

        starts = range(0, sampler.steps, sampler.steps_per_call)
        for start, source in zip(
            track(starts, f"{stage} epoch {epoch}", len(starts)), self.groups(), strict=True
        ):
            hooks.on_train_batch_begin(start)
            rates = (rate * shares[start : start + sampler.steps_per_call]).astype(np.float32)
            total += self.steps(source, rates)
            if not math.isfinite(total):
                raise TrainingError(
                    f"The loss became {total} in epoch {epoch} of {stage}. "
                    f"Try a lower --learning-rate than {rate:g}."
                )
            done = start + len(rates)
            hooks.on_train_batch_end(done - 1, {"loss": total / (done * sampler.batch_size)})
        self.optimizer.learning_rate = rate
        return {
            "model": progress.session.label,
            "stage": stage,
            "epoch": epoch,
            "examples": sampler.count,
            "seconds": time.perf_counter() - started,
            "finished": time.time(),
            "learning_rate": rate * float(shares.mean()),
            "loss": total / sampler.count,
            "validation": {},
        }

    def groups(self) -> Iterator[Any]:
        """The source of batches for each call of `steps` in this epoch."""
        return self.sampler.groups()

    def steps(self, source: Any, rates: Floats) -> float:
        """Take one step at each of these rates, and return the summed loss."""
        # With one shape, an epoch's last and shorter call needs no compiling of its own.
        padded = np.resize(rates, self.sampler.steps_per_call)
        return float(self._run(source, tf.constant(padded), tf.constant(len(rates))))

    def _many_steps(self, source: Any, rates: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        def step(i: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if self.sampler.is_stacked:  # XLA cannot read a pipeline, so its source is a stack of batches.
                batch = {name: tf.gather(stack, i) for name, stack in source.items()}
            else:
                batch = next(source)
            self.optimizer.learning_rate = tf.gather(rates, i)
            return i + 1, total + self.train_step(batch)

        return tf.while_loop(lambda i, _: i < count, step, (0, 0.0), parallel_iterations=1)[1]

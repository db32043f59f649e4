"""The training step, and an epoch of them on one device."""

from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from typing import TypeGuard

import keras
import tensorflow as tf

from ncf_tf.networks.layers import row_gradients
from ncf_tf.networks.network import Batch, Network
from ncf_tf.sampling.base import Sampler, Shard
from ncf_tf.sampling.negatives import SampledNegatives
from ncf_tf.training.optimizer import Gradient, Optimizer, Updates

Loss = Callable[[keras.Model, Batch], tf.Tensor]

# A dense update is about this many times cheaper for each row than a row-wise one.
DENSE_ADVANTAGE = 4
STEPS_PER_CALL = 16
"""Where they are not compiled."""


def gradients(loss: Loss, graph: keras.Model, batch: Batch, size: int) -> tuple[tf.Tensor, list[Gradient]]:
    """Return a batch's summed loss, and the gradients of its mean over `size` examples."""
    with tf.GradientTape() as tape, row_gradients():
        total = loss(graph, batch)
        if penalties := graph.losses:  # From layers' regularisers
            total += tf.add_n(penalties) * tf.reduce_sum(batch["weight"])
        mean = total / size
    return total, tape.gradient(mean, trainable(graph), unconnected_gradients="zero")


def trainable(graph: keras.Model) -> list[tf.Variable]:
    return [weight.value for weight in graph.weights if weight.trainable]


def updates_by_row(network: Network, sampler: Sampler, updates: str) -> list[bool]:
    """For each trainable weight, whether it is a table of which a step touches few rows."""

    def by_row(name: str, shape: tuple[int, ...]) -> bool:
        if name not in network.tables or len(shape) != 2:
            return False
        return updates == "rows" or shape[0] > DENSE_ADVANTAGE * sampler.table_rows[network.tables[name]]

    return [by_row(name, weight.shape) for name, weight in network.weights.items() if weight.trainable]


def compiles(sampler: Sampler) -> TypeGuard[SampledNegatives]:
    return isinstance(sampler, SampledNegatives) and sampler.compiles


def reseed(graph: keras.Model, seed: int) -> None:
    """Make dropout depend on the epoch alone, so that a resumed run ends as an unbroken one does."""
    states = [variable for variable in graph.variables if variable.name == "seed_generator_state"]
    for number, state in enumerate(states):
        state.assign([(seed + number) % 2**31, 0])


class Steps:
    """One call runs many steps, so that they do not wait for Python. Where it can, XLA compiles them."""

    def __init__(self, network: Network, loss: Loss, sampler: Sampler, updates: Updates) -> None:
        self._graph, self._loss, self._sampler = network.graph, loss, sampler
        self._optimizer = Optimizer(trainable(network.graph), updates)
        self._call = tf.function(self._many_steps, jit_compile=compiles(sampler), autograph=False)
        if compiles(sampler):
            self.stride, self._sources = sampler.steps_per_call, sampler.stacks
        else:
            dataset, self.stride = sampler.batches(Shard()), STEPS_PER_CALL
            self._sources = lambda: repeat(iter(dataset), -(-sampler.steps // self.stride))

    @property
    def state(self) -> list[list[tf.Variable]]:
        """The optimiser's variables on each device."""
        return [self._optimizer.state]

    def epoch(self, first_rate: float, last_rate: float, seed: int) -> Iterator[float]:
        """Train with the rate moving in a line, and yield the summed loss of every `stride` steps."""
        reseed(self._graph, seed)
        total = self._sampler.steps
        slope = (last_rate - first_rate) / total
        for done, source in zip(range(0, total, self.stride), self._sources(), strict=True):
            steps = tf.constant(min(self.stride, total - done))
            yield float(self._call(source, steps, tf.constant(first_rate + done * slope), tf.constant(slope)))

    def _step(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        loss, changes = gradients(self._loss, self._graph, batch, self._sampler.batch_size)
        self._optimizer.apply(changes, rate)
        return loss

    def _many_steps(
        self, source: Batch | tf.data.Iterator, steps: tf.Tensor, rate: tf.Tensor, slope: tf.Tensor
    ) -> tf.Tensor:
        """XLA cannot read a pipeline, so its `source` is a stack of batches."""

        def body(i: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch = (
                {n: tf.gather(x, i) for n, x in source.items()}
                if isinstance(source, Mapping)
                else next(source)
            )
            return i + 1, loss + self._step(batch, rate + slope * tf.cast(i, tf.float32))

        return tf.while_loop(lambda i, _: i < steps, body, (0, 0.0), parallel_iterations=1)[1]

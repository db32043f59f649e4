"""The training step, and an epoch of them on one device."""

from collections.abc import Iterator

import tensorflow as tf

from ncf_tf.models import Model
from ncf_tf.models.base import Batch
from ncf_tf.models.graph import Graph
from ncf_tf.training.examples import Examples, Shard
from ncf_tf.training.optimizer import Gradient, Optimizer, Updates
from ncf_tf.training.pairs import Pairs

# A dense update is about this many times cheaper for each row than a row-wise one.
DENSE_ADVANTAGE = 4


def updates_by_row(graph: Graph, examples: Examples, updates: str) -> list[bool]:
    """For each trainable weight, whether to update only the rows that a step touches."""
    sides = graph.table_sides

    def by_row(name: str, rows: int) -> bool:
        if name not in sides or updates == "dense":
            return False
        return updates == "rows" or rows > DENSE_ADVANTAGE * examples.table_rows[sides[name]]

    return [by_row(name, (*w.shape, 1)[0]) for name, w in graph.weights.items() if w.trainable]


def trainable(graph: Graph) -> list[tf.Variable]:
    return [weight.value for weight in graph.weights.values() if weight.trainable]


def gradients(model: Model, graph: Graph, batch: Batch, size: int) -> tuple[tf.Tensor, list[Gradient]]:
    """Return a batch's summed loss, and the gradients of its mean over `size` examples."""
    with tf.GradientTape() as tape:
        total = model.total_loss(graph, batch)
        mean = total / size
    return total, tape.gradient(mean, trainable(graph))


class Steps:
    def __init__(
        self,
        model: Model,
        graph: Graph,
        examples: Examples,
        updates: Updates,
    ) -> None:
        self._model, self._graph, self.examples = model, graph, examples
        self._optimizer = Optimizer(trainable(graph), updates)
        if isinstance(examples, Pairs) and examples.compiles:
            self.stride, self._dataset = examples.steps_per_call, examples.stacks()
            self._call = tf.function(self._many_steps, jit_compile=True, autograph=False)
        else:
            self.stride, self._dataset = 1, examples.batches(Shard())
            spec = [self._dataset.element_spec, tf.TensorSpec([], tf.int32), *[tf.TensorSpec([])] * 2]
            self._call = tf.function(self._one_step, input_signature=spec, autograph=False)

    @property
    def state(self) -> list[list[tf.Variable]]:
        """The optimiser's variables on each device."""
        return [self._optimizer.state]

    def epoch(self, first_rate: float, last_rate: float) -> Iterator[float]:
        """Train with the rate moving in a line, and yield the summed loss of every `stride` steps."""
        total = self.examples.steps
        slope = (last_rate - first_rate) / total
        for done, batch in zip(range(0, total, self.stride), self._dataset, strict=True):
            steps = tf.constant(min(self.stride, total - done))
            yield float(self._call(batch, steps, tf.constant(first_rate + done * slope), tf.constant(slope)))

    def _step(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        loss, changes = gradients(self._model, self._graph, batch, self.examples.batch_size)
        self._optimizer.apply(changes, rate)
        return loss

    def _one_step(self, batch: Batch, steps: tf.Tensor, rate: tf.Tensor, slope: tf.Tensor) -> tf.Tensor:
        return self._step(batch, rate)

    def _many_steps(self, stack: Batch, steps: tf.Tensor, rate: tf.Tensor, slope: tf.Tensor) -> tf.Tensor:
        def body(i: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch = {name: tf.gather(values, i) for name, values in stack.items()}
            return i + 1, loss + self._step(batch, rate + slope * tf.cast(i, tf.float32))

        return tf.while_loop(lambda i, _: i < steps, body, (0, 0.0))[1]

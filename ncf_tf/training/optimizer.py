"""Adam as a Keras optimiser that sums the gradients of repeated ids, and spends little on idle rows."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from ncf_tf.networks.network import Network
from ncf_tf.training.sampler import Sampler

EPSILON = 1e-8
SMALLEST_DECAY = 1e-12
DENSE_ADVANTAGE = 4
"""A dense update is about this many times cheaper for each row than a row-wise one."""

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


class Adam(keras.optimizers.Optimizer):
    """Adam (Kingma and Ba 2015), in the form that Keras uses, for networks with tables of embeddings.

        m = β₁ m + (1 - β₁) g        v = β₂ v + (1 - β₂) g²        w -= rate * m / (√v + ε)

    Args:
        learning_rate: As for any Keras optimiser.
        span: It forgets as much in one step as Adam usually does in this many.
        by_row: The places, among the weights, of the tables of which a step touches few rows.
        exact: Whether the idle rows of those tables go on moving, as under plain Adam.
        jit_compile: Whether XLA fuses each update into one pass.

    Example:
        >>> network.compile(Adam(0.001), keras.losses.BinaryCrossentropy(from_logits=True))
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        span: float = 1,
        by_row: Sequence[int] = (),
        exact: bool = False,
        jit_compile: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.span, self.by_row, self.exact, self.jit_compile = span, tuple(by_row), exact, jit_compile
        self.beta_1, self.beta_2 = 0.9**span, 0.999**span

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("span", "by_row", "exact", "jit_compile")}
        return super().get_config() | own

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        for_tables = _ScaledUpdate if self.exact else _RowUpdate
        self._updates = [
            (for_tables if place in self.by_row else _DenseUpdate)(self, variable.shape)
            for place, variable in enumerate(variables)
        ]

    def update_step(self, gradient: Gradient, variable: tf.Variable, learning_rate: Any) -> None:
        update = self._updates[self._get_variable_index(variable)]
        update(variable, gradient, tf.convert_to_tensor(learning_rate), self.iterations.value + 1)


def adam_for(net: Network, sampler: Sampler, rate: float) -> Adam:
    """One that updates by row the tables of which the sampler's steps touch few rows."""
    session, by_row = sampler.session, []
    sides = {id(net.weights[name]): side for name, side in net.tables.items()}
    for place, weight in enumerate(net.graph.trainable_weights):
        if id(weight) in sides and len(weight.shape) == 2:
            touched = sampler.table_rows[sides[id(weight)]]
            if session.updates == "rows" or weight.shape[0] > DENSE_ADVANTAGE * touched:
                by_row.append(place)
    span = sampler.rate_scale**2 if session.scale_betas else 1
    return Adam(rate, span, by_row, session.updates == "dense", session.jit_compile)


class _Update:
    """One way to update one weight. Its variables are the optimiser's."""

    def __init__(self, adam: Adam, shape: Sequence[int]) -> None:
        self.beta_1, self.beta_2 = adam.beta_1, adam.beta_2

    def corrected(self, rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """The moments start at 0, and this rate makes up for it."""
        t = tf.cast(step, tf.float32)
        return rate * tf.sqrt(1 - self.beta_2**t) / (1 - self.beta_1**t)


class _DenseUpdate(_Update):
    def __init__(self, adam: Adam, shape: Sequence[int]) -> None:
        super().__init__(adam, shape)
        self.means, self.squares = (adam.add_variable(shape).value for _ in range(2))
        self._fused = tf.function(self._move, jit_compile=adam.jit_compile, autograph=False)

    def __call__(self, weight: tf.Variable, gradient: Gradient, rate: tf.Tensor, step: tf.Tensor) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, weight.shape[0])
        self._fused(weight, gradient, self.corrected(rate, step))

    def _move(self, weight: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor) -> None:
        mean = self.means.assign(self.beta_1 * self.means + (1 - self.beta_1) * gradient)
        square = self.squares.assign(self.beta_2 * self.squares + (1 - self.beta_2) * gradient * gradient)
        weight.assign_sub(rate * mean / (tf.sqrt(square) + EPSILON))


class _TableUpdate(_Update):
    def __init__(self, adam: Adam, shape: Sequence[int]) -> None:
        super().__init__(adam, shape)
        # TensorFlow keeps int32 variables on the host, where an XLA step on a GPU cannot read them.
        self._place = adam.add_variable(shape[:1], dtype="int64").value

    def summed(self, gradient: Gradient) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The rows, their gradients, and for each the place of the one occurrence that collects them all.

        The other occurrences get 0. tf.unique would leave them out, but has no fixed shape under XLA.
        """
        if not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, tf.range(gradient.shape[0]))
        rows = gradient.indices
        self._place.scatter_update(tf.IndexedSlices(tf.range(tf.size(rows, tf.int64)), rows))
        collector = tf.gather(self._place, rows)
        return rows, tf.math.unsorted_segment_sum(gradient.values, collector, tf.size(rows)), collector


class _ScaledUpdate(_TableUpdate):
    """Exactly Adam, in one pass over the table and not four.

    An idle row's mean gradient and root mean square only decay, each by a factor that all rows share. So
    they are stored without it, and a step changes its own rows alone. Now and then all are given the
    factor, before it gets too small for a float.
    """

    def __init__(self, adam: Adam, shape: Sequence[int]) -> None:
        super().__init__(adam, shape)
        self.means, self.roots = (adam.add_variable(shape).value for _ in range(2))
        self._decays = (self.beta_1, math.sqrt(self.beta_2))
        self._period = max(int(math.log(SMALLEST_DECAY, self.beta_1)), 1)
        self._fused = tf.function(self._move, jit_compile=adam.jit_compile, autograph=False)

    def __call__(self, table: tf.Variable, gradient: Gradient, rate: tf.Tensor, step: tf.Tensor) -> None:
        rows, summed, collector = self.summed(gradient)
        since = (step - 1) % self._period + 1
        # For tf.cond, XLA would copy the moments at every step.
        tf.while_loop(lambda due: due, self._rescale, [since == 1])
        of_mean, of_root = (tf.exp(math.log(decay) * tf.cast(since, tf.float32)) for decay in self._decays)
        self.means.scatter_add(tf.IndexedSlices((1 - self.beta_1) / of_mean * summed, rows))
        root = tf.sqrt(tf.gather(self.roots, rows) ** 2 + (1 - self.beta_2) * (summed / of_root) ** 2)
        self.roots.scatter_update(tf.IndexedSlices(tf.gather(root, collector), rows))
        self._fused(table, self.corrected(rate, step) * of_mean, of_root)

    def _rescale(self, _: tf.Tensor) -> list[bool]:
        for moment, decay in zip((self.means, self.roots), self._decays, strict=True):
            moment.assign(moment * decay**self._period)
        return [False]

    def _move(self, table: tf.Variable, rate: tf.Tensor, of_root: tf.Tensor) -> None:
        table.assign_sub(rate * self.means / (of_root * self.roots + EPSILON))


class _RowUpdate(_TableUpdate):
    """Nearly Adam's effect, at a cost that depends only on the rows in the step.

    Lazy Adam freezes an idle row's moments, so rare rows learn far more slowly than under Adam. Here a
    row's second moment decays for the steps it sat out, and the movement that momentum would spread over
    the following steps, which sums to the gradient itself, is made at once.
    """

    def __init__(self, adam: Adam, shape: Sequence[int]) -> None:
        super().__init__(adam, shape)
        self.squares = adam.add_variable(shape).value
        self.last_step = adam.add_variable(shape[:1], dtype="int64").value

    def __call__(self, table: tf.Variable, gradient: Gradient, rate: tf.Tensor, step: tf.Tensor) -> None:
        rows, summed, collector = self.summed(gradient)
        idle = tf.cast(step - tf.gather(self.last_step, rows), tf.float32)
        square = self.beta_2 ** idle[:, None] * tf.gather(self.squares, rows) + (1 - self.beta_2) * summed**2
        rate *= tf.sqrt(1 - self.beta_2 ** tf.cast(step, tf.float32))
        table.scatter_sub(tf.IndexedSlices(rate * summed / (tf.sqrt(square) + EPSILON), rows))
        self.squares.scatter_update(tf.IndexedSlices(tf.gather(square, collector), rows))
        self.last_step.scatter_update(tf.IndexedSlices(tf.fill(tf.shape(rows), step), rows))

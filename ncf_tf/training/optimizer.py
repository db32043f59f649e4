"""Adam and SGD that sum the gradients of repeated ids, and spend little on a table's idle rows."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import tensorflow as tf

BETAS, EPSILON = (0.9, 0.999), 1e-8
# TensorFlow keeps int32 variables on the host, where an XLA step on a GPU cannot read them.
COUNTER = tf.int64
SMALL_WEIGHT = 2**14
"""Up to this many values, starting an update costs more than making it."""
SMALLEST_DECAY = 1e-12

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


def _zeros(shape: Sequence[int], dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


def _dense(gradient: Gradient, weight: tf.Variable) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, weight.shape[0])
    return gradient


def _corrected(rate: tf.Tensor, betas: Sequence[float], step: tf.Tensor) -> tf.Tensor:
    """Adam's moments start at 0, and this rate makes up for it."""
    t = tf.cast(step, tf.float32)
    return rate * tf.sqrt(1 - betas[1] ** t) / (1 - betas[0] ** t)


class _Sgd:
    def __init__(self, weights: Sequence[tf.Variable], betas: Sequence[float]) -> None:
        self._weights = weights
        self.slots: list[tf.Variable] = []

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor, step: tf.Tensor) -> None:
        for weight, gradient in zip(self._weights, gradients, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                weight.scatter_sub(tf.IndexedSlices(rate * gradient.values, gradient.indices))
            else:
                weight.assign_sub(rate * gradient)


class _Adam:
    """Kingma and Ba 2015, in the form that Keras uses, on weights that are laid end to end."""

    def __init__(self, weights: Sequence[tf.Variable], betas: Sequence[float]) -> None:
        self._weights, self._betas = weights, betas
        self._sizes = [weight.shape.num_elements() for weight in weights]
        self.slots = [_zeros([sum(self._sizes)]) for _ in betas]
        self._fused = tf.function(self._update, jit_compile=True, autograph=False)

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor, step: tf.Tensor) -> None:
        self._fused(list(map(_dense, gradients, self._weights)), _corrected(rate, self._betas, step))

    def _update(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        (beta_1, beta_2), gradient = self._betas, tf.concat([tf.reshape(g, [-1]) for g in gradients], 0)
        mean = self.slots[0].assign(beta_1 * self.slots[0] + (1 - beta_1) * gradient)
        square = self.slots[1].assign(beta_2 * self.slots[1] + (1 - beta_2) * gradient * gradient)
        changes = tf.split(rate * mean / (tf.sqrt(square) + EPSILON), self._sizes)
        for weight, change in zip(self._weights, changes, strict=True):
            weight.assign_sub(tf.reshape(change, weight.shape))


class _TableRule:
    """For one table, of which a step touches few rows."""

    def __init__(self, weights: Sequence[tf.Variable], betas: Sequence[float]) -> None:
        (self._table,), self._betas = weights, betas
        self._place = _zeros(self._table.shape[:1], COUNTER)

    def _summed(self, gradient: Gradient) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The rows, their gradients, and for each the place of the one occurrence that collects them all.

        The other occurrences get 0. tf.unique would leave them out, but has no fixed shape under XLA.
        """
        if not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, tf.range(self._table.shape[0]))
        rows = gradient.indices
        self._place.scatter_update(tf.IndexedSlices(tf.range(tf.size(rows, COUNTER)), rows))
        collector = tf.gather(self._place, rows)
        return rows, tf.math.unsorted_segment_sum(gradient.values, collector, tf.size(rows)), collector


class _ScaledAdam(_TableRule):
    """Exactly Adam, in one pass over the table and not four.

    An idle row's mean gradient and root mean square only decay, each by a factor that all rows share. So
    they are stored without it, and a step changes its own rows alone. Now and then all are given the
    factor, before it gets too small for a float.
    """

    def __init__(self, weights: Sequence[tf.Variable], betas: Sequence[float]) -> None:
        super().__init__(weights, betas)
        self.slots = [_zeros(self._table.shape) for _ in betas]
        self._decays = (betas[0], math.sqrt(betas[1]))
        self._period = max(int(math.log(SMALLEST_DECAY, betas[0])), 1)
        self._fused = tf.function(self._move, jit_compile=True, autograph=False)

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor, step: tf.Tensor) -> None:
        (means, roots), (beta_1, beta_2) = self.slots, self._betas
        rows, summed, collector = self._summed(*gradients)
        since = (step - 1) % self._period + 1
        # For tf.cond, XLA would copy the moments at every step.
        tf.while_loop(lambda due: due, self._rescale, [since == 1])
        of_mean, of_root = (tf.exp(math.log(decay) * tf.cast(since, tf.float32)) for decay in self._decays)
        means.scatter_add(tf.IndexedSlices((1 - beta_1) / of_mean * summed, rows))
        root = tf.sqrt(tf.gather(roots, rows) ** 2 + (1 - beta_2) * (summed / of_root) ** 2)
        roots.scatter_update(tf.IndexedSlices(tf.gather(root, collector), rows))
        self._fused(_corrected(rate, self._betas, step) * of_mean, of_root)

    def _rescale(self, _: tf.Tensor) -> list[bool]:
        for slot, decay in zip(self.slots, self._decays, strict=True):
            slot.assign(slot * decay**self._period)
        return [False]

    def _move(self, rate: tf.Tensor, of_root: tf.Tensor) -> None:
        means, roots = self.slots
        self._table.assign_sub(rate * means / (of_root * roots + EPSILON))


class _RowAdam(_TableRule):
    """Nearly Adam's effect, at a cost that depends only on the rows in the step.

    Lazy Adam freezes an idle row's moments, so rare rows learn far more slowly than under Adam. Here a
    row's second moment decays for the steps it sat out, and the movement that momentum would spread over
    the following steps, which sums to the gradient itself, is made at once.
    """

    def __init__(self, weights: Sequence[tf.Variable], betas: Sequence[float]) -> None:
        super().__init__(weights, betas)
        self.slots = [_zeros(self._table.shape), _zeros(self._table.shape[:1], COUNTER)]

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor, step: tf.Tensor) -> None:
        (squares, last_step), beta_2 = self.slots, self._betas[1]
        rows, summed, collector = self._summed(*gradients)
        idle = tf.cast(step - tf.gather(last_step, rows), tf.float32)
        square = beta_2 ** idle[:, None] * tf.gather(squares, rows) + (1 - beta_2) * summed * summed
        rate *= tf.sqrt(1 - beta_2 ** tf.cast(step, tf.float32))
        self._table.scatter_sub(tf.IndexedSlices(rate * summed / (tf.sqrt(square) + EPSILON), rows))
        squares.scatter_update(tf.IndexedSlices(tf.gather(square, collector), rows))
        last_step.scatter_update(tf.IndexedSlices(tf.fill(tf.shape(rows), step), rows))


class Updates(NamedTuple):
    kind: Literal["adam", "sgd"]
    by_row: Sequence[bool]
    """For each weight, whether it is a table of which a step touches few rows."""
    span: float = 1
    """Adam forgets as much in a step as it usually does in this many."""
    exact: bool = False
    """Whether the idle rows of such a table go on moving, as under plain Adam."""


class Optimizer:
    def __init__(self, weights: Sequence[tf.Variable], updates: Updates) -> None:
        betas = [beta**updates.span for beta in BETAS]
        self._step = _zeros((), COUNTER)
        sizes, by_row = [weight.shape.num_elements() for weight in weights], updates.by_row
        small = [i for i, size in enumerate(sizes) if size <= SMALL_WEIGHT and not by_row[i]]
        self._groups = [[i] for i in range(len(weights)) if i not in small] + [small] * bool(small)

        def rule(group: list[int]) -> _Sgd | _Adam | _ScaledAdam | _RowAdam:
            adam = (_ScaledAdam if updates.exact else _RowAdam) if by_row[group[0]] else _Adam
            return (_Sgd if updates.kind == "sgd" else adam)([weights[i] for i in group], betas)

        self._rules = list(map(rule, self._groups))

    @property
    def state(self) -> list[tf.Variable]:
        return [self._step, *(slot for rule in self._rules for slot in rule.slots)]

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor) -> None:
        step = self._step.assign_add(1).read_value()
        for rule, group in zip(self._rules, self._groups, strict=True):
            rule.apply([gradients[i] for i in group], rate, step)

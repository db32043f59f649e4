"""Adam and SGD that sum the gradients of repeated ids, and can update large tables row by row."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import tensorflow as tf

BETAS, EPSILON = (0.9, 0.999), 1e-8
# TensorFlow keeps int32 variables on the host, where an XLA step on a GPU cannot read them.
COUNTER = tf.int64

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


def _zeros(shape: Sequence[int], dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


def _dense(gradient: Gradient, weight: tf.Variable) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, weight.shape[0])
    return gradient


class _Sgd:
    def __init__(self, weight: tf.Variable) -> None:
        self.weight = weight
        self.slots: list[tf.Variable] = []

    def apply(self, gradient: Gradient, rate: tf.Tensor, step: tf.Tensor) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            self.weight.scatter_sub(tf.IndexedSlices(rate * gradient.values, gradient.indices))
        else:
            self.weight.assign_sub(rate * gradient)


class _Adam:
    """Kingma and Ba 2015, in the form that Keras uses."""

    def __init__(self, weight: tf.Variable, betas: Sequence[float]) -> None:
        self.weight = weight
        self._beta_1, self._beta_2 = betas
        self.slots = [_zeros(weight.shape), _zeros(weight.shape)]
        self._fused = tf.function(self._update, jit_compile=True)

    def apply(self, gradient: Gradient, rate: tf.Tensor, step: tf.Tensor) -> None:
        t = tf.cast(step, tf.float32)
        self._fused(
            _dense(gradient, self.weight), rate * tf.sqrt(1 - self._beta_2**t) / (1 - self._beta_1**t)
        )

    def _update(self, gradient: tf.Tensor, rate: tf.Tensor) -> None:
        mean = self.slots[0].assign(self._beta_1 * self.slots[0] + (1 - self._beta_1) * gradient)
        square = self.slots[1].assign(self._beta_2 * self.slots[1] + (1 - self._beta_2) * gradient * gradient)
        self.weight.assign_sub(rate * mean / (tf.sqrt(square) + EPSILON))


class _RowAdam:
    """Adam's effect on a table, at a cost that depends only on the rows in the step.

    Lazy Adam freezes an idle row's moments, so rare rows learn far more slowly than under Adam. Here a
    row's second moment decays for the steps it sat out, and the movement that momentum would spread over
    the following steps, which sums to the gradient itself, is made at once.
    """

    def __init__(self, weight: tf.Variable, betas: Sequence[float]) -> None:
        self.weight = weight
        _, self._beta_2 = betas
        self.slots = [_zeros(weight.shape), _zeros(weight.shape[:1], COUNTER)]
        self._place = _zeros(weight.shape[:1], COUNTER)

    def apply(self, gradient: Gradient, rate: tf.Tensor, step: tf.Tensor) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, tf.range(self.weight.shape[0]))
        squares, last_step = self.slots
        rows = gradient.indices
        # tf.unique has no fixed shape under XLA. Instead one occurrence of each row collects its gradient.
        places = tf.range(tf.size(rows, COUNTER))
        self._place.scatter_update(tf.IndexedSlices(places, rows))
        collector = tf.gather(self._place, rows)
        summed = tf.math.unsorted_segment_sum(gradient.values, collector, tf.size(rows))
        idle = tf.cast(step - tf.gather(last_step, rows), tf.float32)
        before = tf.gather(squares, rows)
        square = self._beta_2 ** idle[:, None] * before + (1 - self._beta_2) * summed * summed
        rate *= tf.sqrt(1 - self._beta_2 ** tf.cast(step, tf.float32))
        self.weight.scatter_sub(tf.IndexedSlices(rate * summed / (tf.sqrt(square) + EPSILON), rows))
        squares.scatter_update(tf.IndexedSlices(tf.gather(square, collector), rows))
        last_step.scatter_update(tf.IndexedSlices(tf.fill(tf.shape(rows), step), rows))


class Updates(NamedTuple):
    kind: Literal["adam", "sgd"]
    by_row: Sequence[bool]
    """For each weight, whether Adam updates only a step's rows."""
    span: float = 1
    """Adam forgets as much in a step as it usually does in this many."""


class Optimizer:
    def __init__(self, weights: Sequence[tf.Variable], updates: Updates) -> None:
        betas = [beta**updates.span for beta in BETAS]
        self._step = _zeros((), COUNTER)
        self._rules = [
            _Sgd(weight) if updates.kind == "sgd" else (_RowAdam if rows else _Adam)(weight, betas)
            for weight, rows in zip(weights, updates.by_row, strict=True)
        ]

    @property
    def state(self) -> list[tf.Variable]:
        return [self._step, *(slot for rule in self._rules for slot in rule.slots)]

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor) -> None:
        step = self._step.assign_add(1).read_value()
        for rule, gradient in zip(self._rules, gradients, strict=True):
            rule.apply(gradient, rate, step)

import keras
import numpy as np
import pytest
import tensorflow as tf

from ncf_tf.training.optimizer import EPSILON, Optimizer, Updates

ROWS = np.array([2, 0, 2, 2, 5, 0], np.int32)


def dense(rows, values, size=6):
    gradient = np.zeros((size, values.shape[1]), np.float32)
    np.add.at(gradient, rows, values)
    return gradient


def pair(kind, by_row, compiled, span=1, exact=False):
    start = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    ours, theirs = tf.Variable(start), keras.Variable(start)
    optimizer = Optimizer([ours], Updates(kind, [by_row], span, exact))
    adam = keras.optimizers.Adam(0.01, 0.9**span, 0.999**span, EPSILON)
    reference = adam if kind == "adam" else keras.optimizers.SGD(0.01)

    @tf.function(jit_compile=compiled)
    def apply(rows, values):
        optimizer.apply([tf.IndexedSlices(values, rows)], tf.constant(0.01))

    def step(rows, values):
        apply(rows, values)
        reference.apply([dense(rows, values)], [theirs])

    return ours, theirs, step


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "by_row", "steps", "span"),
    [("adam", False, 5, 1), ("adam", False, 5, 16), ("adam", True, 1, 1), ("sgd", True, 5, 1)],
)
def test_steps_with_repeated_ids_equal_keras_on_the_dense_gradient(kind, by_row, steps, span, compiled):
    ours, theirs, step = pair(kind, by_row, compiled, span)
    for values in np.random.default_rng(1).normal(size=(steps, 6, 3)).astype(np.float32):
        step(ROWS, values)
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize(("span", "compiled"), [(1, True), (16, False), (64, True)])
def test_exact_updates_by_row_equal_keras_while_rows_sit_idle_and_moments_are_rescaled(span, compiled):
    ours, theirs, step = pair("adam", True, compiled, span, exact=True)
    rng = np.random.default_rng(1)
    for _ in range(300 // span + 20):
        rows = rng.choice(6, 3, p=[0.6, 0.2, 0.1, 0.08, 0.02, 0]).astype(np.int32)
        # Some are so small that epsilon matters.
        step(rows, (rng.normal(size=(3, 3)) * [1, 1e-4, 1e-8]).astype(np.float32))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-5)


def test_small_weights_that_are_updated_together_and_a_large_one_equal_keras():
    rng, shapes = np.random.default_rng(0), [(3, 2), (200, 100), (), (5,)]
    starts = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    ours, theirs = list(map(tf.Variable, starts)), list(map(keras.Variable, starts))
    optimizer = Optimizer(ours, Updates("adam", [False] * 4))
    reference = keras.optimizers.Adam(0.01, epsilon=EPSILON)
    for _ in range(3):
        gradients = [tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes]
        optimizer.apply(gradients, tf.constant(0.01))
        reference.apply(gradients, theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.numpy(), expected.numpy(), atol=1e-5)


def test_row_updates_move_a_rare_row_as_far_as_adam_does():
    ours, theirs, step = pair("adam", True, True)
    for number in range(400):
        if number == 150:
            before = ours.numpy()[5], theirs.numpy()[5]
        rare = number in (200, 260, 320)
        step(np.array([5 if rare else 0], np.int32), np.ones((1, 3), np.float32))
    # Lazy Adam would move it by about 0.03.
    assert (before[1] - theirs.numpy()[5] > 0.3).all()
    np.testing.assert_allclose(before[0] - ours.numpy()[5], before[1] - theirs.numpy()[5], rtol=0.03)
    assert (ours.numpy()[1:5] == theirs.numpy()[1:5]).all()

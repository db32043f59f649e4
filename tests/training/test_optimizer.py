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


def pair(kind, by_row, compiled, span=1):
    start = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    ours, theirs = tf.Variable(start), keras.Variable(start)
    optimizer = Optimizer([ours], Updates(kind, [by_row], span))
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

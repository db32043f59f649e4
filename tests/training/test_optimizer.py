import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import clubs

import ncf_tf
from ncf_tf.training.optimizer import EPSILON, Adam

ROWS = np.array([2, 0, 2, 2, 5, 0], np.int32)


def dense(rows, values, size=6):
    gradient = np.zeros((size, values.shape[1]), np.float32)
    np.add.at(gradient, rows, values)
    return gradient


def pair(by_row, compiled, span=1, exact=False):
    start = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    ours, theirs = keras.Variable(start), keras.Variable(start)
    optimizer = Adam(0.01, span, [0] if by_row else [], exact)
    optimizer.build([ours])
    reference = keras.optimizers.Adam(0.01, 0.9**span, 0.999**span, EPSILON)

    @tf.function(jit_compile=compiled)
    def apply(rows, values):
        optimizer.apply([tf.IndexedSlices(values, rows)], [ours])

    def step(rows, values):
        apply(rows, values)
        reference.apply([dense(rows, values)], [theirs])

    return ours, theirs, step


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("by_row", "steps", "span"), [(False, 5, 1), (False, 5, 16), (True, 1, 1)])
def test_steps_with_repeated_ids_equal_keras_on_the_dense_gradient(by_row, steps, span, compiled):
    ours, theirs, step = pair(by_row, compiled, span)
    for values in np.random.default_rng(1).normal(size=(steps, 6, 3)).astype(np.float32):
        step(ROWS, values)
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize(("span", "compiled"), [(1, True), (16, False), (64, True)])
def test_exact_updates_by_row_equal_keras_while_rows_sit_idle_and_moments_are_rescaled(span, compiled):
    ours, theirs, step = pair(True, compiled, span, exact=True)
    rng = np.random.default_rng(1)
    for _ in range(300 // span + 20):
        rows = rng.choice(6, 3, p=[0.6, 0.2, 0.1, 0.08, 0.02, 0]).astype(np.int32)
        # Some are so small that epsilon matters.
        step(rows, (rng.normal(size=(3, 3)) * [1, 1e-4, 1e-8]).astype(np.float32))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-5)


def test_under_keras_fit_it_gives_the_weights_that_keras_adam_gives():
    log, start, found = ncf_tf.load(clubs()), None, []
    for optimizer in (Adam(0.01), keras.optimizers.Adam(0.01, epsilon=EPSILON)):
        network = ncf_tf.NeuMF(factors=4, layers=1).build(len(log.user_ids), len(log.item_ids))
        network.set_weights(start := start or network.get_weights())
        network.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
        network.fit(ncf_tf.negative_samples(log, batch_size=1000), verbose=0)
        found.append(np.concatenate([weight.ravel() for weight in network.get_weights()]))
    np.testing.assert_allclose(*found, atol=1e-4)


def test_row_updates_move_a_rare_row_as_far_as_adam_does():
    ours, theirs, step = pair(True, True)
    for number in range(400):
        if number == 150:
            before = ours.numpy()[5], theirs.numpy()[5]
        rare = number in (200, 260, 320)
        step(np.array([5 if rare else 0], np.int32), np.ones((1, 3), np.float32))
    # Lazy Adam would move it by about 0.03.
    assert (before[1] - theirs.numpy()[5] > 0.3).all()
    np.testing.assert_allclose(before[0] - ours.numpy()[5], before[1] - theirs.numpy()[5], rtol=0.03)
    assert (ours.numpy()[1:5] == theirs.numpy()[1:5]).all()

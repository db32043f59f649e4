"""Keras callbacks, called from our loop as Keras's own `fit` calls them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras


@contextmanager
def attached(
    callbacks: Sequence[keras.callbacks.Callback], graph: keras.Model, rate: float, epochs: int, steps: int
) -> Iterator[keras.callbacks.CallbackList]:
    """Begin and end training around a block. In it, `graph.optimizer.learning_rate` holds the rate."""
    listed = keras.callbacks.CallbackList(list(callbacks), model=graph, epochs=epochs, steps=steps, verbose=0)
    usual = getattr(graph, "optimizer", None)
    # It never takes a step. Callbacks that set the rate look for it here.
    graph.optimizer, graph.stop_training = keras.optimizers.SGD(rate), False
    try:
        listed.on_train_begin()
        yield listed
        listed.on_train_end()
    finally:
        graph.optimizer = usual

"""Answers a request a block of rows at a time, so that its size does not decide the memory."""

from collections.abc import Callable

import tensorflow as tf

Reply = dict[str, tf.Tensor]

VALUES_PER_BLOCK = 2**22


def in_blocks(
    block: Callable[[tf.Tensor, tf.Tensor], Reply], rows: tf.Tensor, cost: tf.Tensor | int, width: int | None
) -> Reply:
    """Join `block(start, stop)` for as many rows at a time as fit in memory, at `cost` values a row."""
    size, total = tf.maximum(VALUES_PER_BLOCK // cost, 1), tf.size(rows)
    count = tf.maximum(-(-total // size), 1)
    answer = tf.function(block, autograph=False).get_concrete_function(*[tf.TensorSpec([], tf.int32)] * 2)
    shapes = {name: [None, width][: x.shape.rank] for name, x in answer.structured_outputs.items()}
    parts = {
        name: tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=shapes[name])
        for name, x in answer.structured_outputs.items()
    }

    def step(i: tf.Tensor, parts: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
        reply = answer(i * size, tf.minimum((i + 1) * size, total))
        return i + 1, {name: part.write(i, reply[name]) for name, part in parts.items()}

    _, parts = tf.while_loop(lambda i, _: i < count, step, (0, parts), parallel_iterations=1)
    return {name: tf.ensure_shape(part.concat(), shapes[name]) for name, part in parts.items()}

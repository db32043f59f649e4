"""The machine's rate at multiplying matrices, and how much of that work our steps hold."""

import timeit
from itertools import pairwise

import numpy as np

from benchmarks.work import DMF_WIDTHS, Work

SIZE = 2048


def machine_flops() -> float:
    """The best float32 rate of NumPy and TensorFlow on large square matrices."""
    import tensorflow as tf

    array = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    tensor = tf.constant(array)
    products = (lambda: tf.matmul(tensor, tensor).numpy(), lambda: array @ array)
    return 2 * SIZE**3 / min(min(timeit.repeat(product, number=1, repeat=8)) for product in products)


def flops_per_example(work: Work, batch: int, users: int, items: int) -> float:
    """The dense products that we compute. Those that we avoid, and sparse ones, do not count."""
    if work.model == "dmf":
        weights = (items * DMF_WIDTHS["user"] + users * DMF_WIDTHS["item"]) * work.factors / batch
    else:
        first, *later = (inputs * outputs for inputs, outputs in pairwise([*work.tower, 1]))
        weights = first / 2 + first / 2 / (1 + work.negatives) + sum(later)
    # A multiplication and an addition, once going forward and twice going back.
    return 6 * weights


if __name__ == "__main__":
    print(machine_flops())

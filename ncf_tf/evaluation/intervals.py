"""95% intervals for means over users."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ncf_tf.arrays import Floats


class Interval(NamedTuple):
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float


def mean_interval(values: Floats) -> Interval:
    """The interval for the mean of a metric that lies between 0 and 1."""
    return _student(values, lowest=0.0)


def paired_difference(a: Floats, b: Floats) -> Interval:
    """The interval for the mean of a - b, where both hold one metric for the same users in the same order."""
    if a.shape != b.shape:
        raise ValueError(
            f"A paired difference needs the same users on both sides, not {len(a)} and {len(b)}."
        )
    return _student(a - b, lowest=-1.0)


def _student(values: Floats, lowest: float) -> Interval:
    """Student's t interval, cut to the values' range. Fewer than two values rule nothing out."""
    n = len(values)
    mean = float(values.mean()) if n else 0.0
    if n < 2:
        return Interval(mean, lowest, 1.0)
    margin = float(special.stdtrit(n - 1, 0.975) * values.std(ddof=1) / np.sqrt(n))
    return Interval(mean, max(lowest, mean - margin), min(1.0, mean + margin))

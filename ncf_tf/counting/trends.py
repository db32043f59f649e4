"""What is popular now."""

import numpy as np

from ncf_tf.arrays import Floats
from ncf_tf.data.histories import Histories

TIME_STEPS = 1_000


def recent_users(histories: Histories, half_life: float) -> Floats:
    """Each item's users, who count 2^(-share of the log that is newer / half_life) in any unit of time."""
    times = histories.times
    assert times is not None
    steps = np.sort(times)[np.arange(TIME_STEPS) * len(times) // TIME_STEPS]
    newer = 1 - np.searchsorted(steps, times, "right") / TIME_STEPS
    return np.bincount(histories.items, np.exp2(-newer / half_life), histories.n_items).astype(np.float32)

"""Ways to divide users' histories into what a model is shown and what it must predict."""

from typing import NamedTuple

import numpy as np

from ncf_tf.arrays import Floats, Ints, row_entries
from ncf_tf.data import Histories

HIDDEN_SHARE = 0.4


class Entries(NamedTuple):
    """Items, each with its user's place in the batch, in the order of those places."""

    rows: Ints
    items: Ints
    values: Floats

    def where(self, keep: np.ndarray) -> "Entries":
        return Entries(self.rows[keep], self.items[keep], self.values[keep])


class Division(NamedTuple):
    shown: Entries
    """Values are strengths."""
    ages: Floats
    counts: Floats
    targets: Entries
    """Values are relative weights."""
    hidden: Ints | None = None
    """The entries of the histories that item towers may not see."""


class RandomDivider:
    """Hides a random part of each history."""

    def __init__(self, histories: Histories) -> None:
        self._histories = histories

    def __call__(self, users: Ints, rng: np.random.Generator) -> Division:
        histories = self._histories
        rows, entries = row_entries(histories.indptr, users)
        hide = rng.random(len(entries), np.float32) < HIDDEN_SHARE
        # One entry is always hidden and, where there is another, that one is always shown.
        lengths = histories.indptr[users + 1] - histories.indptr[users]
        starts, chosen = np.cumsum(lengths) - lengths, rng.integers(lengths)
        hide[starts + (chosen + rng.integers(1, np.maximum(lengths, 2))) % lengths] = False
        hide[starts + chosen] = True
        whole = Entries(rows, histories.items[entries], histories.strengths[entries])
        targets = whole.where(hide)
        counts = histories.counts[entries[~hide]].astype(np.float32)
        equal = targets._replace(values=np.ones_like(targets.values))
        return Division(whole.where(~hide), np.zeros_like(counts), counts, equal, entries[hide])

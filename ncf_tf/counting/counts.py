"""The costly counts of one log, which several models and trials share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Floats
from ncf_tf.counting import cooccurrence, ridge
from ncf_tf.counting.transitions import transitions
from ncf_tf.counting.weights import ItemWeights
from ncf_tf.data.histories import Histories

SOLUTIONS_KEPT = 3
"""A search for `l2` ends at most two trials after its best."""
TRIAL_BLOCKS = 3


class Counts:
    """Each is made when it is first asked for."""

    def __init__(self, histories: Histories) -> None:
        self.histories = histories
        self._solutions: dict[float, ItemWeights] = {}

    @classmethod
    @contextmanager
    def shared(cls, histories: Histories) -> Iterator["Counts"]:
        """Within this block, all who ask for the same histories get the same counts. Then they are freed."""
        counts = _IN_USE.setdefault(histories, cls(histories))
        yield counts

    @cached_property
    def neighbours(self) -> ItemWeights:
        return cooccurrence.nearest_neighbours(self._matrix)

    @cached_property
    def followers(self) -> ItemWeights:
        return transitions(self.histories)

    @cached_property
    def forerunners(self) -> ItemWeights:
        return transitions(self.histories, backwards=True)

    def ease(self, l2: float) -> ItemWeights:
        if l2 not in self._solutions:
            if len(self._solutions) == SOLUTIONS_KEPT:
                del self._solutions[next(iter(self._solutions))]
            self._solutions[l2] = (
                ItemWeights(ridge.regressions(self._gram.copy(), l2, len(self._gram)))
                if self.histories.n_items <= ridge.MOST_EXACT
                else ridge.blockwise(self._matrix.tocsc(), self._blocks, l2)
            )
        return self._solutions[l2]

    def ease_of_a_few_blocks(self, l2: float) -> ItemWeights:
        """They are spread out, since the first hold the popular items, which want a higher `l2`."""
        chosen = np.unique(np.arange(TRIAL_BLOCKS) * len(self._blocks) // TRIAL_BLOCKS)
        return ridge.blockwise(self._matrix.tocsc(), [self._blocks[number] for number in chosen], l2)

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return cooccurrence.countable(self.histories)

    @cached_property
    def _gram(self) -> Floats:
        return cooccurrence.gram(self._matrix)

    @cached_property
    def _blocks(self) -> list[ridge.Block]:
        return list(ridge.related_blocks(self.neighbours, self.histories.popularity))


_IN_USE: WeakValueDictionary[Histories, Counts] = WeakValueDictionary()

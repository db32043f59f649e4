"""A scorer's raw scores for users of the log, in NumPy, which is how evaluation asks for them."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.scoring.base import Scorer, Users

VALUES_PER_BLOCK = 2**23


class KnownUsers(NamedTuple):
    """As in serving, a user who likes nothing yet gets what is popular."""

    scorer: Scorer
    histories: Histories

    def scores(self, users: Ints) -> Floats:
        """User rows [B] -> [B, items]."""
        scores = self.scorer.scores(self.scorer.query(Users.of(self.histories, users))).numpy()
        if (empty := self._have_no_history(users)).any():
            scores[empty] = self._popularity
        return scores

    def pair_scores(self, users: Ints, items: Ints) -> Floats:
        """User rows [B] and item rows [B, G] -> [B, G]."""
        scorer, scores = self.scorer, np.empty(items.shape, np.float32)
        size = max(1, VALUES_PER_BLOCK // min(scorer.pair_cost * items.shape[1], max(scorer.n_items, 2**15)))
        for start in range(0, len(users), size):
            block = slice(start, start + size)
            query = scorer.query(Users.of(self.histories, users[block]))
            scores[block] = scorer.scores_of(query, tf.constant(items[block], tf.int32))
        if (empty := self._have_no_history(users)).any():
            scores[empty] = self._popularity[items[empty]]
        return scores

    @property
    def _popularity(self) -> Ints:
        return np.bincount(self.histories.items, minlength=self.scorer.n_items)

    def _have_no_history(self, users: Ints) -> np.ndarray:
        return self.histories.indptr[users] == self.histories.indptr[users + 1]

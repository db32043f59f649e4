"""Scores for what is bought together with an item."""

from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.counting.baskets import baskets, companions
from ncf_tf.data import Interactions
from ncf_tf.scoring.base import frozen, rows_of


class BoughtTogether:
    def __init__(self, log: Interactions, n_items: int) -> None:
        self._log, self._n_items = log, n_items

    @cached_property
    def baskets(self) -> sparse.csr_array | None:
        return baskets(self._log)

    @cached_property
    def _tables(self) -> tuple[tf.Variable, tf.Variable]:
        assert self.baskets is not None
        values, columns = companions(self.baskets)
        assert columns is not None
        # One more row, an empty one, serves every cold item.
        values, columns = np.pad(values, [(0, 1), (0, 0)]), np.pad(columns, [(0, 1), (0, 0)])
        return frozen(values), frozen(columns, tf.int32)

    def scores(self, items: tf.Tensor) -> tf.Tensor:
        """Item rows [B] -> [B, items], with -inf for those that are not among an item's companions."""
        shares, others = (rows_of(table, tf.minimum(items, table.shape[0] - 1)) for table in self._tables)
        rows = tf.broadcast_to(tf.range(tf.size(items))[:, None], tf.shape(others))
        nothing = tf.fill([tf.size(items), self._n_items], -np.inf)
        return tf.tensor_scatter_nd_max(
            nothing, tf.stack([rows, others], 2), tf.where(shares > 0, shares, -np.inf)
        )

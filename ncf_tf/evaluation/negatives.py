"""The items that a held-out item is ranked among in the papers' sampled protocol."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.arrays import Ints

NEGATIVES = 99


def draw_negatives(owned: sparse.csr_array, rng: np.random.Generator, count: int = NEGATIVES) -> Ints:
    """Return [users, count] distinct items outside each row of `owned`, padded with -1 if too few remain."""
    n_users, n_items = owned.shape
    owned = owned.sorted_indices()
    lengths = np.diff(owned.indptr)
    free = n_items - lengths
    # Floyd's algorithm picks distinct places among a user's free items without ever drawing again.
    places = np.full((n_users, count), -1, np.int32)
    for column in range(count):
        last = free - count + column
        drawn = rng.integers(np.maximum(last, 0) + 1, dtype=np.int32)
        taken = (places[:, :column] == drawn[:, None]).any(axis=1)
        places[:, column] = np.where(last < 0, -1, np.where(taken, last, drawn))
    # The p-th free item is p plus the number of owned items that have at most p free items below them.
    offsets = np.arange(n_users, dtype=np.int64) * (n_items + 1)
    free_below = owned.indices - (np.arange(owned.nnz) - np.repeat(owned.indptr[:-1], lengths))
    passed = np.searchsorted(free_below + np.repeat(offsets, lengths), places + offsets[:, None], "right")
    return np.where(places < 0, -1, places + passed - owned.indptr[:-1, None]).astype(np.int32)


def map_negatives(given: Sequence[Sequence[str]], item_ids: pd.Index, targets: sparse.csr_array) -> Ints:
    """Return the given ids as [users, longest] item numbers.

    A target or a repeat is already a candidate, and an unknown item ranks last, so each becomes -1.
    """
    lengths = np.array([len(row) for row in given])
    items = np.full((len(given), max(1, lengths.max())), -1, np.int32)
    items[np.arange(items.shape[1]) < lengths[:, None]] = item_ids.get_indexer(pd.Index(chain(*given)))
    items.sort(axis=1)
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
    rows, columns = np.nonzero(items >= 0)
    if len(rows):
        is_target = targets[rows, items[rows, columns]]
        items[rows[is_target], columns[is_target]] = -1
    return items

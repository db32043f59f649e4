"""Sorted vocabularies of ids, and the row numbers that point into them."""

import numpy as np
import pandas as pd

from ncf_tf.arrays import Ints


def sort_ids(ids: pd.Index | pd.Series, rows: Ints) -> tuple[pd.Index, Ints]:
    """Return the distinct `ids` in order, and `rows` pointing into those instead."""
    places, distinct = pd.factorize(ids, sort=True)
    return pd.Index(distinct, dtype="str"), places.astype(np.int32)[rows]


def compact(ids: pd.Index, rows: Ints) -> tuple[pd.Index, Ints]:
    """Return the ids that `rows` use, and `rows` pointing into those instead."""
    used = np.zeros(len(ids), bool)
    used[rows] = True
    return ids[used], (np.cumsum(used, dtype=np.int32) - 1)[rows]

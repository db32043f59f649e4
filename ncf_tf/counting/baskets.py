"""Which items are bought together."""

import numpy as np
from scipy import sparse

from ncf_tf.counting.cooccurrence import SHRINKAGE, products_in_blocks
from ncf_tf.counting.weights import ItemWeights, largest, row_width
from ncf_tf.data import Interactions
from ncf_tf.data.histories import run_starts

LARGEST_BASKET = 100
"""A larger one is a wholesaler's order or an import, and says little of any pair in it."""
NEWEST_EVENTS, MOST_COMPANIONS = 1_000_000, 100
FEWEST_IN_BASKETS = 0.05
"""As a share of the events. Below it, equal times are chance."""


def baskets(log: Interactions) -> sparse.csr_array | None:
    """[baskets, items], ones: what a user took at one time, where that is several items."""
    if log.times is None:
        return None
    events = np.flatnonzero(log.liked)
    events = events[np.argsort(log.times[events], kind="stable")[-NEWEST_EVENTS:]]
    events = events[np.argsort(log.users[events], kind="stable")]
    indptr = np.append(run_starts(log.users[events], log.times[events]), len(events))
    shape = (len(indptr) - 1, len(log.item_ids))
    matrix = sparse.csr_array((np.ones(len(events), np.float32), log.items[events], indptr), shape)
    matrix.sum_duplicates()
    sizes = np.diff(matrix.indptr)
    matrix = matrix[(sizes > 1) & (sizes <= LARGEST_BASKET)].sign()
    return matrix if matrix.nnz > FEWEST_IN_BASKETS * len(events) else None


def companions(matrix: sparse.csr_array) -> ItemWeights:
    """Each item's others that most often share a basket with it, for how common both are. Once is chance."""
    n_items, norms = matrix.shape[1], np.sqrt(matrix.sum(0))
    return largest(
        (block for _, block in products_in_blocks(matrix.T.tocsr(), matrix)),
        n_items,
        row_width(MOST_COMPANIONS, n_items),
        lambda item, others, shared: (shared > 1) * shared / (norms[item] * norms[others] + SHRINKAGE),
    )

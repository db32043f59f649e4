"""How often one item follows another."""

import numpy as np
from scipy import sparse

from ncf_tf.arrays import in_threads
from ncf_tf.counting.weights import ItemWeights, largest, row_blocks, row_width
from ncf_tf.data.histories import Histories, order_within, run_starts

WINDOW = 30
MOST_FOLLOWERS = 100
SMOOTHING = 3


def transitions(histories: Histories, *, backwards: bool = False) -> ItemWeights:
    """For each item, those that its users took next; or, `backwards`, just before.

    Two items up to 30 places apart count 1 / distance, and the sum is divided by the root of each item's
    users + 3. Items with one time have no order, so they count half each way, at their mean distance.
    """
    assert histories.ages is not None
    users, n_items = histories.users, histories.n_items
    places = histories.ages if backwards else -histories.ages
    # Where the window ends inside a large basket, chance decides what it holds, and not the items' ids.
    order = order_within(users, places + np.random.default_rng(0).random(len(users)) / 4)
    items, places = histories.items[order], places[order]
    ends = histories.indptr[1:][users]
    ties = np.diff(run_starts(users, places), append=len(users))
    tied_weight = np.repeat((1.5 / (ties + 1)).astype(np.float32), ties)
    tie_starts = np.repeat(np.cumsum(ties) - ties, ties)

    by_item, popularity = np.argsort(items, kind="stable"), histories.popularity
    bounds = np.concatenate([[0], np.cumsum(popularity)])
    identity = sparse.eye_array(n_items, dtype=np.float32, format="csr")

    def count(start: int, stop: int) -> sparse.csr_array:
        firsts = by_item[bounds[start] : bounds[stop]]
        lows = np.maximum(tie_starts[firsts], firsts - WINDOW)
        sizes = np.minimum(ends[firsts], firsts + WINDOW + 1) - lows
        indptr = np.concatenate([[0], np.cumsum(sizes)])
        seconds = np.arange(indptr[-1]) + np.repeat(lows - indptr[:-1], sizes)
        distances = places[seconds] - np.repeat(places[firsts], sizes)
        weights = np.divide(1, distances, out=tied_weight[seconds], where=distances > 0)
        rows = indptr[bounds[start : stop + 1] - bounds[start]]
        # The product adds up a row's entries for one item, faster than sorting them would.
        return sparse.csr_array((weights, items[seconds], rows), (stop - start, n_items)) @ identity

    norms = np.sqrt(popularity + SMOOTHING, dtype=np.float32)
    return largest(
        in_threads(lambda rows: count(*rows), row_blocks(popularity * WINDOW)),
        n_items,
        row_width(MOST_FOLLOWERS, n_items),
        lambda item, others, counts: counts / (norms[item] * norms[others]),
    )

"""What users take soon after the items that this user took last."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy import sparse

from ncf_tf.arrays import in_threads
from ncf_tf.data import Histories
from ncf_tf.data.histories import order_within, run_starts
from ncf_tf.models.baseline import POPULARITY_POWERS, RECENCY, Counts, Grid
from ncf_tf.models.item_to_item import ItemToItem, ItemWeights, largest, row_blocks, row_width

WINDOW = 30
MOST_FOLLOWERS = 100
SMOOTHING = 3


class NextItem(ItemToItem):
    """Each of the user's items i votes for the 100 items j that follow it most.

        follows(i, j) = sum over users of (1 / places from i to j) / sqrt((users of i + 3) (users of j + 3))
        vote = (follows(i, j) + backwards * follows(j, i)) * popularity of j ^ popularity_power

    The vote counts floor + 2^(-age / half_life), where age is how many of the user's items are newer than i.
    Settings left at None are chosen on validation rows.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.
        backwards: At 0 the order is all that matters, and at 1 only nearness does.
        popularity_power: Above 0 favours popular items, and below 0 rare ones.
        own_weight: With repeats allowed, an item's vote for itself.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.NextItem()).fit(train).recommend(history=["kettle"])
    """

    name: ClassVar[str] = "next-item"
    needs_times: ClassVar[bool] = True

    half_life: float | None = Field(default=None, gt=0)
    floor: float | None = Field(default=None, ge=0)
    backwards: float | None = Field(default=None, ge=0)
    popularity_power: float | None = Field(default=None, ge=-2, le=2)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        own = {"backwards": (0, 0.25, 0.5, 0.75, 1), "popularity_power": POPULARITY_POWERS}
        return {**RECENCY, **own, **super().grid(histories, allow_repeats)}

    def weights(self, counts: Counts) -> ItemWeights:
        if not self.backwards:
            return counts.of(transitions)
        (after, later), (before, earlier) = counts.of(transitions), counts.of(transitions, True)
        assert later is not None and earlier is not None
        return ItemWeights(np.hstack([after, before * self.backwards]), np.hstack([later, earlier]))


class LastItem(NextItem):
    """`NextItem` with its settings fixed, so that an item counts a quarter of the one after it.

    It is weak alone, and adds to a blend.

    Example:
        >>> ncf_tf.Blend(members=["history", "ease", ncf_tf.LastItem()])
    """

    name: ClassVar[str] = "last-item"

    half_life: float | None = Field(default=0.5, gt=0)
    floor: float | None = Field(default=0, ge=0)
    backwards: float | None = Field(default=0, ge=0)
    popularity_power: float | None = Field(default=0, ge=-2, le=2)
    own_weight: float | None = Field(default=0, ge=0)


def transitions(counts: Counts, backwards: bool = False) -> ItemWeights:
    """For each item, those that its users took next; or, `backwards`, just before.

    Two items up to 30 places apart count 1 / distance, and the sum is divided by the root of each item's
    users + 3. Items with one time have no order, so they count half each way, at their mean distance.
    """
    histories = counts.histories
    assert histories.ages is not None
    users, n_items = histories.users, histories.n_items
    places = histories.ages if backwards else -histories.ages
    # Where the window ends inside a large basket, chance decides what it holds, and not the items' ids.
    order = order_within(users, places + np.random.default_rng(0).random(len(users)) / 4)
    items, places = histories.items[order], places[order]
    del order
    # Each of these is as long as the log, so they are kept narrow.
    starts = run_starts(users, places).astype(np.int32)
    ties = np.diff(starts, append=np.int32(len(users)))
    tied_weight, tie_starts = (
        np.repeat(np.float32(1.5) / (ties + 1).astype("f4"), ties),
        np.repeat(starts, ties),
    )
    ends = histories.indptr[1:].astype(np.int32)[users]
    del starts, ties, users

    by_item, popularity = np.argsort(items, kind="stable").astype(np.int32), histories.popularity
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

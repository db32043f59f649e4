"""What users take soon after the items that this user took last."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from ncf_tf.counting.counts import Counts
from ncf_tf.counting.weights import ItemWeights
from ncf_tf.data import Histories
from ncf_tf.models.counted import Grid
from ncf_tf.models.item_to_item import POPULARITY_POWERS, RECENCY, ItemToItem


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

    half_life: float | None = Field(None, gt=0)
    floor: float | None = Field(None, ge=0)
    backwards: float | None = Field(None, ge=0)
    popularity_power: float | None = Field(None, ge=-2, le=2)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        own = {"backwards": (0, 0.25, 0.5, 0.75, 1), "popularity_power": POPULARITY_POWERS}
        return {**RECENCY, **own, **super().grid(histories, allow_repeats)}

    def weights(self, counts: Counts) -> ItemWeights:
        if not self.backwards:
            return counts.followers
        (after, later), (before, earlier) = counts.followers, counts.forerunners
        assert later is not None and earlier is not None
        return ItemWeights(np.hstack([after, before * self.backwards]), np.hstack([later, earlier]))

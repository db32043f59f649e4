"""EASE for a log with times."""

from typing import ClassVar

from pydantic import Field

from ncf_tf.data import Histories
from ncf_tf.models.counted import Grid
from ncf_tf.models.ease import EASE
from ncf_tf.models.item_to_item import RECENCY


class RecencyEASE(EASE):
    """scores = x B with EASE's B, where each of the user's items counts floor + 2^(-age / half_life) in x.

    An item's age is how many of the user's items are newer. Settings left at None are chosen on validation
    rows.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.
        l2, own_weight: As for `EASE`.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.RecencyEASE(half_life=5)).fit(train)
    """

    name: ClassVar[str] = "ease-recency"
    needs_times: ClassVar[bool] = True

    half_life: float | None = Field(None, gt=0)
    floor: float | None = Field(None, ge=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {**RECENCY, **super().grid(histories, allow_repeats)}

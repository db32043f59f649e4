"""What the user already buys."""

from typing import ClassVar

from pydantic import Field

from ncf_tf.data import Histories, Interactions
from ncf_tf.models.counted import Arrays, CountedModel, Grid
from ncf_tf.models.item_to_item import RECENCY
from ncf_tf.scoring.item_to_item import ItemToItemScorer


class BuyAgain(CountedModel):
    """score = how often the user took the item * (floor + 2^(-age / half_life)). Popular items follow.

    An item's age is how many of the user's items are newer. Settings left at None are chosen on validation
    rows. A log with no times uses neither.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.BuyAgain(), allow_repeats=True).fit(train)
    """

    name: ClassVar[str] = "buy-again"
    needs_repeats: ClassVar[bool] = True

    half_life: float | None = Field(None, gt=0)
    floor: float | None = Field(None, ge=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {} if histories.ages is None else {**RECENCY, "half_life": (3, 10, 30, 100, 300)}

    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> ItemToItemScorer:
        return ItemToItemScorer(
            None, interactions.histories.popularity, by_count=True, own_weight=1, **self.model_dump()
        )

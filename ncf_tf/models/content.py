"""Nearest neighbours by what the items are."""

from pydantic import Field

from ncf_tf.data import Histories, Interactions
from ncf_tf.models.counted import Arrays, CountedModel, Grid
from ncf_tf.models.item_to_item import RECENCY
from ncf_tf.scoring.content import ContentScorer


class Content(CountedModel):
    """score = cosine(the sum of the user's items, item) * popularity ^ popularity_power.

    An item is the TF-IDF vector of its title and of its row in the catalogue, so it needs no events. In the
    sum it counts floor + 2^(-age / half_life). Settings left at None are chosen on validation rows.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.
        popularity_power: Above 0 favours popular items.

    Example:
        >>> train = ncf_tf.load("orders.csv", items="products.csv")
        >>> ncf_tf.Recommender(ncf_tf.Content()).fit(train).similar("just-launched")
    """

    popularity_power: float | None = Field(default=None, ge=-2, le=2)
    half_life: float | None = Field(default=None, gt=0)
    floor: float | None = Field(default=None, ge=0)

    def lacks(self, interactions: Interactions, allow_repeats: bool) -> str | None:
        return None if interactions.features else "--items, or titles, that some items have in common"

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"popularity_power": (0, 0.1, 0.25, 0.5, 1), **({} if histories.ages is None else RECENCY)}

    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> ContentScorer:
        return ContentScorer(interactions, **self.model_dump())

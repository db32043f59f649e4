"""What the models share whose scores are a user's row times an item-by-item matrix."""

from abc import abstractmethod

from pydantic import Field

from ncf_tf.counting.counts import Counts
from ncf_tf.counting.weights import MOST_WEIGHTS, ItemWeights
from ncf_tf.data import Histories, Interactions
from ncf_tf.models.counted import Arrays, CountedModel, Grid
from ncf_tf.scoring.item_to_item import ItemToItemScorer
from ncf_tf.training.settings import Training

RECENCY = {"half_life": (0.5, 1, 2.5, 5, 10, 20, 40, 80, 160), "floor": (0, 0.005, 0.02, 0.1, 0.5)}
POPULARITY_POWERS = (-0.75, -0.5, -0.3, -0.15, 0, 0.15, 0.3, 0.5, 0.75)
SCORING = {"half_life", "floor", "own_weight", "popularity_power"}
"""The settings that go to the scorer, for a model that has them."""


class ItemToItem(CountedModel):
    own_weight: float | None = Field(default=None, ge=0)
    """An item's vote for itself. The matrix has none, which would be a handicap where people buy again."""

    @abstractmethod
    def weights(self, counts: Counts) -> ItemWeights:
        """The matrix."""

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"own_weight": (0, 0.03, 0.1, 0.3, 1, 3, 10, 30)} if allow_repeats else {}

    def learn(self, counts: Counts, seed: int) -> Arrays:
        return {name: array for name, array in self.weights(counts)._asdict().items() if array is not None}

    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> ItemToItemScorer:
        weights, settings = ItemWeights(**arrays), self.model_dump(include=SCORING)
        return ItemToItemScorer(
            weights, interactions.histories.popularity, by_count=allow_repeats, **settings
        )

    def memory_needed(self, interactions: Interactions, training: Training) -> int:
        return 32 * min(len(interactions.item_ids) ** 2, MOST_WEIGHTS) + 40 * len(interactions)

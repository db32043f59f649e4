"""Item-based nearest neighbours."""

from typing import ClassVar

from pydantic import Field

from ncf_tf.counting.cooccurrence import MOST_NEIGHBOURS, sampling_notes
from ncf_tf.counting.counts import Counts
from ncf_tf.counting.weights import ItemWeights, row_width
from ncf_tf.data import Histories
from ncf_tf.models.counted import Grid
from ncf_tf.models.item_to_item import POPULARITY_POWERS, ItemToItem


class ItemKNN(ItemToItem):
    """Each of the user's items i votes for its nearest neighbours j.

        vote = shared users / (sqrt(users of i * users of j) + 10) * popularity of j ^ popularity_power

    A user counts in proportion to 1 / sqrt(their items). Settings left at None are chosen on validation rows.

    Args:
        neighbours: How many items each item votes for.
        popularity_power: Above 0 favours popular items, and below 0 rare ones.
        own_weight: With repeats allowed, an item's vote for itself.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.ItemKNN(neighbours=100)).fit(train)
    """

    name: ClassVar[str] = "item-knn"

    neighbours: int | None = Field(None, ge=1, le=MOST_NEIGHBOURS)
    popularity_power: float | None = Field(None, ge=-2, le=2)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        most = row_width(MOST_NEIGHBOURS, histories.n_items)
        return {
            "neighbours": sorted({min(n, most) for n in (5, 10, 20, 40, 80, 160, 320, 640)}),
            "popularity_power": POPULARITY_POWERS,
            **super().grid(histories, allow_repeats),
        }

    def weights(self, counts: Counts) -> ItemWeights:
        values, columns = counts.neighbours
        assert columns is not None
        return ItemWeights(values[:, : self.neighbours].copy(), columns[:, : self.neighbours].copy())

    def limits(self, histories: Histories) -> tuple[str, ...]:
        return sampling_notes(histories)

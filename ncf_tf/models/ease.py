"""EASE (Steck, WWW 2019): a linear model of each item, given the user's other items."""

from typing import Self

from pydantic import Field

from ncf_tf.counting import ridge
from ncf_tf.counting.cooccurrence import sampling_notes
from ncf_tf.counting.counts import Counts
from ncf_tf.counting.weights import ItemWeights
from ncf_tf.data import Histories
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.counted import Grid, middle
from ncf_tf.models.item_to_item import ItemToItem
from ncf_tf.training.loop import Context


class EASE(ItemToItem):
    """scores = x B, where x is the user's row of X and B minimises |X - X B|² + l2 |B|² with a zero diagonal.

    The solution is B = I - P / diag(P), with P = (X'X + l2 I)^-1. Beyond 6,000 items it is found in
    overlapping blocks of related items. Settings left at None are chosen on validation rows.

    Args:
        l2: The higher, the more it leans on plain co-occurrence, and so on popular items.
        own_weight: With repeats allowed, an item's vote for itself.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.EASE(l2=500)).fit(train)
    """

    l2: float | None = Field(default=None, ge=0.01)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        # The penalty competes with the diagonal of X'X, so the grid follows its size.
        scale = max(len(histories.items) / histories.n_items, 1)
        line = [float(f"{scale * 3.0**power:.2g}") for power in range(-3, 6)]
        return {"l2": line, **super().grid(histories, allow_repeats)}

    def weights(self, counts: Counts) -> ItemWeights:
        assert self.l2 is not None
        return counts.ease(self.l2)

    def tuned(self, split: ValidationSplit, context: Context) -> Self:
        """Each `l2` costs a solution, so it is chosen first and alone, in the same way for every EASE."""
        if self.l2 is not None:
            return self.climbed(split, context)
        histories = split.rows.histories
        plain = EASE() if histories.n_items <= ridge.MOST_EXACT else _FewBlocks()
        others = middle(plain.grid(histories, context.training.allow_repeats)) | {"l2": None}
        return self.changed(l2=plain.changed(**others).climbed(split, context).l2).climbed(split, context)

    def limits(self, histories: Histories) -> tuple[str, ...]:
        most, items = ridge.MOST_PREDICTED, histories.n_items
        left_out = (f"Limited to the {most:,} most popular of {items:,} items.",) if items > most else ()
        return sampling_notes(histories) + left_out


class _FewBlocks(EASE):
    """Enough of a large catalogue to judge `l2` by."""

    def weights(self, counts: Counts) -> ItemWeights:
        assert self.l2 is not None
        return counts.ease_of_a_few_blocks(self.l2)

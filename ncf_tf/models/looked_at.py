"""What a user has looked at and not bought: on a clickstream, the simple thing to beat."""

from typing import ClassVar

import tensorflow as tf
from pydantic import field_validator

from ncf_tf.data import Histories, Interactions
from ncf_tf.data.targets import LOOK_HALF_LIVES
from ncf_tf.models.baseline import Baseline, BaselineScorer, Grid
from ncf_tf.models.item_to_item import ItemToItemScorer
from ncf_tf.models.scorer import Users


class LookedAtScorer(ItemToItemScorer):
    """Each item votes for itself alone."""

    def prepare(self) -> None:
        super().prepare()
        self.reads = frozenset({"looks"})

    @property
    def uses_order(self) -> bool:
        return self.log.times is not None

    def query(self, users: Users) -> tf.SparseTensor:
        return users.history.with_values(
            users.details["looks"][:, LOOK_HALF_LIVES.index(self.model.half_life)]
        )


class LookedAt(Baseline):
    """score = the sum, over the user's events for the item but targets, of worth * 2^(-age / half_life).

    A type of event is worth how often a target follows it in the log. An event's age is the share of the
    log that came after it. Popular items follow.

    Args:
        half_life: 0.005, 0.02, 0.05, 0.15 or 1. None chooses it on validation rows.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.LookedAt()).fit(ncf_tf.load("clicks.csv", target="purchase"))
    """

    scorer: ClassVar[type[BaselineScorer]] = LookedAtScorer
    name: ClassVar[str] = "looked-at"

    half_life: float | None = None

    @field_validator("half_life")
    @classmethod
    def _known(cls, half_life: float | None) -> float | None:
        if half_life not in (None, *LOOK_HALF_LIVES):
            raise ValueError(f"choose from {', '.join(map(str, LOOK_HALF_LIVES))}")
        return half_life

    def lacks(self, log: Interactions, allow_repeats: bool) -> str | None:
        return None if log.targets else "a log with a --target beside other events"

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {"half_life": LOOK_HALF_LIVES}

"""What users take soon after the very last item. It is weak alone, and adds to a blend."""

from typing import ClassVar

from pydantic import Field

from ncf_tf.models.next_item import NextItem


class LastItem(NextItem):
    """`NextItem` with its settings fixed, so that an item counts a quarter of the one after it.

    Example:
        >>> ncf_tf.Blend(members=["history", "ease", ncf_tf.LastItem()])
    """

    name: ClassVar[str] = "last-item"

    half_life: float | None = Field(0.5, gt=0)
    floor: float | None = Field(0, ge=0)
    backwards: float | None = Field(0, ge=0)
    popularity_power: float | None = Field(0, ge=-2, le=2)
    own_weight: float | None = Field(0, ge=0)

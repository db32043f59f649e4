"""What the caller says about how to read a source."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ncf_tf.common.errors import SettingsError

Column = str | int
"""A column's name, or its number from 1."""
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, Column] = field(default_factory=dict)
    """By role: user, item, time, rating, event or title."""
    event_weights: Mapping[str, float] = field(default_factory=dict)
    min_rating: float | None = None
    min_user_events: int = 1
    min_item_events: int = 1
    encoding: str | None = None
    day_first: bool | None = None
    decimal: DecimalMark | None = None
    before: Mapping[str, Any] = field(default_factory=dict)
    """The `Origin.reading` of an earlier file from the same source."""

    def __post_init__(self) -> None:
        for name, weight in self.event_weights.items():
            if not 0 <= weight < math.inf:
                raise SettingsError(f"--event-weight of {name!r} must be 0 or more, not {weight}.")
        for role, least in (("user", self.min_user_events), ("item", self.min_item_events)):
            if least < 1:
                raise SettingsError(f"--min-{role}-events must be at least 1, not {least}.")
        if self.min_rating is not None and not math.isfinite(self.min_rating):
            raise SettingsError(f"--min-rating must be a number, not {self.min_rating}.")
        if self.decimal not in (None, ".", ","):
            raise SettingsError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise SettingsError(
                f"--encoding {self.encoding!r} is unknown. Usual ones are cp1252, latin-1 and utf-16."
            ) from None

    def lasting(self) -> dict[str, Any]:
        """Those options that also suit a later file, as plain JSON values."""
        return {
            "columns": {role: c if isinstance(c, str) else int(c) for role, c in self.columns.items()},
            "event_weights": {str(name): float(weight) for name, weight in self.event_weights.items()},
            "min_rating": None if self.min_rating is None else float(self.min_rating),
            "encoding": self.encoding,
            "day_first": None if self.day_first is None else bool(self.day_first),
            "decimal": self.decimal,
        }

    def after(self, reading: Mapping[str, Any]) -> "ReadOptions":
        """These options, with their gaps filled from an earlier file's."""
        earlier = reading.get("options", {})
        gaps = {name: value for name, value in earlier.items() if getattr(self, name) in (None, {})}
        gaps["columns"] = {**earlier.get("columns", {}), **self.columns}
        return replace(self, before=reading, **gaps)

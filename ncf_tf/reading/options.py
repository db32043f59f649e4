"""What the caller says about how to read a source. `load` explains each option."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from ncf_tf.data.numerals import DecimalMark
from ncf_tf.settings import Settings

Column = str | int
"""A column's name, or its number from 1."""
Layout = Literal["events", "matrix", "lists"]


class ReadOptions(Settings):
    columns: Mapping[str, Column] = {}
    """By role: user, item, time, rating or event."""
    event_weights: Mapping[str, float] = {}
    min_rating: float | None = None
    dislikes: bool | None = None
    unrated: float | Literal["none"] | None = None
    layout: Layout | None = None
    item_separator: str | None = None
    missing_ids: list[str] | None = None
    quotes: bool | None = None
    encoding: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    decimal: DecimalMark | None = None
    items_id: Column | None = None
    items_encoding: str | None = None
    kinds: Mapping[str, Literal["category", "list", "text", "number", "date", "vector", "ignore"]] = {}
    before: Mapping[str, Any] = {}
    """The `Origin.reading` of an earlier file from the same source."""

    @field_validator("encoding", "items_encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("usual ones are cp1252, latin-1 and utf-16") from None
        return encoding

    def after(self, reading: Mapping[str, Any]) -> "ReadOptions":
        """These options, with their gaps filled from an earlier file's."""
        earlier = reading.get("options", {})
        if earlier and "time_format" not in earlier:
            # A run of format 1 took digits and placeholders as they were written.
            earlier = {**earlier, "time_format": "number", "missing_ids": []}
        gaps = {name: value for name, value in earlier.items() if getattr(self, name) in (None, {})}
        return self.changed(
            **gaps | {"columns": {**earlier.get("columns", {}), **self.columns}}, before=reading
        )

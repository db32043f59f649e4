"""What the caller says about how to read a source. `load` explains each option."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import field_validator

from ncf_tf.data import Interactions
from ncf_tf.data.numerals import DecimalMark
from ncf_tf.settings import Settings

Column = str | int
"""A column's name, or its number from 1."""
Layout = Literal["events", "matrix", "lists"]


class ReadOptions(Settings):
    """None leaves an option to be found out."""

    columns: Mapping[str, Column] = {}
    """By role: user, item, time, rating, event or basket."""
    event_weights: Mapping[str, float] = {}
    target: list[str] | None = None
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
    is_test: bool = False
    """A test set needs only users and items, so it may lack the other columns that were asked for."""

    @field_validator("encoding", "items_encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("usual ones are cp1252, latin-1 and utf-16") from None
        return encoding

    def after(self, log: Interactions | None) -> "ReadOptions":
        """These options, with their gaps filled from how an earlier log was read."""
        if not log:
            return self
        earlier = log.origin.reading.get("options", {})
        if earlier and "time_format" not in earlier:
            # A run of format 1 took digits and placeholders as they were written.
            earlier = {**earlier, "time_format": "number", "missing_ids": []}
        filled = {name: value for name, value in earlier.items() if getattr(self, name) in (None, {})}
        filled["columns"] = {**earlier.get("columns", {}), **self.columns}
        return self.changed(**filled, before={**log.origin.reading, "dislikes": log.dislikes})

    def for_later_files(self) -> dict[str, Any]:
        """What a log keeps of them, for `after`."""
        return self.model_dump(exclude={"before", "is_test", "kinds", "items_id"})

    @property
    def earlier_names(self) -> Mapping[str, str]:
        """By role, what the earlier file called its column."""
        return self.before.get("names", {})


def names_among(asked: Iterable[Column | None]) -> list[str]:
    """The columns that were asked for by name."""
    return [text for text in map(str, asked) if text and not text.isdecimal() and text.lower() != "none"]

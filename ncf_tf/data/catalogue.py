"""What is known of each item apart from its events. It may hold items that nobody has taken yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.cells import Format, Kind, is_repeat, pack_vector
from ncf_tf.data.dates import as_seconds
from ncf_tf.errors import SettingsError

UNDATED, LAUNCH, DORMANT = range(3)
"""Why an item may have no event: nothing tells; it has only just been listed; or nobody wants it."""
LISTED = ""
"""The column of `Catalogue.dates` that is about the item's row as a whole."""
_LATELY = 0.1
"""The newest share of a log. An item that has been listed for longer is no launch."""


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A table of items, or of users. The frames and the series share one sorted index of ids.

    Example:
        >>> catalogue = ncf_tf.load("orders.csv", items="products.csv").catalogue
        >>> catalogue.kinds
        {'name': 'title', 'brand': 'category', 'price': 'number'}
    """

    cells: pd.DataFrame
    """Text, with "" for an empty cell and `a|b` for two values. Vectors are packed."""
    kinds: Mapping[str, Kind]
    """By column."""
    numbers: pd.DataFrame
    """The columns of numbers and the launch date, parsed. A date is seconds since 1970."""
    added: pd.Series
    """How many events the log had when an update added the item. 0 for one that was there from the start."""
    dates: pd.DataFrame
    """The Unix time at which a file last gave each cell, or -1. The later of two cells stands."""
    first_update: int = 0
    """How many events the log had when it first grew with this catalogue, or 0."""
    complete: float = 0
    """When a file last listed the shop's whole range, as that given at training does."""
    id_column: str = ""
    """Where its files have the ids."""
    formats: Mapping[str, Format] = field(default_factory=dict)
    """By column."""

    @property
    def ids(self) -> pd.Index:
        return self.cells.index

    @property
    def columns(self) -> list[str]:
        """Those that a rule can be about."""
        return [name for name, kind in self.kinds.items() if kind not in ("vector", "ignore")]

    def of_kind(self, *kinds: Kind) -> list[str]:
        """The columns of these kinds."""
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def format(self, column: str) -> Format:
        return self.formats.get(column, Format())

    def column(self, name: str) -> str:
        """The column of that name, in any letter case."""
        known = {column.lower(): column for column in self.columns}
        if name.strip().lower() not in known:
            listed, hint = ", ".join(self.columns), did_you_mean(name, self.columns)
            raise SettingsError(f"The catalogue has no column {name!r}, only {listed}.{hint}")
        return known[name.strip().lower()]

    def values(self, column: str, ancestors: bool = False) -> pd.Series:
        """Each of the column's values, by its item's place in `ids`; if asked, with a path's ancestors."""
        cells, form = self.cells[column].reset_index(drop=True), self.format(column)
        values = cells[cells != ""] if self.kinds[column] == "title" else form.split(cells)
        if ancestors:
            values = form.with_ancestors(values)
        return values if values.index.is_unique else values[~is_repeat(values.str.lower())]

    @property
    def titles(self) -> dict[str, str]:
        """By id, for the items that have one."""
        titles: dict[Any, str] = {}
        for name in self.of_kind("title"):
            cells = self.cells[name]
            titles |= cells[cells != ""].to_dict()
        return titles

    def label(self, item: str) -> str:
        """The id, and the first few of its categories that are words."""
        if item not in self.ids:
            return ""
        cells = [str(self.cells.loc[item, name]) for name in self.of_kind("category", "list")]
        words = [cell for cell in cells if cell[:1].isalpha()]
        return f"{item}: {' / '.join(words[:4])}" if words else ""

    def describe(self, logged: int, cold: int, name: str = "catalogue", rows: str = "items") -> list[str]:
        """Sentences for the summary of a log that has `logged` ids, and no event for `cold` of these."""
        columns = ", ".join(f"{name} ({kind})" for name, kind in self.kinds.items()) or "none"
        unlisted = logged - (len(self.ids) - cold)
        lacking = f", and lacks {unlisted:,} of the log's" if unlisted else ""
        return [
            f"The {name} has {len(self.ids):,} {rows}, {cold:,} of them with no event{lacking}.",
            f"Its columns: {columns}.",
        ]

    def status(self, ids: pd.Index, times: Floats | None, events: int) -> Ints:
        """UNDATED, LAUNCH or DORMANT for each of these items, which have no event in a log."""
        added, lately = self.added[ids].to_numpy(), (1 - _LATELY) * events
        status = np.full(len(ids), DORMANT if 0 < self.first_update < lately else UNDATED)
        status[added > 0] = np.where(added[added > 0] >= lately, LAUNCH, DORMANT)
        launch = self.of_kind("launch date")
        if launch and times is not None and (since := as_seconds(float(np.quantile(times, 1 - _LATELY)))):
            dates = self.numbers.loc[ids, launch[0]].to_numpy()
            status[dates >= since] = LAUNCH
            # A shop may begin to stock what came out long ago.
            status[(dates < since) & (added == 0)] = DORMANT
        return status

    def updated(self, other: "Catalogue", events: int) -> "Catalogue":
        """The items and columns of both. Where both have a cell the later wins, even if it is empty.

        `events` is the size of the log now, which the new items keep as `added`.
        """
        ids, own = self.ids.union(other.ids), {name.lower(): name for name in self.kinds}
        renamed = {name: own.get(name.lower(), name) for name in other.kinds}
        their_dates = other.dates.rename(columns=renamed).reindex(ids, fill_value=-1)
        our_dates = self.dates.reindex(index=ids, columns=their_dates.columns, fill_value=-1)
        is_later = (their_dates >= 0) & (their_dates >= our_dates)

        def overlaid(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
            both = ours.reindex(ids)
            for name, cells in theirs.rename(columns=renamed).reindex(ids).items():
                both[name] = cells.where(is_later[name], both[name]) if name in both else cells
            return both

        # A column is read as the later file that had it was.
        kinds, formats = dict(self.kinds), dict(self.formats)
        for their_name, name in renamed.items():
            if name not in kinds or other.dates[their_name].max() >= self.dates[name].max():
                kinds[name], formats[name] = other.kinds[their_name], other.format(their_name)
        cells = overlaid(self.cells, other.cells).fillna("")
        for name, kind in kinds.items():
            if kind == "vector":  # Only vectors of one length can be compared.
                length = len(pack_vector(np.zeros(int(formats[name].unit or 0))))
                cells[name] = cells[name].where(cells[name].str.len() == length, "")
        return replace(
            self,
            cells=cells,
            kinds=kinds,
            formats=formats,
            numbers=overlaid(self.numbers, other.numbers),
            added=self.added.reindex(ids, fill_value=events),
            dates=overlaid(self.dates, other.dates).fillna(-1),
            complete=max(self.complete, other.complete),
            id_column=self.id_column or other.id_column,
        )

    def take(self, keep: Bools) -> "Catalogue":
        """The chosen items."""
        parts = {name: getattr(self, name)[keep] for name in ("cells", "numbers", "added", "dates")}
        return replace(self, **parts)

    def same_as(self, other: "Catalogue | None") -> bool:
        """Whether the two say the same, whenever they said it."""
        if other is None or self.kinds != other.kinds:
            return False
        same_formats = all(self.format(name) == other.format(name) for name in self.kinds)
        return same_formats and self.cells.equals(other.cells)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question to end a message with, if a known word is near."""
    near = get_close_matches(word, list(known), 1)
    return f" Did you mean {near[0]!r}?" if near else ""

"""What is known of each item apart from its events. It may hold items that nobody has taken yet."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.cells import Column, Format, Kind, packed_length
from ncf_tf.data.dates import as_seconds
from ncf_tf.errors import SettingsError

UNDATED, LAUNCH, DORMANT = range(3)
"""Why an item may have no event: nothing tells; it has only just been listed; or nobody wants it."""
LATELY = 0.1
"""The newest share of a log. An item that has been listed for longer is no launch."""
LISTED = ""
"""The column of `Catalogue.dates` that is about the item's row as a whole."""


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The frames and the series share one sorted index of item ids."""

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

    @classmethod
    def of(cls, ids: pd.Index, columns: Mapping[str, Column], id_column: str) -> "Catalogue":
        """What a file says now."""
        return cls(
            cells=pd.DataFrame({name: column.cells for name, column in columns.items()}, ids),
            kinds={name: column.kind for name, column in columns.items()},
            numbers=pd.DataFrame({n: c.numbers for n, c in columns.items() if c.numbers is not None}, ids),
            added=pd.Series(0, ids),
            dates=pd.DataFrame(time.time(), ids, [LISTED, *columns]),
            id_column=id_column,
            formats={name: column.format for name, column in columns.items()},
        )

    @property
    def ids(self) -> pd.Index:
        return self.cells.index

    @property
    def columns(self) -> list[str]:
        """Those that a rule can be about."""
        return [name for name, kind in self.kinds.items() if kind not in ("vector", "ignore")]

    def format(self, column: str) -> Format:
        return self.formats.get(column, Format())

    def format_for(self, column: str, kind: Kind, found: Format, ids: pd.Index) -> Format:
        """A column's format, where a later file of these items states its kind. It holds for all cells."""
        own = self.format(column)
        if self.kinds.get(column) == kind:
            # Spaces divide a list only where nothing else does.
            marks = sorted(
                {*own.separators, *found.separators.strip(" " if own.separators or own.path else "")}
            )
            return own._replace(separators="".join(marks), path=own.path or found.path)
        if column in self.kinds:
            filled = self.ids[(self.cells[column] != "") | (self.kinds[column] == "ignore")]
            if len(others := filled.difference(ids)) and kind != "ignore":
                raise SettingsError(f"To change the kind of {column!r}, list every item, {others[0]!r} too.")
        return found

    @property
    def titles(self) -> dict[str, str]:
        columns = (self.cells[name] for name, kind in self.kinds.items() if kind == "title")
        return {item: text for cells in columns for item, text in cells.to_dict().items() if text}  # type: ignore[misc]

    def label(self, item: str) -> str:
        """The id, and the first few of its categories that are words."""
        names = [
            name for name, kind in self.kinds.items() if kind in ("category", "list") and item in self.ids
        ]
        words = [cell for name in names if (cell := str(self.cells.loc[item, name]))[:1].isalpha()]
        return f"{item}: {' / '.join(words[:4])}" if words else ""

    def column(self, name: str) -> str:
        """The column of that name, in any letter case."""
        known = {column.lower(): column for column in self.columns}
        if name.strip().lower() not in known:
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, self.columns, 1))
            raise SettingsError(
                f"The catalogue has no column {name!r}, only {', '.join(self.columns)}.{hint}"
            )
        return known[name.strip().lower()]

    def values(self, column: str, ancestors: bool = False) -> pd.Series:
        """Each of the column's values, by its item's place in `ids`; if asked, with a path's ancestors."""
        cells, form = self.cells[column].reset_index(drop=True), self.format(column)
        values = cells[cells != ""] if self.kinds[column] == "title" else form.split(cells)
        values = form.with_ancestors(values) if ancestors else values
        if values.index.is_unique:
            return values
        return values[~values.str.lower().reset_index().duplicated().to_numpy()]

    def updated(self, other: "Catalogue", events: int) -> "Catalogue":
        """The items and columns of both. Where both have a cell the later wins, even if it is empty."""
        ids, own = self.ids.union(other.ids), {name.lower(): name for name in self.kinds}
        names = {name: own.get(name.lower(), name) for name in other.kinds}
        later = other.dates.rename(columns=names).reindex(ids, fill_value=-1)
        later = (later >= 0) & (later >= self.dates.reindex(index=ids, columns=later.columns, fill_value=-1))

        def overlaid(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
            both = old.reindex(ids)
            for name, cells in new.rename(columns=names).reindex(ids).items():
                both[name] = cells.where(later[name], both[name]) if name in both else cells
            return both

        # A column is read as the later file that had it was.
        kinds, formats = dict(self.kinds), dict(self.formats)
        for name, own_name in names.items():
            if own_name not in kinds or other.dates[name].max() >= self.dates[own_name].max():
                kinds[own_name], formats[own_name] = other.kinds[name], other.format(name)
        cells = overlaid(self.cells, other.cells).fillna("")
        for name in (name for name in kinds if kinds[name] == "vector"):
            # Only vectors of one length can be compared.
            cells[name] = cells[name].where(cells[name].str.len() == packed_length(formats[name]), "")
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
        if other is None or self.kinds != other.kinds:
            return False
        return all(self.format(name) == other.format(name) for name in self.kinds) and self.cells.equals(
            other.cells
        )

    def status(self, ids: pd.Index, times: Floats | None, events: int) -> Ints:
        """UNDATED, LAUNCH or DORMANT for each of these items, which have no event in a log."""
        added, lately = self.added[ids].to_numpy(), (1 - LATELY) * events
        status = np.full(len(ids), DORMANT if 0 < self.first_update < lately else UNDATED)
        status[added > 0] = np.where(added[added > 0] >= lately, LAUNCH, DORMANT)
        launch = [name for name, kind in self.kinds.items() if kind == "launch date"]
        if launch and times is not None and (since := as_seconds(float(np.quantile(times, 1 - LATELY)))):
            dates = self.numbers.loc[ids, launch[0]].to_numpy()
            status[dates >= since] = LAUNCH
            # A shop may begin to stock what came out long ago.
            status[(dates < since) & (added == 0)] = DORMANT
        return status

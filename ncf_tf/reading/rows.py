"""The rows of a table on their way to becoming events."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.ids import as_ids, as_text
from ncf_tf.data.numerals import BadValue, tidy
from ncf_tf.errors import DataError, NoEventsError
from ncf_tf.reading.columns import describe_columns
from ncf_tf.reading.names import is_named
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import Table


class Rows:
    """Which rows are kept, and why the others are not. Each column is handed out once, then freed."""

    def __init__(self, table: Table, roles: Mapping[str, int], options: ReadOptions) -> None:
        if not table.sample:
            raise NoEventsError(f"{table.name} has a header but no rows.")
        self.table, self.roles, self.options = table, roles, options
        fetched = table.read(list(roles.values()))
        self.columns = {role: fetched[position] for role, position in roles.items()}
        self.keep: Bools = np.ones(len(self.columns["item"]), bool)
        self.dropped: dict[str, int] = {}
        self.notes = [describe_columns(table, roles), *table.notes]
        self.event_types: dict[str, list[Any]] = {}
        self.settled: dict[str, Any] = {}

    def settle(self, question: str, *answers: Any) -> Any:
        """Return the first answer that is not None, and keep it for later files."""
        answer = next((answer for answer in answers if answer is not None), None)
        if answer is not None:
            self.settled[question] = answer
        return answer

    def name(self, role: str) -> str:
        return self.table.header[self.roles[role]] if self.table.header else ""

    def label(self, role: str) -> str:
        return f"{self.table.label(self.roles[role])} of {self.table.name}"

    def repeat(self, sources: Ints) -> None:
        """Make several rows of one. A title then names none of them."""
        self.columns = {role: cells.iloc[sources] for role, cells in self.columns.items() if role != "title"}
        self.keep = self.keep[sources]

    def is_named(self, role: str, pattern: str) -> bool:
        return is_named(self.name(role), pattern)

    def drop(self, rows: Bools, reason: str) -> None:
        """A row counts under the first reason that it meets."""
        if count := int((rows & self.keep).sum()):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.keep &= ~rows

    def in_use(self, codes: Ints, size: int) -> Bools:
        """Which of a column's distinct values occur in a kept row."""
        used = np.zeros(size, bool)
        used[codes[self.keep]] = True
        return used

    def text(self, role: str) -> tuple[pd.Index, Ints]:
        """A column's distinct values as text, then "" for missing, and each row's place among them."""
        values, codes = self._distinct(role)
        return as_text(values).append(pd.Index([""], dtype="str")), codes

    def parse(self, role: str, parser: Callable[[pd.Series], Floats]) -> Floats:
        """Run `parser` on the distinct values of the kept rows. Other rows get NaN."""
        values, codes = self._distinct(role)
        used = np.flatnonzero(self.in_use(codes, len(values) + 1)[:-1])
        parsed = np.full(len(values) + 1, np.nan)
        try:
            parsed[used] = parser(tidy(values[used]))
        except BadValue as error:
            code = used[error.place]
            row = int(np.argmax((codes == code) & self.keep)) + 1
            raise DataError(
                f"{str(values[code])[:60]!r} in {self.table.label(self.roles[role])}, data row {row:,} of "
                f"{self.table.name}, {error}. To ignore the column, say --{role}-col none."
            ) from None
        return parsed[codes]

    def is_empty(self, role: str, numbers: Floats) -> bool:
        if empty := bool(self.keep.any() and np.isnan(numbers)[self.keep].all()):
            self.notes.append(f"Ignored {self.table.label(self.roles[role])}, which is empty.")
        return empty

    def _distinct(self, role: str) -> tuple[pd.Index, Ints]:
        column = self.columns.pop(role)
        try:
            codes, values = column.factorize()
        except (TypeError, NotImplementedError):
            codes, values = column.astype(object).map(as_written).factorize()
        if isinstance(values, pd.CategoricalIndex):
            values = values.astype(values.categories.dtype)
        return pd.Index(values), codes.astype(np.int32)


def as_written(cell: Any) -> object:
    """A list as a text file would hold it."""
    if not pd.api.types.is_list_like(cell):
        return cell
    is_nested = isinstance(cell, dict) or any(map(pd.api.types.is_list_like, cell))
    return json.dumps(cell if is_nested else as_ids(cell), default=np.ndarray.tolist)

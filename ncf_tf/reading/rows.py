"""The rows of a log on their way to becoming events, and the cells among them that hold lists."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data import as_ids
from ncf_tf.data.ids import as_text
from ncf_tf.data.numerals import BadValue, tidy
from ncf_tf.errors import DataError, NoEventsError
from ncf_tf.reading.columns import describe_columns
from ncf_tf.reading.formats import JSON_AS_TEXT
from ncf_tf.reading.names import is_named
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import Table


class Coded(NamedTuple):
    """A column as its distinct values, so that the work on text is done once for each."""

    values: pd.Index
    codes: Ints
    """[rows]: places in `values`."""

    def rows(self, chosen: Any) -> Bools:
        """Which rows have one of the values that a mask chooses."""
        return np.asarray(chosen)[self.codes]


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
        self.decisions: dict[str, Any] = {}

    def decide(self, question: str, *answers: Any) -> Any:
        """Return the first answer that is not None, and keep it for later files."""
        answer = next((answer for answer in answers if answer is not None), None)
        if answer is not None:
            self.decisions[question] = answer
        return answer

    def name(self, role: str) -> str:
        return self.table.names[self.roles[role]]

    def is_named(self, role: str, pattern: str) -> bool:
        return is_named(self.name(role), pattern)

    def label(self, role: str) -> str:
        return f"{self.table.label(self.roles[role])} of {self.table.name}"

    def drop(self, rows: Bools, reason: str) -> None:
        """A row counts under the first reason that it meets."""
        if count := int((rows & self.keep).sum()):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.keep &= ~rows

    def repeat(self, sources: Ints) -> None:
        """Make several rows of one. A title then names none of them."""
        self.columns = {role: cells.iloc[sources] for role, cells in self.columns.items() if role != "title"}
        self.keep = self.keep[sources]

    def in_use(self, codes: Ints, size: int) -> Bools:
        """Which of a column's distinct values occur in a kept row."""
        used = np.zeros(size, bool)
        used[codes[self.keep]] = True
        return used

    def text(self, role: str) -> Coded:
        """A column as text. Its last value is "", for the cells that are missing."""
        values, codes = self._take(role)
        return Coded(as_text(values).append(pd.Index([""], dtype="str")), codes)

    def parse(self, role: str, parser: Callable[[pd.Series], Floats]) -> Floats:
        """Run `parser` on the distinct values of the kept rows. Other rows get NaN."""
        values, codes = self._take(role)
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
        """Whether no kept row has a number. If so, a note says that the column is ignored."""
        if empty := bool(self.keep.any() and np.isnan(numbers)[self.keep].all()):
            self.notes.append(f"Ignored {self.table.label(self.roles[role])}, which is empty.")
        return empty

    def _take(self, role: str) -> Coded:
        column = self.columns.pop(role)
        try:
            codes, values = column.factorize()
        except (TypeError, NotImplementedError):  # Lists cannot be hashed.
            codes, values = column.astype(object).map(as_written).factorize()
        if isinstance(values, pd.CategoricalIndex):
            values = values.astype(values.categories.dtype)
        return Coded(pd.Index(values), codes.astype(np.int32))


def as_written(cell: Any) -> object:
    """A list as a text file would hold it."""
    if not pd.api.types.is_list_like(cell):
        return cell
    is_nested = isinstance(cell, dict) or any(map(pd.api.types.is_list_like, cell))
    return json.dumps(cell if is_nested else as_ids(cell), default=np.ndarray.tolist)


def are_lists(cells: pd.Index) -> Bools:
    """Which cells are lists in brackets. A title such as [REC] is none."""
    bracketed = np.asarray(cells.str.fullmatch(r"(?s)\[.*\]|\{.*\}|\((['\"].*|[^()]*),.*\)"))
    surely_a_list = r""".\s*(["'\[{]|[0-9., ]+.$)"""
    if bracketed.mean() > 0.5:  # Then a comma is enough.
        surely_a_list += "|.*,"
    return bracketed & cells[bracketed].str.match(surely_a_list).any()


def elements(label: str, cell: str) -> list[str]:
    """Those of a list in brackets. `label` names the column."""
    if re.match(r"""\[\s*[\[{]|\{\s*(["']).*?\1\s*:""", cell):
        raise DataError(f"{label} holds {cell[:60]!r}, not ids. Give each event its own row.")
    with suppress(ValueError, RecursionError):
        return as_ids(JSON_AS_TEXT.decode(cell))
    # As Python, NumPy, Spark and PostgreSQL write them.
    found = re.findall(r""""([^"]*)"|'([^']*)'|([0-9.]+(?=[0-9.\s]*$)|[^\s,][^,]*)""", cell[1:-1])
    return ["".join(groups) for groups in found]

"""The `Table` that every format opens as, and how its header is found among a file's first rows."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mode
from typing import NamedTuple

import pandas as pd

from ncf_tf.errors import DataError
from ncf_tf.reading.names import PATTERNS, plain, recognise
from ncf_tf.reading.options import Column

MAX_ROWS, MAX_COLUMNS = 100_000_000, 50_000
SAMPLE_ROWS = 200
LAYOUTS = "For a user and many items on each line, say --layout lists; for a column an item, --layout matrix."
_ROWS_SEARCHED, _COLUMNS_SEARCHED = 30, 300

Columns = dict[int, pd.Series]
"""By position."""


def check_width(name: str, columns: int) -> None:
    """Refuse text whose first rows alone would fill the memory."""
    if columns > MAX_COLUMNS:
        raise DataError(f"{name} has more than {MAX_COLUMNS:,} columns. Give each event its own row.")


def check_length(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(
            f"{name} has more than {MAX_ROWS:,} rows, the most that can be read. "
            "Keep the latest events, or a sample of the users."
        )


@dataclass(frozen=True)
class Table:
    """The top of a table, and a way to fetch whole columns. It knows nothing of what the values mean."""

    name: str
    header: list[str] | None
    sample: list[list[str]]
    """The first rows of data, as text."""
    blocks: Callable[[Sequence[int]], Iterable[Columns]]
    """Yield the columns at these positions, some rows at a time."""
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    """For a workbook with numbers written as text, the one that a spreadsheet would save it with."""
    numbered: bool = False
    """The ids are row and column numbers."""
    known_rows: int = 0
    """How many rows it has, if that is known without reading them."""

    @property
    def width(self) -> int:
        return len(self.header or self.sample[0])

    @property
    def names(self) -> list[str]:
        """The header, or "" for each column if there is none."""
        return self.header or [""] * self.width

    def label(self, position: int) -> str:
        """How messages refer to a column."""
        return repr(self.names[position]) if self.names[position] else f"column {position + 1}"

    def find(self, role: str, column: Column) -> int | None:
        """A column by exact name, else by number from 1, else by name in any letter case or spacing."""
        names, text = self.header or [], str(column).strip()
        found = [at for at, name in enumerate(names) if name == text and isinstance(column, str)]
        if not found and text.isdecimal():
            return int(text) - 1 if 1 <= int(text) <= self.width else None
        found = found or [at for at, name in enumerate(names) if plain(name) and plain(name) == plain(text)]
        if len(found) > 1:
            numbers = " or ".join(f"--{role}-col {at + 1}" for at in found)
            raise DataError(f"{self.name} has several columns called {text!r}. Say {numbers}.")
        return found[0] if found else None

    def read(
        self, positions: Sequence[int] = (), check: Callable[[str, int], None] = check_length
    ) -> Columns:
        """Fetch these columns, or else all. `check` is told the rows so far, and may stop the reading."""
        positions = positions or range(self.width)
        check(self.name, self.known_rows)
        parts, rows = [], 0
        for block in self.blocks(positions):
            parts.append(block)
            rows += len(block[positions[0]])
            check(self.name, rows)
        parts = parts or [text_columns([], positions)]
        if len(parts) == 1:  # So a frame is not copied.
            return {at: parts[0][at].reset_index(drop=True) for at in positions}
        return {at: pd.concat([part[at] for part in parts], ignore_index=True) for at in positions}


def text_columns(rows: Sequence[Sequence[str]], positions: Sequence[int]) -> Columns:
    """Move rows to Arrow's memory, where a cell takes a quarter of what a Python string does."""
    return {at: pd.Series([row[at] for row in rows], dtype="str") for at in positions}


class Top(NamedTuple):
    """What the first rows of a sheet or a text file show. The first three fields are a `Table`'s."""

    header: list[str] | None
    sample: list[list[str]]
    notes: list[str]
    start: int
    """The first row of data."""


def find_top(name: str, rows: Sequence[list[str]], wanted: Collection[str], matrix: bool) -> Top:
    """Skip any lines above the table, and tell a header from data. `wanted` holds expected names."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise DataError(f"{name} is empty.")
    first = _known_header(rows, wanted)
    if first is None:
        first = _first_full_row(rows, matrix)
    top, below = rows[first], [row for row in rows[first + 1 :] if any(row)]
    if matrix and below and len(below[0]) == len(top) + 1 and any(row[-1] for row in below):
        top = ["", *top]  # R gives the column of row names no header.
    below = [(row + [""] * len(top))[: len(top)] for row in below]
    above = sum(map(any, rows[:first]))
    lines = "lines" if above > 1 else "line"
    notes = [f"Skipped {above} {lines} above the table in {name}."] if above else []
    if matrix or header_score(top, wanted) > 0 or _stands_out(top, below):
        return Top(top, below, notes, first + 1)
    return Top(None, [top, *below], notes, first)


def header_score(row: list[str], wanted: Collection[str]) -> int:
    """How many expected names a row holds; 0 unless it names a user, an item or a wanted column."""
    asked = len({plain(name) for name in wanted} & {plain(cell) for cell in row if cell})
    found = {role: recognise(role, row[:_COLUMNS_SEARCHED]) for role in PATTERNS}
    ids_named = bool(found["user"]) + bool(found["item"])
    ids_needed = 2 if re.search(r"\d", "".join(row)) else 1
    if sum(map(bool, row)) < 2 or (not asked and ids_named < ids_needed):
        return 0
    return 2 * asked + len({places[0] for places in found.values() if places})


def _known_header(rows: Sequence[list[str]], wanted: Collection[str]) -> int | None:
    """The row with the most expected names. One alone, such as "Book", may as well be a value."""
    best, best_score = None, 1
    for place, row in enumerate(rows[:_ROWS_SEARCHED]):
        # Below a likely header, a row with a number is data.
        is_data = best is not None and any(cell.isdecimal() for cell in row)
        if not is_data and (score := header_score(row, wanted)) > best_score:
            best, best_score = place, score
    return best


def _first_full_row(rows: Sequence[list[str]], matrix: bool) -> int:
    filled = [place for place, row in enumerate(rows) if sum(map(bool, row)) > 1]
    if not filled:
        return next(place for place, row in enumerate(rows) if any(row))
    width = mode(len(rows[place]) for place in filled)
    # A header may lack the separator that ends every other row, or a name for a matrix's first column.
    if matrix or not rows[filled[-1]][-1]:
        width -= 1
    return next(place for place in filled if len(rows[place]) >= width)


def _stands_out(row: list[str], below: list[list[str]]) -> bool:
    """A row of unknown words is a header if it has no number, and words where later rows have digits."""
    stands_out = False
    for at, cell in enumerate(row):
        others = [other[at] for other in below if other[at]]
        has_digits = re.search(r"\d", cell)
        # A number is no name, nor is an id or a date of the very form that those below it have.
        if has_digits and (re.fullmatch(r"[\d\W]+", cell) or _form(cell) in map(_form, others)):
            return False
        unlike = [other for other in others if re.search(r"^[\d\W]+$" if has_digits else r"\d", other)]
        if cell and len(unlike) > 0.9 * len(others):
            stands_out = True
    return stands_out


def _form(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)

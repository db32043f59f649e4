"""What every reader returns: the top of a table, and a way to fetch whole columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ncf_tf.errors import DataError

MAX_ROWS, MAX_COLUMNS = 100_000_000, 50_000
SAMPLE_ROWS = 200
LAYOUTS = "For a user and many items on each line, say --layout lists; for a column an item, --layout matrix."

Columns = dict[int, pd.Series]


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str] | None
    sample: list[list[str]]
    """The first rows of data, as text."""
    read: Callable[[Sequence[int]], Columns]
    """Fetch the columns at these positions."""
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    """For a workbook with numbers written as text, the one that a spreadsheet would save it with."""
    numbered: bool = False
    """The ids are row and column numbers."""

    @property
    def width(self) -> int:
        return len(self.header or self.sample[0])

    def label(self, position: int) -> str:
        """How messages refer to a column."""
        name = self.header[position] if self.header else ""
        return repr(name) if name else f"column {position + 1}"


def check_size(name: str, rows: int, columns: int = 0) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{name} has more than {MAX_COLUMNS:,} columns. Give each event its own row.")
    if rows > MAX_ROWS:
        raise DataError(
            f"{name} has more than {MAX_ROWS:,} rows, the most that can be read. "
            "Keep the latest events, or a sample of the users."
        )


def gather(name: str, blocks: Iterable[Any], positions: Sequence[int]) -> Columns:
    """Join blocks of text in Arrow's memory, where a cell takes a quarter of what a Python string does."""
    parts, rows = {at: [pd.Series([], dtype="str")] for at in positions}, 0
    for block in blocks:
        for at in positions:
            parts[at].append(pd.Series(block[at], dtype="str"))
        check_size(name, rows := rows + len(block[positions[0]]))
    return {at: pd.concat(columns, ignore_index=True) for at, columns in parts.items()}

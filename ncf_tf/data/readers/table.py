"""What every reader returns: the top of a table, and a way to fetch whole columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from ncf_tf.common.errors import DataError

MAX_ROWS = 100_000_000
SAMPLE_ROWS = 200
CHUNK_ROWS = 100_000

Columns = dict[int, pd.Series]


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str] | None
    sample: list[list[str]]
    """The first rows of data, as text."""
    read: Callable[[Sequence[int]], Columns]
    """Fetch the columns at these positions."""
    separator: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.header or self.sample[0])

    def label(self, position: int) -> str:
        """How messages refer to a column."""
        name = self.header[position] if self.header else ""
        return repr(name) if name else f"column {position + 1}"


def check_size(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(
            f"{name} has more than {MAX_ROWS:,} rows, the most that can be read. "
            "Keep the latest events, or a sample of the users."
        )


def gather(name: str, chunks: Iterable[Mapping[int, Iterable[str]]], positions: Sequence[int]) -> Columns:
    """Join chunks of text in Arrow's memory, where a cell takes a quarter of what a Python string does."""
    parts: dict[int, list[pa.Array]] = {position: [] for position in positions}
    rows = 0
    for chunk in chunks:
        for position, arrays in parts.items():
            arrays.append(pa.array(chunk[position], pa.large_string()))
        rows += len(arrays[-1])
        check_size(name, rows)
    return {
        position: pd.Series(pa.chunked_array(arrays, pa.large_string()), dtype="str")
        for position, arrays in parts.items()
    }

"""CSV and its kin, with any usual separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data.readers.files import File, open_text
from ncf_tf.data.readers.header import find_top, header_score
from ncf_tf.data.readers.table import CHUNK_ROWS, SAMPLE_ROWS, Table, check_size, gather

# The comma comes late because it also occurs inside the fields of files with another separator.
_SEPARATORS = ("\t", ";", "::", ",", "|", " ")
_UNIT_SEPARATOR = "\x1f"


def open_delimited(file: File, encoding: str | None, wanted: Collection[str]) -> Table:
    with open_text(file, encoding) as stream:
        lines = list(islice(stream, SAMPLE_ROWS))
    separator = max(_SEPARATORS, key=lambda separator: _merit(lines, separator, wanted))
    rows, line_ends = _parse(lines, separator)
    top = find_top(file.name, rows, wanted)
    if isinstance(file, Path) and len(lines) == SAMPLE_ROWS:
        # Too low an estimate, so that only a file that is surely too long is refused unread.
        check_size(file.name, file.stat().st_size // (4 * max(map(len, lines))))
    skip = line_ends[top.start - 1] if top.start else 0
    width = len(top.header or top.sample[0])

    def read(positions: Sequence[int]) -> dict[int, pd.Series]:
        with open_text(file, encoding) as stream:
            for _ in range(skip):
                stream.readline()
            return gather(file.name, _chunks(file.name, stream, separator, width, skip), positions)

    return Table(file.name, top.header, top.sample, read, separator, top.notes)


def _parse(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the line on which each ends."""
    if separator == "::":
        return [line.rstrip("\n").split("::") for line in lines], list(range(1, len(lines) + 1))
    if separator == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        parsed = [(row, reader.line_num) for row in reader]
    except csv.Error:
        return [[line] for line in lines], list(range(1, len(lines) + 1))
    return [row for row, _ in parsed], [end for _, end in parsed]


def _merit(lines: list[str], separator: str, wanted: Collection[str]) -> tuple[int, float]:
    """A separator is right if it yields a known header or, failing that, many rows of one width."""
    rows = [row for row in _parse(lines, separator)[0] if len(row) > 1]
    if not rows:
        return 0, 0
    alike = max(Counter(map(len, rows)).values())
    if separator == " ":
        # Spaces also occur in titles, names and dates, so they need much stronger evidence.
        return 0, alike / 2.5
    known = max(header_score(row, wanted) for row in rows[:10])
    return known if known > 1 else 0, alike


def _chunks(name: str, stream: IO[str], separator: str, width: int, skip: int) -> Iterator[Any]:
    advice = "Put quotes around values that hold the separator, and double any quote inside them."
    source: Any = _SingleSeparator(stream) if separator == "::" else stream
    try:
        # One spare column shows up rows that an unquoted separator has shifted.
        for chunk in pd.read_csv(
            source,
            sep={"::": _UNIT_SEPARATOR, " ": r"\s+"}.get(separator, separator),
            quoting=csv.QUOTE_NONE if separator == "::" else csv.QUOTE_MINIMAL,
            header=None,
            names=range(width + 1),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=CHUNK_ROWS,
        ):
            shifted = chunk[width].to_numpy() != ""
            if shifted.any() or not isinstance(chunk.index, pd.RangeIndex):
                row = separator.join(chunk.iloc[shifted.argmax()])
                raise DataError(f"A row of {name} has more than {width} fields: {row[:80]!r}. {advice}")
            if separator in "\t|" and (cell := _swallower(chunk, separator, width)):
                raise DataError(
                    f"A stray quote in {name} joins several rows into one: {cell[:80]!r}. {advice}"
                )
            if (chunk[0].to_numpy() == "").any():
                chunk = chunk[(chunk.to_numpy() != "").any(axis=1)]
            yield chunk
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            problem = f"Line {int(line[1]) + skip} of {name} has more than {width} fields."
        else:
            problem = f"{name} has a quote that is never closed, or is cut short."
        raise DataError(f"{problem} {advice}") from None


def _swallower(chunk: pd.DataFrame, separator: str, width: int) -> str | None:
    """A cell that holds whole rows. Tools that write tabs or bars often leave quotes as they are."""
    columns = (cells for cells in chunk.to_numpy().T if "\n" in "".join(cells))
    cells = (cell for column in columns for cell in column if "\n" in cell)
    return next((cell for cell in cells if cell.count(separator) == cell.count("\n") * (width - 1)), None)


class _SingleSeparator(io.TextIOBase):
    """Presents `::` as one character, which the fast parser needs."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def read(self, size: int | None = -1, /) -> str:
        text = self._stream.read(size or -1) + self._stream.readline()
        return text.replace("::", _UNIT_SEPARATOR)

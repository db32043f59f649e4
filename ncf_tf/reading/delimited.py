"""CSV and its kin, with any usual separator. Arrow parses it, a block of lines at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ncf_tf.errors import DataError
from ncf_tf.reading.files import MAX_LINE, File, line_blocks, open_text
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import (
    LAYOUTS,
    SAMPLE_ROWS,
    Columns,
    Table,
    check_length,
    check_width,
    find_top,
    header_score,
    text_columns,
)

# The comma comes late because it also occurs inside the fields of files with another separator.
_SEPARATORS = ("\t", ";", "::", ",", "|", " ")
_UNIT_SEPARATOR, _END = "\x1f", "\x1e"
_STRAY = "If quotes are only text in this file, say --no-quotes."
# The module refuses a field of over 128 KB, and has only this setting for the whole process.
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))


def open_delimited(file: File, options: ReadOptions, wanted: Collection[str]) -> Table:
    """Find the separator and the header in the first lines. `wanted` holds expected names."""
    with open_text(file, options.encoding) as stream:
        lines = list(islice(io.StringIO(next(line_blocks(file, stream), "")), SAMPLE_ROWS))
    if options.layout == "lists":
        return _open_lists(file, options, lines)
    quotes = options.quotes is not False
    separator = max(_SEPARATORS, key=lambda separator: _merit(lines, separator, quotes, wanted))
    quotes = quotes and separator != "::"
    rows, line_ends = zip(*_rows("".join(lines), separator, quotes), strict=True)
    check_width(file.name, max(map(len, rows)))
    header, sample, notes, start = find_top(file.name, rows, wanted, matrix=options.layout == "matrix")
    if isinstance(file, Path) and len(lines) == SAMPLE_ROWS:
        # Too low an estimate, so that only a file that is surely too long is refused unread.
        check_length(file.name, file.stat().st_size // (4 * max(map(len, lines))))
    top_line = lines[line_ends[start - 1 if header else start] - 1]
    spaced = separator == " " or f"{separator} " in top_line
    parser = _Parser(file.name, separator, len(header or sample[0]), quotes, spaced)

    def blocks(positions: Sequence[int]) -> Iterator[Columns]:
        above, continued = line_ends[start - 1] if start else 0, 0
        with open_text(file, options.encoding) as stream:
            list(islice(stream, above))
            for text in line_blocks(file, stream):
                text, block = parser.parse_block(text, stream, above)
                for cell in _multiline_cells(block) if quotes and '"' in text else ():
                    if not options.quotes:
                        parser.refuse_swallowed_rows(cell)
                    continued += cell.count("\n")
                above += text.count("\n")
                yield {at: block[at] for at in positions}
        if continued:
            notes.append(f"{continued:,} lines continue a value in quotes.")

    return Table(file.name, header, sample, blocks, notes, separator)


def _open_lists(file: File, options: ReadOptions, lines: list[str]) -> Table:
    """A user and then any number of items on each line, as a row for each item."""
    quotes = options.quotes is not False
    usual = [mark for mark in _SEPARATORS if sum(mark in line for line in lines) > len(lines) / 2]
    after_user = between_items = usual[0] if usual else " "
    # A tab, say, may follow the user, and another mark divide the items.
    if len(usual) > 1 and all(line.count(after_user) < 2 for line in lines):
        between_items = usual[1]

    def blocks(positions: Sequence[int]) -> Iterator[Columns]:
        with open_text(file, options.encoding) as stream:
            for text in line_blocks(file, stream):
                parsed = _rows(text.replace(after_user, between_items), between_items, quotes)
                rows = (row for row, _ in parsed if any(row) and not header_score(row[:2], ()))
                pairs = [(row[0].rstrip(":"), item) for row in rows for item in row[1:] or [""]]
                yield text_columns(pairs, positions)

    return Table(file.name, ["user", "item"], [["", ""]], blocks)


def _merit(lines: list[str], separator: str, quotes: bool, wanted: Collection[str]) -> tuple[int, float]:
    """A separator is right if it yields a known header or, failing that, many rows of one width."""
    rows = [row for row, _ in _rows("".join(lines), separator, quotes) if len(row) > 1]
    alike = max(Counter(map(len, rows)).values(), default=0)
    if separator == " ":
        # Spaces also occur in titles, names and dates. Among numbers they always separate.
        numbers = sum(bool(re.fullmatch(r"[\d.\s]+", line) and re.search(r"\d +\d", line)) for line in lines)
        return 0, alike * 1.1 if numbers > 0.9 * len(lines) else alike / 2.5
    known = max((header_score(row, wanted) for row in rows[:10]), default=0)
    return known if known > 1 else 0, alike


def _rows(text: str, separator: str, quotes: bool) -> list[tuple[list[str], int]]:
    """Rows of any width, each with the line on which it ends."""
    text, separator = _normalised(text, separator)
    reader = csv.reader(io.StringIO(text), delimiter=separator, quotechar='"' if quotes else None)
    return [(row, reader.line_num) for row in reader] or [([], 1)]


def _normalised(text: str, separator: str) -> tuple[str, str]:
    """Return the text with a separator of one character, directly before any opening quote, and that one."""
    if separator == "::":
        return text.replace("::", _UNIT_SEPARATOR), _UNIT_SEPARATOR
    if separator == " ":
        text = re.sub("  +", " ", text.replace("\t", " "))
        return text.replace("\n ", "\n").replace(" \n", "\n").strip(" "), " "
    padded = f'{re.escape(separator)} +"(?!"[^{separator}\n])'
    return re.sub(padded, f'{separator}"', text) if ' "' in text else text, separator


def _multiline_cells(block: pd.DataFrame) -> Iterator[str]:
    for _, cells in block.items():
        yield from cells[cells.str.contains("\n")]


class _Parser(NamedTuple):
    """Parses one file's blocks. `above` is how many of its lines come before a block."""

    name: str
    separator: str
    width: int
    quotes: bool
    spaced: bool
    """Whether a space follows the separators."""

    def parse_block(self, text: str, stream: IO[str], above: int) -> tuple[str, pd.DataFrame]:
        """Return the text, with the rest of a quoted value that it ends in, and its filled rows."""
        block = self._parse(text, above)
        if block is None:
            text += _up_to_closing_quote(stream)
            block = self._parse(text, above)
        if block is None:
            line_ends = [0, *(end for _, end in _rows(text, self.separator, self.quotes))]
            raise DataError(
                f"Line {above + line_ends[-2] + 1:,} of {self.name} has a quote that is never closed, "
                f"or the file is cut short. {_STRAY}"
            )
        if (block[0].str.strip() == "").any():
            block = block[block.apply(lambda cells: cells.str.strip() != "").any(axis=1)]
        return text, block

    def _parse(self, text: str, above: int) -> pd.DataFrame | None:
        """None if the text ends inside quotes, which then swallow the line that is added to it."""
        data, delimiter = _normalised(f"{text}\n{_END}", self.separator)
        encoded = data.encode()
        names = list(map(str, range(self.width + 1)))  # One spare column lets a row end in a separator.
        with suppress(pa.ArrowInvalid):
            table = pa.csv.read_csv(
                pa.py_buffer(encoded),
                pa.csv.ReadOptions(use_threads=False, block_size=len(encoded) + 1, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=self.quotes and '"',
                    newlines_in_values=True,
                    pad_short_rows=True,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
            block = table.to_pandas(use_threads=False).set_axis(range(len(names)), axis=1)
            spare = block.pop(self.width)
            if not (spare.str.strip().str.len() > 0).any():
                return block[:-1].fillna("") if block.iat[-1, 0] == _END else None
        raise self._too_many_fields(text, above)

    def _too_many_fields(self, text: str, above: int) -> DataError:
        for row, end in _rows(text, self.separator, self.quotes):  # noqa: B007
            if len(row) > self.width + 1 or "".join(row[self.width :]).strip():
                break
        remedy = _STRAY if '"' in text else LAYOUTS
        return DataError(
            f"Line {above + end:,} of {self.name} has more than {self.width} fields: "
            f"{self.separator.join(row)[:80]!r}. Put quotes around values that hold the separator. {remedy}"
        )

    def refuse_swallowed_rows(self, cell: str) -> None:
        """Rows that a stray quote swallows bring their separators, though some may be short of fields."""
        # In prose a space follows a comma. In rows it does not, unless the file is spaced throughout.
        separators = re.findall(re.escape(self.separator) + ("" if self.spaced else r"(?![ \n])"), cell)
        breaks = re.findall(r"\n(?!\n)", cell)
        if len(separators) > 0.7 * len(breaks) * (self.width - 1):
            raise DataError(
                f"A stray quote in {self.name} joins several lines into one row: {cell[:80]!r}. "
                f"{_STRAY} If that is really one value, say --quotes."
            )


def _up_to_closing_quote(stream: IO[str]) -> str:
    rest = io.StringIO()
    while line := stream.readline(MAX_LINE - rest.tell()):
        rest.write(line)
        if line.count('"') % 2:
            break
    return rest.getvalue()

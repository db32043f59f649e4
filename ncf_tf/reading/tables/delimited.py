"""CSV and its kin, with any usual separator. Arrow parses it, a block of lines at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ncf_tf.errors import DataError
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables.files import MAX_LINE, File, line_blocks, open_text
from ncf_tf.reading.tables.header import find_top, header_score
from ncf_tf.reading.tables.table import LAYOUTS, SAMPLE_ROWS, Table, check_size, gather

# The comma comes late because it also occurs inside the fields of files with another separator.
_SEPARATORS = ("\t", ";", "::", ",", "|", " ")
_UNIT_SEPARATOR, _END = "\x1f", "\x1e"
_STRAY = "If quotes are only text in this file, say --no-quotes."
# The module refuses a field of over 128 KB, and has only this setting for the whole process.
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))


def open_delimited(file: File, options: ReadOptions, wanted: Collection[str]) -> Table:
    quotes = options.quotes is not False
    with open_text(file, options.encoding) as stream:
        lines = list(islice(io.StringIO(next(line_blocks(file, stream), "")), SAMPLE_ROWS))
    if options.layout == "lists":
        return _open_lists(file, options, lines)
    separator = max(_SEPARATORS, key=lambda separator: _merit(lines, separator, quotes, wanted))
    quotes &= separator != "::"
    rows, line_ends = zip(*_rows("".join(lines), separator, quotes), strict=True)
    check_size(file.name, 0, max(map(len, rows)))
    top, start = find_top(file.name, rows, wanted, matrix=options.layout == "matrix")
    if isinstance(file, Path) and len(lines) == SAMPLE_ROWS:
        # Too low an estimate, so that only a file that is surely too long is refused unread.
        check_size(file.name, file.stat().st_size // (4 * max(map(len, lines))))
    # In prose a space follows a comma. In rows it does not, unless the file is spaced throughout.
    spaced = separator == " " or lines[line_ends[start - bool(top.header)] - 1].count(f"{separator} ")
    between_fields = re.compile(re.escape(separator) + ("" if spaced else r"(?![ \n])"))

    dialect = _Dialect(file.name, separator, top.width, quotes)

    def blocks() -> Iterator[pd.DataFrame]:
        line, joined = line_ends[start - 1] if start else 0, 0
        with open_text(file, options.encoding) as stream:
            list(islice(stream, line))
            for text in line_blocks(file, stream):
                text, block = _parse_block(text, stream, dialect, line)
                columns = (block[at] for at in block) if quotes and '"' in text else ()
                for cell in chain.from_iterable(cells[cells.str.contains("\n")] for cells in columns):
                    # Swallowed rows bring their separators with them, though some may be short of fields.
                    breaks = len(re.findall(r"\n(?!\n)", cell))
                    if not options.quotes and len(between_fields.findall(cell)) > 0.7 * breaks * (
                        top.width - 1
                    ):
                        raise DataError(
                            f"A stray quote in {file.name} joins several lines into one row: {cell[:80]!r}. "
                            f"{_STRAY} If that is really one value, say --quotes."
                        )
                    joined += cell.count("\n")
                line += text.count("\n")
                yield block
        top.notes.extend([f"{joined:,} lines continue a value in quotes."] * bool(joined))

    return replace(top, read=lambda at: gather(file.name, blocks(), at), separator=separator)


def _open_lists(file: File, options: ReadOptions, lines: list[str]) -> Table:
    """A user and then any number of items on each line, as a row for each item."""
    separator, *others = [s for s in _SEPARATORS if sum(s in line for line in lines) > len(lines) / 2] or [
        " "
    ]
    # A tab, say, may follow the user, and another mark divide the items.
    inner = others[0] if others and all(line.count(separator) < 2 for line in lines) else separator

    def blocks() -> Iterator[dict[int, Sequence[str]]]:
        with open_text(file, options.encoding) as stream:
            for text in line_blocks(file, stream):
                parsed = _rows(text.replace(separator, inner), inner, options.quotes is not False)
                rows = (row for row, _ in parsed if any(row) and not header_score(row[:2], ()))
                pairs = [(row[0].rstrip(":"), item) for row in rows for item in row[1:] or [""]]
                yield {at: [pair[at] for pair in pairs] for at in (0, 1)}

    return Table(file.name, ["user", "item"], [["", ""]], lambda at: gather(file.name, blocks(), at))


def _normalised(text: str, separator: str) -> tuple[str, str]:
    """Return the text with a separator of one character, directly before any opening quote, and that one."""
    if separator == "::":
        return text.replace("::", _UNIT_SEPARATOR), _UNIT_SEPARATOR
    if separator == " ":
        text = re.sub("  +", " ", text.replace("\t", " "))
        return text.replace("\n ", "\n").replace(" \n", "\n").strip(" "), " "
    padded = f'{re.escape(separator)} +"(?!"[^{separator}\n])'
    return re.sub(padded, f'{separator}"', text) if ' "' in text else text, separator


def _rows(text: str, separator: str, quotes: bool) -> list[tuple[list[str], int]]:
    """Rows of any width, each with the line on which it ends."""
    text, separator = _normalised(text, separator)
    reader = csv.reader(io.StringIO(text), delimiter=separator, quotechar='"' if quotes else None)
    return [(row, reader.line_num) for row in reader] or [([], 1)]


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


class _Dialect(NamedTuple):
    name: str
    separator: str
    width: int
    quotes: bool


def _parse_block(text: str, stream: IO[str], dialect: _Dialect, above: int) -> tuple[str, pd.DataFrame]:
    """Return the text, with the rest of a quoted value that it ends in, and its rows that are not empty."""
    block = _parse(text, dialect, above)
    if block is None:
        rest = io.StringIO()
        for line in iter(lambda: stream.readline(MAX_LINE - rest.tell()), ""):
            rest.write(line)
            if line.count('"') % 2:
                break
        block = _parse(text := text + rest.getvalue(), dialect, above)
    if block is None:
        line_ends = [0, *(end for _, end in _rows(text, dialect.separator, dialect.quotes))]
        raise DataError(
            f"Line {above + line_ends[-2] + 1:,} of {dialect.name} has a quote that is never closed, "
            f"or the file is cut short. {_STRAY}"
        )
    if (block[0].str.strip() == "").any():
        block = block[block.apply(lambda cells: cells.str.strip() != "").any(axis=1)]
    return text, block


def _parse(text: str, dialect: _Dialect, above: int) -> pd.DataFrame | None:
    """None if the text ends inside quotes, which then swallow the line that is added to it."""
    name, separator, width, quotes = dialect
    data, delimiter = _normalised(f"{text}\n{_END}", separator)
    # One spare column lets a row end in a separator.
    names, encoded = list(map(str, range(width + 1))), data.encode()
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(encoded),
            pa.csv.ReadOptions(use_threads=False, block_size=len(encoded) + 1, column_names=names),
            pa.csv.ParseOptions(
                delimiter=delimiter, quote_char=quotes and '"', newlines_in_values=True, pad_short_rows=True
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        block = table.to_pandas(use_threads=False).set_axis(range(width + 1), axis=1)
        if not (block.pop(width).str.strip().str.len() > 0).any():
            return block[:-1].fillna("") if block.iat[-1, 0] == _END else None
    except pa.ArrowInvalid:
        pass
    rows, remedy = _rows(text, separator, quotes), _STRAY if '"' in text else LAYOUTS
    row, end = next((r for r in rows if len(r[0]) > width + 1 or "".join(r[0][width:]).strip()), rows[-1])
    raise DataError(
        f"Line {above + end:,} of {name} has more than {width} fields: {separator.join(row)[:80]!r}. "
        f"Put quotes around values that hold the separator. {remedy}"
    )

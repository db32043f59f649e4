"""Excel and OpenDocument workbooks."""

import io
import math
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from ncf_tf.errors import DataError
from ncf_tf.reading.tables.files import File, explained, open_bytes
from ncf_tf.reading.tables.header import find_top, header_score
from ncf_tf.reading.tables.table import SAMPLE_ROWS, Columns, Table, gather

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_UNPACKED, _MAX_EMPTY_CELLS = 2**31, 4_000_000


def open_workbook(file: File, wanted: Collection[str], matrix: bool) -> Table:
    """Open the sheet with the most likely header, joined by any others that have the very same."""
    with explained(file, "workbook, or has far-off cells", CalamineError), open_bytes(file) as stream:
        cells = _cells(file.name, stream.read())
    sheets = {name: [list(map(_text, row)) for row in rows] for name, rows in cells.items()}
    # Text such as 1.250 is in doubt, as in a file with semicolons. A cell that holds a number is not.
    texts = (cell for rows in cells.values() for row in rows for cell in row if isinstance(cell, str))
    separator = ";" if any(re.fullmatch(r"\s*-?[0-9]{1,3}\.[0-9]{3}\s*", text) for text in texts) else None
    tops = {
        name: find_top(file.name, rows[:SAMPLE_ROWS], wanted, matrix)
        for name, rows in sheets.items()
        if any(cell.strip() for row in rows[:SAMPLE_ROWS] for cell in row)
    }
    if not tops:
        raise DataError(f"{file.name} is empty.")
    best = max(tops, key=lambda name: (header_score(tops[name][0].header or [], wanted), len(sheets[name])))
    top = tops[best][0]
    chosen = [name for name in tops if name == best or (top.header and tops[name][0].header == top.header)]
    rows = [row for name in chosen for row in sheets[name][tops[name][1] :] if any(row)]
    top.notes.extend(
        [f"Of the sheets of {file.name}, read {', '.join(map(repr, chosen))}."] * (len(tops) > 1)
    )

    def read(positions: Sequence[int]) -> Columns:
        return gather(file.name, [{at: [row[at] for row in rows] for at in positions}], positions)

    return replace(top, read=read, separator=separator)


def _cells(name: str, content: bytes) -> dict[str, list[list[Any]]]:
    """By sheet. Every cell up to the last takes memory, so one that is far off is refused."""
    stream = io.BytesIO(content)
    members = zipfile.ZipFile(stream).infolist() if zipfile.is_zipfile(stream) else []
    if sum(member.file_size for member in members) > _MAX_UNPACKED:
        raise DataError(f"{name} unpacks to more than {_MAX_UNPACKED >> 30} GiB. Save the table as CSV.")
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))  # It refuses a sheet of 100 million cells.
    sheets = {each: book.get_sheet_by_name(each, load_merged_cells=False) for each in book.sheet_names}
    if any(math.prod(sheet.end or [0]) > _MAX_EMPTY_CELLS + 30 * len(content) for sheet in sheets.values()):
        raise DataError(f"A sheet of {name} is nearly empty. Delete its far-off cells, or save it as CSV.")
    return {each: sheet.to_python(False) for each, sheet in sheets.items()}


def _text(cell: object) -> str:
    """A workbook stores every number as a float, with 15 digits."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15E}"
    return str(cell)

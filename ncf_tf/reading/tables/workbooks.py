"""Excel and OpenDocument workbooks."""

import io
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from python_calamine import CalamineError, CalamineWorkbook

from ncf_tf.common.errors import DataError
from ncf_tf.reading.tables.extents import check_workbook
from ncf_tf.reading.tables.files import File, explained, open_bytes
from ncf_tf.reading.tables.header import find_top, header_score
from ncf_tf.reading.tables.table import SAMPLE_ROWS, Columns, Table, gather

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_workbook(file: File, wanted: Collection[str], matrix: bool) -> Table:
    """Open the sheet with the most likely header, joined by any others that have the very same."""
    with explained(file, "workbook", CalamineError), open_bytes(file) as stream:
        check_workbook(file.name, content := stream.read())
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        cells = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in book.sheet_names
        }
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


def _text(cell: object) -> str:
    """A workbook stores every number as a float, with 15 digits."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15E}"
    return str(cell)

"""Excel and OpenDocument workbooks."""

import io
from collections.abc import Collection, Sequence

from python_calamine import CalamineError, CalamineWorkbook

from ncf_tf.common.errors import DataError
from ncf_tf.data.readers.files import File, open_bytes
from ncf_tf.data.readers.header import find_top, header_score
from ncf_tf.data.readers.table import SAMPLE_ROWS, Columns, Table, gather

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_workbook(file: File, wanted: Collection[str]) -> Table:
    """Open the sheet with the most likely header, joined by any others that have the very same."""
    try:
        with open_bytes(file) as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        sheets = {name: _rows(book, name) for name in book.sheet_names}
    except CalamineError as error:
        raise DataError(f"{file.name} is not a whole workbook ({error}). Save it again.") from None
    tops = {
        name: find_top(file.name, rows[:SAMPLE_ROWS], wanted)
        for name, rows in sheets.items()
        if any(cell.strip() for row in rows[:SAMPLE_ROWS] for cell in row)
    }
    if not tops:
        raise DataError(f"{file.name} is empty.")
    best = max(tops, key=lambda name: (header_score(tops[name].header or [], wanted), len(sheets[name])))
    top = tops[best]
    chosen = [name for name in tops if name == best or (top.header and tops[name].header == top.header)]
    rows = [row for name in chosen for row in sheets[name][tops[name].start :] if any(row)]
    notes = (f"Of the sheets of {file.name}, read {', '.join(map(repr, chosen))}.",) if len(tops) > 1 else ()

    def read(positions: Sequence[int]) -> Columns:
        return gather(file.name, [{at: [row[at] for row in rows] for at in positions}], positions)

    return Table(file.name, top.header, top.sample, read, notes=top.notes + notes)


def _rows(book: CalamineWorkbook, name: str) -> list[list[str]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]


def _text(cell: object) -> str:
    """A workbook stores every number as a float."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)

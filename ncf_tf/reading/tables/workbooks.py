"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Collection, Sequence

from python_calamine import CalamineError, CalamineWorkbook

from ncf_tf.common.errors import DataError
from ncf_tf.reading.tables.files import File, open_bytes
from ncf_tf.reading.tables.header import find_top, header_score
from ncf_tf.reading.tables.table import SAMPLE_ROWS, Columns, Table, gather

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_XML, _MAX_EMPTY_CELLS = 2**31, 4_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)([0-9]+)"[^>/]*>')


def open_workbook(file: File, wanted: Collection[str], has_header: bool) -> Table:
    """Open the sheet with the most likely header, joined by any others that have the very same."""
    try:
        with open_bytes(file) as stream:
            content = io.BytesIO(stream.read())
            if zipfile.is_zipfile(content):
                _check_extent(file.name, zipfile.ZipFile(content))
            content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        cells = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise DataError(f"{file.name} is not a whole workbook ({error}). Save it again.") from None
    sheets = {name: [list(map(_text, row)) for row in rows] for name, rows in cells.items()}
    # Text such as 1.250 is in doubt, as in a file with semicolons. A cell that holds a number is not.
    texts = (cell for rows in cells.values() for row in rows for cell in row if isinstance(cell, str))
    separator = ";" if any(re.fullmatch(r"\s*-?[0-9]{1,3}\.[0-9]{3}\s*", text) for text in texts) else None
    tops = {
        name: find_top(file.name, rows[:SAMPLE_ROWS], wanted, has_header)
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

    return Table(file.name, top.header, top.sample, read, [*top.notes, *notes], separator)


def _check_extent(name: str, archive: zipfile.ZipFile) -> None:
    """The library sets aside memory for every cell up to the last one, whether or not it is filled."""
    if sum(member.file_size for member in archive.infolist()) > _MAX_XML:
        raise DataError(f"{name} unpacks to more than {_MAX_XML >> 30} GiB. Save the table as CSV.")
    for member in (member for member in archive.namelist() if "worksheets/" in member):
        filled, column, row = 0, b"A", 0
        with archive.open(member) as stream:
            for block in iter(lambda: stream.read(1 << 22), b""):
                found = _FILLED_CELL.findall(block)
                column = max({column, *(cell[0] for cell in found)}, key=lambda text: (len(text), text))
                filled, row = filled + len(found), max([row, *(int(cell[1]) for cell in found[-1:])])
        width = sum((letter - 64) * 26**place for place, letter in enumerate(column[::-1]))
        if width * row > _MAX_EMPTY_CELLS + 30 * filled:
            raise DataError(
                f"A sheet of {name} reaches column {column.decode()} and row {row:,}, but is nearly empty. "
                "Delete the far-off cells, or save the table as CSV."
            )


def _text(cell: object) -> str:
    """A workbook stores every number as a float, with 15 digits."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15E}"
    return str(cell)

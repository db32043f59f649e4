"""Refuse a workbook with a far-off cell: the library sets aside memory for every cell up to the last one."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import chain

from ncf_tf.common.errors import DataError

_MAX_UNPACKED, _MAX_EMPTY_CELLS, _BLOCK = 2**31, 4_000_000, 2**22
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)([0-9]+)"[^>/]*>')
_ODS_TAG = re.compile(rb'<table:table(-row|-cell|)\b(?!-)(?=[^>]*-repeated="([0-9]+)"|)([^>]*value-type)?')
# In the binary formats, one record of each sheet states its last row and column.
_XLS_EXTENT = re.compile(rb"(?s)\0\x02\x0e\0..\0\0(..[\0\x01]\0).\0(.[\0\x01])\0\0")
_XLSB_EXTENT = re.compile(rb"(?s)\x94\x01\x10....(....)....(....)")
_LEAST_CELL_BYTES = 6

Extent = tuple[int, int, int]
"""A sheet's rows, its columns, and how many cells are filled."""


def check_workbook(name: str, content: bytes) -> None:
    for rows, columns, filled in _extents(name, content):
        if rows * columns > _MAX_EMPTY_CELLS + 30 * filled:
            raise DataError(
                f"A sheet of {name} reaches column {_letters(columns)} and row {rows:,}, but is nearly "
                "empty. Delete the far-off cells, or save the table as CSV."
            )


def _extents(name: str, content: bytes) -> Iterator[Extent]:
    number = partial(int.from_bytes, byteorder="little")
    if not zipfile.is_zipfile(io.BytesIO(content)):
        for rows, columns in _XLS_EXTENT.findall(content):
            yield number(rows), number(columns), len(content) // _LEAST_CELL_BYTES
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
        raise DataError(f"{name} unpacks to more than {_MAX_UNPACKED >> 30} GiB. Save the table as CSV.")
    for member in archive.infolist():
        blocks = iter(partial(archive.open(member).read, _BLOCK), b"")
        if member.filename == "content.xml":
            yield _ods_extent(blocks)
        elif re.search(r"worksheets/sheet\d*\.bin$", member.filename):
            for row, column in _XLSB_EXTENT.findall(next(blocks, b"")[:1000])[:1]:
                yield number(row) + 1, number(column) + 1, member.file_size // _LEAST_CELL_BYTES
        elif "worksheets/" in member.filename:
            yield _xlsx_extent(blocks)


def _xlsx_extent(blocks: Iterator[bytes]) -> Extent:
    row, column, filled = 0, b"A", 0
    for found in map(_XLSX_CELL.findall, blocks):
        column = max({column, *(cell[0] for cell in found)}, key=lambda text: (len(text), text))
        filled, row = filled + len(found), max([row, *(int(cell[1]) for cell in found[-1:])])
    return row, sum((letter - 64) * 26**place for place, letter in enumerate(column[::-1])), filled


def _ods_extent(blocks: Iterator[bytes]) -> Extent:
    """Cells have no addresses here. A run of equal rows or cells is written once, with a count."""
    row = column = rows = columns = filled = 0
    for tag, count, value in chain.from_iterable(map(_ODS_TAG.findall, blocks)):
        if tag == b"-cell":
            column += int(count or 1)
        else:
            row, column = row + int(count or 1) if tag else 0, 0
        if value:
            rows, columns, filled = max(rows, row), max(columns, column), filled + 1
    return rows, columns, filled


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""

"""Open a source of any format as a `Table`.

A new format is a function here that returns a `Table`, and a branch in `open_table`. Its suffix also goes in
`files.TYPED_SUFFIXES`, so that it is found in a folder. Delimited text has a module of its own.
"""

import io
import json
import math
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset
from python_calamine import CalamineError, CalamineWorkbook
from scipy import sparse

from ncf_tf.errors import DataError
from ncf_tf.reading.delimited import open_delimited
from ncf_tf.reading.files import (
    JSON_SUFFIXES,
    MAX_LINE,
    WORKBOOK_SUFFIXES,
    File,
    explained,
    format_suffix,
    open_bytes,
    open_text,
    read_block,
)
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import (
    SAMPLE_ROWS,
    Columns,
    Table,
    check_width,
    find_top,
    header_score,
    text_columns,
)

JSON_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
"""Numbers stay text, so that long ids keep every digit."""
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_RECORDS_AT_ONCE = 100_000
"""The keys of the first so many are the columns."""
_PARQUET = ("Parquet file", pa.ArrowException, OSError)
_MAX_UNPACKED, _MAX_EMPTY_CELLS = 2**31, 4_000_000


def open_table(file: File, options: ReadOptions, wanted: Collection[str] = ()) -> Table:
    """Tell the format by the first bytes and the suffix. `wanted` holds names that help find the header."""
    if file.is_dir():
        return _open_parquet(file)
    with open_bytes(file) as stream:
        start = stream.read(8)
    suffix = format_suffix(file)
    if not start:
        raise DataError(f"{file.name} is empty.")
    if start.startswith(b"PAR1\x15") or suffix == ".parquet":
        return _open_parquet(file)
    if suffix == ".npz":
        with (
            explained(file, "matrix from SciPy's save_npz", ValueError, KeyError),
            open_bytes(file) as stream,
        ):
            matrix = sparse.load_npz(stream)
        return open_sparse(matrix, file.name)
    # Many systems export plain text under the name .xls.
    if suffix in WORKBOOK_SUFFIXES and start.startswith((b"PK", b"\xd0\xcf")):
        return _open_workbook(file, wanted, matrix=options.layout == "matrix")
    if start.startswith(b'{"') or suffix in JSON_SUFFIXES:
        return _open_json(file, options.encoding)
    return open_delimited(file, options, wanted)


def open_frame(frame: pd.DataFrame, name: str = "DataFrame") -> Table:
    """The columns keep their types. A frame whose columns are only numbered has no header."""
    if frame.empty:
        raise DataError(f"{name} has no rows.")
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    # Named index levels, as a groupby leaves them, follow the columns so that their numbers stay.
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [column for _, column in frame.items()]
    columns += [frame.index.get_level_values(level).to_series() for level in levels]  # type: ignore[arg-type]
    header = None if unnamed and not levels else [str(label).strip() for label in [*frame.columns, *levels]]
    sample = [_texts(row) for row in zip(*(column.iloc[:SAMPLE_ROWS] for column in columns), strict=True)]
    return Table(name, header, sample, lambda _: [dict(enumerate(columns))], known_rows=len(frame))


def open_sparse(matrix: Any, name: str = "sparse matrix") -> Table:
    """Open a SciPy matrix of users by items. The ids are the indices."""
    if matrix.ndim != 2:
        raise DataError(f"{name} must have a row for each user and a column for each item.")
    users, items, ratings = sparse.find(matrix)
    frame = pd.DataFrame({"user": users, "item": items, "rating": ratings})
    return replace(open_frame(frame, name), numbered=True)


def _open_parquet(file: File) -> Table:
    """Open one file, or a folder of parts."""
    with explained(file, *_PARQUET):
        if isinstance(file, Path) and (file.is_dir() or file.suffix.lower() == ".parquet"):
            source = dataset.dataset(file, format="parquet", partitioning="hive")
            names = source.schema.names
        else:
            with open_bytes(file) as stream:
                source = dataset.ParquetFileFormat().make_fragment(pa.py_buffer(stream.read()))
            names = source.physical_schema.names
        rows = source.count_rows()
        sample = [_texts(row.values()) for row in source.head(SAMPLE_ROWS).to_pylist()]

    def column(at: int) -> pd.Series:
        with explained(file, *_PARQUET):
            cells = source.to_table(columns=[names[at]]).column(0)
            # NumPy would turn integers with gaps into floats, and round long ids.
            return cells.to_pandas(types_mapper=pd.ArrowDtype if pa.types.is_integer(cells.type) else None)

    header = [name.strip() for name in names]
    return Table(file.name, header, sample, lambda some: [{at: column(at) for at in some}], known_rows=rows)


def _texts(cells: Iterable[Any]) -> list[str]:
    return ["" if pd.isna(cell) is True else str(cell) for cell in cells]


def _open_json(file: File, encoding: str | None) -> Table:
    """Open JSON Lines, or one array of objects."""
    first = list(islice(_json_records(file, encoding), _RECORDS_AT_ONCE))
    header = list(dict.fromkeys(key for record in first for key in record))
    check_width(file.name, len(header))
    if not header:
        raise DataError(f"{file.name} is empty, or holds no JSON objects.")
    sample = [[record.get(key, "") for key in header] for record in first[:SAMPLE_ROWS]]

    def blocks(positions: Sequence[int]) -> Iterator[Columns]:
        records = _json_records(file, encoding)
        while some := list(islice(records, _RECORDS_AT_ONCE)):
            yield {
                at: pd.Series([each.get(header[at], "") for each in some], dtype="str") for at in positions
            }

    return Table(file.name, header, sample, blocks)


def _json_records(file: File, encoding: str | None) -> Iterator[dict[str, str]]:
    """Objects are decoded one at a time, so an array takes no more memory than lines do."""
    text, at = "", 0
    first_line, open_arrays, at_end = 1, 0, False
    with open_text(file, encoding) as stream:
        while not at_end:
            block = read_block(stream)
            first_line += text.count("\n", 0, at)
            text, at, at_end = text[at:] + block, 0, not block
            try:
                while gap := _BETWEEN_RECORDS.match(text, at):
                    at = gap.end()
                    open_arrays += gap[0].count("[") - gap[0].count("]")
                    if at == len(text):
                        break
                    record, end = JSON_AS_TEXT.raw_decode(text, at)
                    if not isinstance(record, dict):
                        raise DataError(f"{file.name} holds something other than JSON objects.")
                    if text.find("\\u", at, end) > 0:  # Half a surrogate pair decodes, but is no text.
                        json.dumps(record, ensure_ascii=False).encode()
                    yield _flatten(record)
                    at = end
            except (json.JSONDecodeError, RecursionError, UnicodeEncodeError) as error:
                if isinstance(error, json.JSONDecodeError) and not at_end and len(text) - at <= MAX_LINE:
                    continue  # The object may end in the next block.
                cause = getattr(error, "msg", None) or getattr(error, "reason", "nested too deeply")
                line = first_line + text.count("\n", 0, at)
                raise DataError(
                    f"Line {line:,} of {file.name} is not valid JSON ({cause}). "
                    f"Write one whole object a line, of at most {MAX_LINE:,} characters."
                ) from None
    if open_arrays:
        raise DataError(f"{file.name} is cut short: its array is never closed. Copy or export it again.")


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested keys become such as `user.id`, and every value text."""
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        elif isinstance(value, list):
            flat[prefix + key] = json.dumps(value)
        else:
            flat[prefix + key] = "" if value is None else str(value)
    return flat


def _open_workbook(file: File, wanted: Collection[str], matrix: bool) -> Table:
    """Open the sheet with the most likely header, joined by any others that have the very same."""
    with explained(file, "workbook, or has far-off cells", CalamineError), open_bytes(file) as stream:
        cells = _workbook_cells(file.name, stream.read())
    sheets = {name: [list(map(_cell_text, row)) for row in rows] for name, rows in cells.items()}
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
    best = max(tops, key=lambda name: (header_score(tops[name].header or [], wanted), len(sheets[name])))
    header, sample, notes, _ = tops[best]
    chosen = [name for name, top in tops.items() if name == best or (header and top.header == header)]
    rows = [row for name in chosen for row in sheets[name][tops[name].start :] if any(row)]
    if len(tops) > 1:
        notes.append(f"Of the sheets of {file.name}, read {', '.join(map(repr, chosen))}.")
    return Table(file.name, header, sample, lambda at: [text_columns(rows, at)], notes, separator)


def _workbook_cells(name: str, content: bytes) -> dict[str, list[list[Any]]]:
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


def _cell_text(cell: object) -> str:
    """A workbook stores every number as a float, with 15 digits."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15E}"
    return str(cell)

"""Tables whose columns have types: a DataFrame, a sparse matrix, and Parquet."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset
from scipy import sparse

from ncf_tf.errors import DataError
from ncf_tf.reading.tables.files import File, explained, open_bytes
from ncf_tf.reading.tables.table import SAMPLE_ROWS, Columns, Table, check_size

_PARQUET = ("Parquet file", pa.ArrowException, OSError)


def open_frame(frame: pd.DataFrame, name: str = "DataFrame") -> Table:
    check_size(name, len(frame))
    if frame.empty:
        raise DataError(f"{name} has no rows.")
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    # Named index levels, as a groupby leaves them, follow the columns so that their numbers stay.
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [frame.iloc[:, place] for place in range(frame.shape[1])]
    columns += [frame.index.get_level_values(level).to_series() for level in levels]  # type: ignore[arg-type]
    header = None if unnamed and not levels else [str(label).strip() for label in [*frame.columns, *levels]]
    sample = [_texts(row) for row in zip(*(column.iloc[:SAMPLE_ROWS] for column in columns), strict=True)]
    return Table(
        name, header, sample, lambda chosen: {at: columns[at].reset_index(drop=True) for at in chosen}
    )


def open_sparse(source: Any) -> Table:
    """Open a SciPy matrix of users by items, or the file that `save_npz` wrote. The ids are the indices."""
    name = getattr(source, "name", "sparse matrix")
    if isinstance(source, File):
        with (
            explained(source, "matrix from SciPy's save_npz", ValueError, KeyError),
            open_bytes(source) as stream,
        ):
            source = sparse.load_npz(stream)
    if source.ndim != 2:
        raise DataError(f"{name} must have a row for each user and a column for each item.")
    frame = pd.DataFrame(dict(zip(("user", "item", "rating"), sparse.find(source), strict=True)))
    return replace(open_frame(frame, name), numbered=True)


def open_parquet(file: File) -> Table:
    """Open one file, or a folder of parts."""
    with explained(file, *_PARQUET):
        if isinstance(file, Path) and (file.is_dir() or file.suffix.lower() == ".parquet"):
            source = dataset.dataset(file, format="parquet", partitioning="hive")
            names = source.schema.names
        else:
            with open_bytes(file) as stream:
                source = dataset.ParquetFileFormat().make_fragment(pa.py_buffer(stream.read()))
            names = source.physical_schema.names
        check_size(file.name, source.count_rows())
        sample = [_texts(row.values()) for row in source.head(SAMPLE_ROWS).to_pylist()]

    def read(positions: Sequence[int]) -> Columns:
        with explained(file, *_PARQUET):
            return {at: _series(source.to_table(columns=[names[at]]).column(0)) for at in positions}

    return Table(file.name, [name.strip() for name in names], sample, read)


def _texts(cells: Iterable[Any]) -> list[str]:
    return ["" if pd.isna(cell) is True else str(cell) for cell in cells]


def _series(column: pa.ChunkedArray) -> pd.Series:
    # NumPy would turn integers with gaps into floats, and round long ids.
    return column.to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None
    )

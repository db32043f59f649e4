"""Tables whose columns have types: a DataFrame, a sparse matrix, and Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset
from scipy import sparse

from ncf_tf.common.errors import DataError
from ncf_tf.reading.tables.files import File, open_bytes
from ncf_tf.reading.tables.table import SAMPLE_ROWS, Columns, Table, check_size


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
    try:
        if isinstance(source, File):
            with open_bytes(source) as stream:
                source = sparse.load_npz(stream)
        users, items, ratings = sparse.find(source)
    except (ValueError, KeyError):
        raise DataError(
            f"{name} is no sparse matrix of users by items. Save it with SciPy's save_npz."
        ) from None
    return replace(
        open_frame(pd.DataFrame({"user": users, "item": items, "rating": ratings}), name), numbered=True
    )


def open_parquet(file: File) -> Table:
    """Open one file, or a folder of parts."""
    with _explained(file):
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
        with _explained(file):
            return {at: _series(source.to_table(columns=[names[at]]).column(0)) for at in positions}

    return Table(file.name, [name.strip() for name in names], sample, read)


def _texts(cells: Iterable[Any]) -> list[str]:
    return ["" if pd.isna(cell) is True else str(cell) for cell in cells]


def _series(column: pa.ChunkedArray) -> pd.Series:
    # NumPy would turn integers with gaps into floats, and round long ids.
    return column.to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None
    )


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError):
        raise DataError(f"{file.name} is not a whole Parquet file. Copy or export it again.") from None

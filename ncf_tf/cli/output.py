"""Streams tables to a CSV, Parquet or JSON Lines file."""

import csv
import io
import json
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ncf_tf.cli.printing import plain
from ncf_tf.errors import SettingsError
from ncf_tf.files import replacing

FORMULA = r"[=+\-@\t\r]"
NEGATIVE_NUMBER = r"-[0-9]+(?:\.[0-9]+)?"


def check_output(path: Path | None) -> None:
    if path and path.suffix.lower() not in WRITERS:
        raise SettingsError(f"Cannot tell the format of {path.name}. End its name with {', '.join(WRITERS)}.")


def write_tables(tables: Iterable[pd.DataFrame], path: Path | None) -> None:
    """Write tables one after another, holding one at a time. The file appears only when it is whole.

    With no path, they go to standard output as CSV.
    """
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may not hold every id.
        return stream_csv(tables, sys.stdout)
    check_output(path)
    with replacing(path) as partial:
        return WRITERS[path.suffix.lower()](tables, partial)


def stream_csv(tables: Iterable[pd.DataFrame], file: TextIO) -> None:
    for number, table in enumerate(tables):
        if "because" in table:
            table = table.assign(because=[json.dumps(own, ensure_ascii=False) for own in table["because"]])
        if "vector" in table:
            table = table.assign(vector=[f"[{','.join(map(str, vector))}]" for vector in table["vector"]])
        text = {name: _as_text(table[name]) for name in table.columns if table[name].dtype == "str"}
        if file.isatty():
            text = {name: cells.map(plain) for name, cells in text.items()}
        # Some Pythons leave a lone carriage return unquoted, and what follows it would begin a row.
        has_return = any(cells.str.contains("\r", regex=False).any() for cells in text.values())
        table.assign(**text).to_csv(
            file,
            header=number == 0,
            index=False,
            lineterminator="\n",
            quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL,
        )
        # A closed pipe is then met here, and not as the interpreter exits.
        file.flush()


def _as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    return cells.mask(cells.str.match(FORMULA) & ~cells.str.fullmatch(NEGATIVE_NUMBER), "'" + cells)


def _csv(tables: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        stream_csv(tables, file)


def _json_lines(tables: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for table in tables:
            if len(table):
                table.to_json(file, orient="records", lines=True, force_ascii=False)


def _parquet(tables: Iterable[pd.DataFrame], path: Path) -> None:
    blocks = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    first = next(blocks)
    with pq.ParquetWriter(path, first.schema) as writer:
        for block in chain([first], blocks):
            writer.write_table(block)


WRITERS = {".csv": _csv, ".parquet": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines}

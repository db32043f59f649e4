"""Files that list ids: allow and deny lists, and the NCF authors' negatives."""

import re
from pathlib import Path

import pandas as pd

from ncf_tf.data.ids import as_ids
from ncf_tf.errors import DataError
from ncf_tf.reading.items import id_column, read_items
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import TYPED_SUFFIXES, locate
from ncf_tf.reading.tables.files import File, format_suffix, line_blocks, open_text


def read_ids(path: str | Path, encoding: str | None = None, known: pd.Index | None = None) -> list[str]:
    """Read one id a line, or a table's column of items: the one so named, or else the one with `known` ids.

    >>> model.recommend("C17", deny=read_ids("sold_out.csv"))
    """
    file, lines = locate(Path(path).expanduser()), []
    if format_suffix(file) not in TYPED_SUFFIXES:
        with open_text(file, encoding) as stream:
            lines = [line.strip() for text in line_blocks(file, stream) for line in text.split("\n")]
        # A spreadsheet pads its rows with separators, for columns that were once in use, and adds quotes.
        lines = [line.rstrip(",;") for line in lines] if all(line[-1:] in ",;" for line in lines) else lines
        lines = [re.sub(r'^"((?:[^"]|"")*)"$', lambda m: m[1].replace('""', '"'), line) for line in lines]
        lines = [line for line in as_ids(lines) if line]
        # The value in COLUMN=VALUE may have any mark in it.
        divided = [line for line in lines if re.match(r"[^<>=]*[,;|\t]", line)]
        if not divided or (
            len(divided) < len(lines) / 2 if known is None else known.isin(as_ids(lines, known)).any()
        ):
            return lines
    table, cells = read_items(file, ReadOptions(encoding=encoding), ())
    if (at := id_column(table, cells, pd.Index([], dtype="str") if known is None else known, ())) is None:
        raise DataError(f"Cannot tell which column of {file.name} holds the items. Call it item_id.")
    return [item for item in as_ids(cells[at]) if item]


def read_negatives(file: File) -> dict[str, tuple[str, ...]]:
    """Read lines of `(user,item)` followed by that user's negatives."""
    negatives = {}
    with open_text(file, None) as stream:
        for number, line in enumerate(stream, 1):
            if found := re.match(r"\s*\(\s*([^,]+?)\s*,[^)]+\)(.*)", line):
                negatives[found[1]] = tuple(found[2].split())
            elif line.strip():
                raise DataError(f"Line {number} of {file.name} does not begin with (user,item).")
    return negatives

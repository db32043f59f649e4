"""Files that list ids: allow and deny lists, and the NCF authors' negatives."""

import re
from pathlib import Path

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data.ids import as_ids
from ncf_tf.reading.names import is_named, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import TYPED_SUFFIXES, locate, open_table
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
        divided = [line for line in lines if re.match(r"[^=]*[,;|\t]", line)]
        if not divided or (len(divided) < len(lines) / 2 if known is None else _any_known(lines, known)):
            return lines
    table = open_table(file, ReadOptions(encoding=encoding), ["id"])
    names = table.header or []
    columns = {at: as_ids(cells) for at, cells in table.read(range(table.width)).items()}
    found = [at for at, name in enumerate(names) if is_named(name, "id")]
    found = [
        at for at in recognise("item", names) if not (found and recognise("title", [names[at]]))
    ] or found
    matched = [at for at, ids in columns.items() if known is not None and _any_known(ids, known)]
    found = [at for at in found if at in matched] or matched or found or list(columns)
    if len(found) > 1:
        raise DataError(
            f"Cannot tell which column of {file.name} holds the items. "
            "Write one id a line, or give that column the header item_id."
        )
    return [item for item in columns[found[0]] if item]


def _any_known(ids: list[str], known: pd.Index) -> bool:
    return bool(known.isin(as_ids(ids, known)).any())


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

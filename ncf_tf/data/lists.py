"""Files that list ids: allow and deny lists, and the NCF authors' negatives."""

import csv
import re
from pathlib import Path

from ncf_tf.common.errors import DataError
from ncf_tf.data.ids import as_ids
from ncf_tf.data.readers.files import File, open_text


def read_ids(path: str | Path, encoding: str | None = None) -> list[str]:
    """Read one id a line, in order. Blank lines, and the quotes that a spreadsheet adds, are dropped."""
    with open_text(Path(path).expanduser(), encoding) as stream:
        lines = [line.strip() for line in stream]
    # A spreadsheet also pads its rows with separators, for columns that were once in use.
    lines = [line.rstrip(",;") for line in lines] if all(line[-1:] in ",;" for line in lines) else lines
    unquoted = (
        next(csv.reader([line]))[0] if re.fullmatch(r'"([^"]|"")*"', line) else line for line in lines
    )
    return [item_id for item_id in as_ids(unquoted) if item_id]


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

"""A catalogue's cells are kept as they were written. A column's kind and `Format` say how to read them."""

import base64
import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats

Kind = Literal["category", "list", "number", "text", "title", "launch date", "date", "vector", "ignore"]
_WIDE = {",": "\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}", ";": "\N{FULLWIDTH SEMICOLON}"}


class Format(NamedTuple):
    """How a column's cells are written. It is found in the first file, and holds for the later ones."""

    separators: str = ""
    """The marks between the values of a list. A bar always is one."""
    path: str = ""
    """The mark between the levels of a path."""
    unit: str = ""
    """A number's unit or currency, or a vector's length."""
    day_first: bool | None = None

    def split(self, cells: pd.Series) -> pd.Series:
        """A row for each value, under its cell's label."""
        for mark in self.separators:
            escaped = cells.str.replace(f"\\{mark}", "\0")  # WooCommerce writes a comma in a value as \,
            divided = escaped.str.replace(f"[{mark}{_WIDE.get(mark, '')}]", "|", regex=True)
            cells = divided.str.replace("\0", mark)
        if cells.str.contains("|", regex=False).any():
            cells = cells.str.split("|", regex=False).explode().astype("str").str.strip()
        if self.separators:
            cells = cells.str.replace("""^'(.*)'$|^"(.*)"$""", r"\1\2", regex=True)
        return cells[cells != ""]

    def with_ancestors(self, values: pd.Series) -> pd.Series:
        """`Drinks > Wine` also stands for `Drinks`."""
        levels = [values]
        while self.path and (nested := values.str.contains(self.path, regex=False)).any():
            values = values[nested].str.replace(f"(?s)(.*){re.escape(self.path)}.*", r"\1", regex=True)
            values = values.str.strip()
            levels.append(values)
        return pd.concat([level[level != ""] for level in levels])


def is_repeat(values: pd.Series) -> Bools:
    """Which values have occurred before under the same label."""
    return values.reset_index(name="value").duplicated().to_numpy()


def joined(values: pd.Series, by: Any) -> pd.Series:
    """One cell, `a|b`, for each group of values."""
    return (values + "|").groupby(by).sum().str.removesuffix("|")


def pack_vector(vector: Floats) -> str:
    """A vector as a cell. Only its direction counts, and half floats hold that in a third of the text."""
    direction = vector / max(float(np.linalg.norm(vector)), 1e-30)
    return base64.b64encode(direction.astype("<f2").tobytes()).decode()


def unpacked(cells: pd.Series) -> Floats:
    """[cells, length], from cells that are not empty."""
    halves = np.frombuffer(b"".join(map(base64.b64decode, cells)), "<f2")
    return halves.reshape(len(cells), -1).astype(np.float32)

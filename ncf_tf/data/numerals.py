"""Numbers as people write them: with a decimal point or comma, and with or without thousands marks."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats

DecimalMark = Literal[".", ","]
MISSING = ("", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
_LARGEST = 1e30
_GROUPING = {".": "[, '\N{RIGHT SINGLE QUOTATION MARK}]", ",": "[. '\N{RIGHT SINGLE QUOTATION MARK}]"}
"""The thousands marks that go with each decimal mark."""


class BadValue(ValueError):
    """One of a column's distinct values cannot be read. The caller knows its file, column and row."""

    cell = ""

    def __init__(self, among: Bools, problem: str) -> None:
        super().__init__(problem)
        self.place = int(np.argmax(among))


def tidy(values: pd.Index) -> pd.Series:
    """Text with plain digits and spaces, and "" for every usual spelling of a missing value."""
    text = pd.Series(values.astype("str")).fillna("")
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    text = text.str.strip()
    return text.mask(text.str.lower().isin(MISSING) | text.str.startswith("0000-00-00"), "")


def look_numeric(text: pd.Series) -> Bools:
    return _fits(text, ".") | _fits(text, ",")


def evident_mark(text: pd.Series) -> DecimalMark | None:
    """The decimal mark, if the other one would not fit."""
    point, comma = _fits(text, "."), _fits(text, ",")
    return None if point.sum() == comma.sum() else "." if point.sum() > comma.sum() else ","


def parse_numbers(text: pd.Series, decimal: DecimalMark | None, *, doubt_points: bool = False) -> Floats:
    """Return tidy text as numbers, NaN where missing. One decimal mark holds for the whole column.

    `doubt_points` is for files from places where 1.234 may well be a whole number.
    """
    # Accounts write a return as (2) or 2-.
    text = text.str.replace(r"^\(([0-9.,]+)\)$|^([0-9.,]+)-$", r"-\1\2", regex=True)
    decimal = decimal or evident_mark(text)
    mark = decimal or "."
    if not (fits := _fits(text, mark)).all():
        raise BadValue(~fits, "is not a number like the others")
    if decimal is None:
        unsure = text.str.contains("[.,]" if doubt_points else ",").to_numpy()
        if unsure.any():
            raise BadValue(
                unsure, "may have a decimal mark or a thousands mark. Say --decimal . or --decimal ,"
            )
    digits = text.str.replace(_GROUPING[mark], "", regex=True).str.replace(mark, ".").str.removeprefix("+")
    numbers = digits.mask(digits == "").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    if (huge := np.abs(numbers) > _LARGEST).any():
        raise BadValue(huge, "is too large")
    return numbers


def _fits(text: pd.Series, mark: str) -> Bools:
    point, group = re.escape(mark), _GROUPING[mark]
    whole = f"([1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[0-9]+)"
    return text.str.fullmatch(f"([+-]?({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][+-]?[0-9]+)?)?").to_numpy()

"""Numbers as people write them: with a decimal point or comma, thousands marks, a unit or a currency."""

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
_AMOUNT = (
    r"^(?P<before>[A-Z]{0,2}[$£€¥₹] ?|[A-Z]{3} |kr\.? ?)?"
    r"(?P<number>[+-]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][+-]?[0-9]+)?)(?:[.,]-)? ?"
    r"(?P<after>[^0-9\s.,|;]{1,10}[23.]?)?$"
)


class BadValue(ValueError):
    """One of a column's values cannot be read. The caller knows its file, column and row."""

    def __init__(self, wrong: Bools, problem: str) -> None:
        super().__init__(problem)
        self.place = int(np.argmax(wrong))


def require(fits: Bools | pd.Series, problem: str) -> None:
    """Raise `BadValue` for the first value that does not fit. `problem` follows the value in a sentence."""
    if not fits.all():
        raise BadValue(~np.asarray(fits, bool), problem)


def tidy(values: pd.Index) -> pd.Series:
    """Text with plain digits and spaces, and "" for every usual spelling of a missing value."""
    text = pd.Series(values.astype("str")).fillna("")
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    text = text.str.strip()
    return text.mask(text.str.lower().isin(MISSING) | text.str.startswith("0000-00-00"), "")


def look_numeric(text: pd.Series) -> Bools:
    """Which values are empty, or numbers with either decimal mark."""
    return _fits(text, ".") | _fits(text, ",")


def evident_mark(text: pd.Series) -> DecimalMark | None:
    """The decimal mark that more values fit, or None if they cannot tell."""
    point, comma = _fits(text, ".").sum(), _fits(text, ",").sum()
    if point == comma:
        return None
    return "." if point > comma else ","


def _fits(text: pd.Series, mark: str) -> Bools:
    point = re.escape(mark)
    whole = f"([1-9][0-9]{{0,2}}({_GROUPING[mark]}[0-9]{{3}})+|[0-9]+)"
    number = f"[+-]?({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][+-]?[0-9]+)?"
    return text.str.fullmatch(f"({number})?").to_numpy()


def parse_numbers(text: pd.Series, decimal: DecimalMark | None, *, doubt_points: bool = False) -> Floats:
    """Return tidy text as numbers, NaN where missing. One decimal mark holds for the whole column.

    `doubt_points` is for files from places where 1.234 may well be a whole number.
    """
    # Accounts write a return as (2) or 2-.
    text = text.str.replace(r"^\(([0-9.,]+)\)$|^([0-9.,]+)-$", r"-\1\2", regex=True)
    decimal = decimal or evident_mark(text)
    mark = decimal or "."
    require(_fits(text, mark), "is not a number like the others")
    if decimal is None:
        unsure = text.str.contains("[.,]" if doubt_points else ",")
        require(~unsure, "may have a decimal mark or a thousands mark. Say --decimal . or --decimal ,")
    digits = text.str.replace(_GROUPING[mark], "", regex=True).str.replace(mark, ".").str.removeprefix("+")
    numbers = digits.mask(digits == "").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    require(~(np.abs(numbers) > _LARGEST), "is too large")
    return numbers


def split_amounts(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each cell's number, as text, and its unit in lower case. Both are "" where it holds no number."""
    found = tidy(pd.Index(cells)).str.extract(_AMOUNT).fillna("")
    is_number = look_numeric(found["number"])
    units = (found["before"] + found["after"]).str.lower().str.strip(" .")
    units = units.str.replace(r"(..)s$", r"\1", regex=True)  # "1 day" and "2 days" have one unit.
    return found["number"].where(is_number, ""), units.where(is_number, "")


def parse_amounts(cells: pd.Series, unit: str = "", decimal: DecimalMark | None = None) -> Floats:
    """Such as "12.50 EUR"; NaN for no number. Those with a unit must have `unit`, or else the same one."""
    text, units = split_amounts(cells)
    unit = unit or next(iter(units[units != ""]), "")
    require(units.isin(["", unit]), f"has another unit than {unit!r}. Write them all in one")
    return parse_numbers(text, decimal)

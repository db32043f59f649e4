"""A catalogue's cells are kept as they were written. A column's kind and `Format` say how to read them."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats
from ncf_tf.data.dates import as_seconds, from_day_numbers, is_day_number, parse_dates, plain_times
from ncf_tf.data.numerals import BadValue, DecimalMark, look_numeric, parse_numbers, tidy

Kind = Literal["category", "list", "number", "text", "title", "launch date", "date", "vector", "ignore"]

MOST_VALUES = 200
_WIDE = {",": "\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}", ";": "\N{FULLWIDTH SEMICOLON}"}
_QUOTED = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
BETWEEN_NUMBERS = r"[\s,;|]+"
_AMOUNT = (
    r"^(?P<before>[A-Z]{0,2}[$£€¥₹] ?|[A-Z]{3} |kr\.? ?)?"
    r"(?P<number>[+-]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][+-]?[0-9]+)?)(?:[.,]-)? ?"
    r"(?P<after>[^0-9\s.,|;]{1,10}[23.]?)?$"
)


class Format(NamedTuple):
    """It is found in a catalogue's first file, and holds for the later ones."""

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
            marks = f"[{mark}{_WIDE.get(mark, '')}]"
            # WooCommerce writes a comma inside a value as \,
            cells = (
                cells.str.replace(f"\\{mark}", "\0")
                .str.replace(marks, "|", regex=True)
                .str.replace("\0", mark)
            )
        if cells.str.contains("|", regex=False).any():
            cells = cells.str.split("|", regex=False).explode().astype("str").str.strip()
        if self.separators:
            cells = cells.str.replace("""^'(.*)'$|^"(.*)"$""", r"\1\2", regex=True)
        return cells[cells != ""]

    def with_ancestors(self, values: pd.Series) -> pd.Series:
        """`Drinks > Wine` also stands for `Drinks`."""
        levels = [values]
        while self.path and len(deeper := levels[-1][levels[-1].str.contains(self.path, regex=False)]):
            levels.append(
                deeper.str.replace(f"(?s)(.*){re.escape(self.path)}.*", r"\1", regex=True).str.strip()
            )
        return pd.concat([level[level != ""] for level in levels])


class Column(NamedTuple):
    """A cell for each item, in the order of their ids."""

    kind: Kind
    format: Format
    cells: pd.Series
    numbers: Floats | None = None

    @classmethod
    def of(
        cls,
        rows: pd.Series,
        kind: Kind,
        form: Format,
        decimal: DecimalMark | None,
        day_first: bool | None,
        before: Mapping[str, Any],
    ) -> "Column":
        """`rows` is text by item id. An item on several has all their categories, or else the last value.

        `before` is how the log was read, which settles the order of day and month where the cells do not.
        """
        ids, cells = rows.index.unique().sort_values(), rows[rows != ""]
        if kind in ("category", "list", "text") and not cells.index.is_unique:
            cells = cells[~cells.reset_index(name="value").duplicated().to_numpy()]
            cells = joined(cells, cells.index)
        cells, found = cells[~cells.index.duplicated("last")].reindex(ids, fill_value=""), None
        if kind.endswith("date") and form.day_first is None:
            form = form._replace(day_first=before.get("day_first"))
        try:
            if kind == "number":
                found = numbers(cells, form.unit, decimal)
            elif kind == "launch date":
                found, day_first = dates(cells, day_first, form.day_first)
            elif kind == "vector":
                cells, form = _packed(cells, form)
            elif kind == "ignore":
                cells = cells.str[:0]
            elif (
                long := cells.str.count(f"[|{form.separators}{re.escape(form.path)}]") >= MOST_VALUES
            ).any():
                raise BadValue(long.to_numpy(), f"has over {MOST_VALUES} values. Keep the main ones")
        except BadValue as error:
            error.cell = cells.iloc[error.place]
            raise
        return cls(
            kind,
            form if day_first is None or not kind.endswith("date") else form._replace(day_first=day_first),
            cells,
            found,
        )


def joined(values: pd.Series, by: Any) -> pd.Series:
    """One cell, `a|b`, for each group of values."""
    return (values + "|").groupby(by).sum().str.removesuffix("|")


def without_nesting(cells: pd.Series) -> pd.Series:
    """As `a|b`: numbers in brackets, a list of paths, the names in a list of objects, a mapping's keys."""
    numeric = cells.str.fullmatch(r"[\[({][-+0-9.eE\s,\"]+[\])}]")
    bare = cells[numeric].str.replace(r'^.\s*|\s*.$|"', "", regex=True)
    cells[numeric] = bare.str.replace(BETWEEN_NUMBERS, "|", regex=True).array
    nested = cells.str.match(r"""\[\s*[\[{]|\{\s*["'].*:""")
    cells[nested] = cells[nested].map(_flattened).array
    return cells


def _flattened(cell: str) -> str:
    def texts(pattern: str, part: str) -> list[str]:
        found = re.findall(pattern, part)
        with suppress(ValueError):
            return list(map(json.loads, found))
        return [each[1:-1] for each in found]

    if cell.startswith("{"):
        return "|".join(texts(rf"{_QUOTED}\s*:", cell))
    if "{" in cell:
        return "|".join(texts(rf"""["']name["']\s*:\s*{_QUOTED}""", cell)) or cell.strip("[]{} ")
    return "|".join(" > ".join(texts(_QUOTED, path)) for path in re.split(r"\]\s*,?\s*\[", cell))


def amounts(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each cell's number, as text, and its unit in lower case. Both are "" where it holds no number."""
    found = tidy(pd.Index(cells)).str.extract(_AMOUNT).fillna("").set_axis(cells.index)
    is_number = look_numeric(found["number"])
    units = (found["before"] + found["after"]).str.lower().str.strip(" .")
    # "1 day" and "2 days" have one unit.
    return found["number"].where(is_number, ""), units.str.replace(r"(..)s$", r"\1", regex=True).where(
        is_number, ""
    )


def numbers(cells: pd.Series, unit: str = "", decimal: DecimalMark | None = None) -> Floats:
    """NaN where a cell holds no number. All must have `unit`, or else the same one, or none."""
    text, units = amounts(cells)
    unit = unit or next(iter(units[units != ""]), "")
    if (other := ~units.isin(["", unit])).any():
        raise BadValue(other.to_numpy(), f"has another unit than {unit!r}. Write them all in one")
    return parse_numbers(text.reset_index(drop=True), decimal)


def dates(cells: pd.Series, day_first: bool | None, before: bool | None = None) -> tuple[Floats, bool | None]:
    """Seconds since 1970, NaN for an empty cell; and whether the day came first, if that is known."""
    text = tidy(pd.Index(cells))
    text = text.where(text.str.contains("[0-9]"), "")  # Such as "Coming soon".
    times = plain_times(text.mask(text == ""))
    if times is None:
        return parse_dates(text, day_first, before, None)
    middle = float(np.nanmedian(times)) if (text != "").any() else 0
    if is_day_number(middle):
        return from_day_numbers(times), before
    return times * ((as_seconds(middle) or middle) / middle if middle else 1), before


def _packed(cells: pd.Series, form: Format) -> tuple[pd.Series, Format]:
    """Only a vector's direction counts, and half floats hold that in a third of the text."""
    packed = []
    for place, cell in enumerate(cells):
        try:
            vector = np.array(re.split(BETWEEN_NUMBERS, cell) if cell else [], np.float64)
        except ValueError:
            vector = np.array([np.nan])
        form = form._replace(unit=form.unit or str(len(vector) or ""))
        if cell and (str(len(vector)) != form.unit or not np.isfinite(vector).all()):
            raise BadValue(np.arange(len(cells)) == place, f"is not a vector of {form.unit} numbers")
        direction = vector / max(float(np.linalg.norm(vector)), 1e-30)
        packed.append(base64.b64encode(direction.astype("<f2").tobytes()).decode())
    return pd.Series(packed, cells.index, "str"), form


def packed_length(form: Format) -> int:
    """How many characters a vector's cell has: two bytes a number, in base 64."""
    return 4 * -(-2 * int(form.unit or 0) // 3)


def unpacked(cells: pd.Series) -> Floats:
    """[cells, length], from cells that are not empty."""
    return np.frombuffer(b"".join(map(base64.b64decode, cells)), "<f2").reshape(len(cells), -1).astype("f4")

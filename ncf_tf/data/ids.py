"""Ids are text as written, less surrounding spaces. A vocabulary is the sorted ids that events point into."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from os import PathLike

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Ints
from ncf_tf.errors import DataError

_POINT_ZERO = r"(-?[0-9]+\.0)?"
_WHOLE_OR_MISSING = rf"{_POINT_ZERO}|-?[1-9][0-9]*|0|nan"
_RESPELLINGS: Mapping[str, Callable[[pd.Index], pd.Index]] = {
    "in upper case": lambda ids: ids.str.upper(),
    "in lower case": lambda ids: ids.str.lower(),
    "without their leading zeros": lambda ids: ids.str.lstrip("0"),
}
_FEWEST_RESPELLED = 3
"""Fewer may be a coincidence."""


def as_ids(values: object, known: pd.Index | None = None) -> list[str]:
    """Return ids as a log would hold them: 17, 17.0 and " 17 " are all "17". A missing id is "".

    Args:
        values: One id, or a flat list of them. A table, a mapping or a nested list is an error.
        known: A log's ids. The text "17.0" is "17" unless it is among them or, without them, some other
            value is no whole number.

    Example:
        >>> as_ids([17, 18.0, " a "])
        ['17', '18', 'a']
    """
    listed = list(values) if _is_several(values) else [values]  # type: ignore[call-overload]
    one_of_each_type = {type(value): value for value in listed}.values()
    for value in [values] if isinstance(values, pd.DataFrame | Mapping) else one_of_each_type:
        if _is_several(value) or isinstance(value, bool | np.bool_ | PathLike):
            raise DataError(
                f"Found a {type(value).__name__} where an id belongs. "
                "Give one id or a flat list of ids, such as one column of a table."
            )
    ids = as_text(pd.Index(listed, dtype=object, tupleize_cols=False))
    return (without_point_zero(ids) if known is None else _as_known(ids, known)).tolist()


def as_text(values: pd.Index) -> pd.Index:
    """Values of any type as stripped text."""
    if pd.api.types.is_integer_dtype(values.dtype) or isinstance(values.dtype, pd.StringDtype):
        return values.astype("str").str.strip()
    return pd.Index([_text(value) for value in values.to_numpy()], dtype="str").str.strip()


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _text(value: object) -> str:
    if isinstance(value, str):
        # A command-line argument that is not UTF-8 has surrogates, which a table cannot hold.
        value = value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Decimal) and value == value.to_integral_value():
        return format(value.to_integral_value(), "f")
    if isinstance(value, float | np.floating) and value.is_integer():
        if abs(np.spacing(value)) > 1:
            raise DataError(
                f"The id {value} is a floating-point number too long to be exact, so different ids may "
                "have become one. Store the ids as text or as integers."
            )
        return str(int(value))
    return str(value)


def without_point_zero(ids: pd.Index) -> pd.Index:
    """Undo what a tool did when it stored a column of whole numbers, some missing, as floats."""
    if np.all(ids.str.fullmatch(_WHOLE_OR_MISSING)):
        return ids.str.removesuffix(".0")
    return ids


def _as_known(ids: pd.Index, known: pd.Index) -> pd.Index:
    """Write whole numbers with ".0" where `known` has them so, and otherwise without."""
    bare = ids.where(~ids.str.fullmatch(_POINT_ZERO), ids.str.removesuffix(".0"))
    pointed = (bare + ".0").where(bare.str.fullmatch("-?[0-9]+"), bare)
    return ids.where(among(ids, known), pointed.where(among(pointed, known), bare))


def respelled(ids: pd.Index, known: pd.Index) -> pd.Index:
    """A later file's ids, with 17 or 17.0 as the `known` ones have it."""
    matched = _as_known(ids, known)
    if known.str.endswith(".0").any():  # Then it may be part of a new id too.
        return matched.where(among(matched, known), ids)
    return matched


def refuse_respellings(name: str, role: str, ids: pd.Index, known: pd.Index) -> None:
    """Refuse ids of the file `name` that are `known` ones as a spreadsheet or a database damages them."""
    unknown = ids[~among(ids, known)]
    for how, respell in _RESPELLINGS.items():
        if len(unknown) >= _FEWEST_RESPELLED and respell(ids).equals(ids):
            damaged = unknown[among(unknown, respell(known).unique())]
            if len(damaged) >= _FEWEST_RESPELLED:
                raise DataError(
                    f"{len(damaged):,} {role}s of {name}, such as {damaged[0]!r}, are earlier ones "
                    f"{how}. Save the ids as text, exactly as they were."
                )


def among(ids: pd.Index, vocabulary: pd.Index) -> Bools:
    """Like `isin`, but it reuses the vocabulary's hash table."""
    return vocabulary.get_indexer(ids) >= 0


def sort_ids(ids: pd.Index | pd.Series, rows: Ints) -> tuple[pd.Index, Ints]:
    """Return the distinct `ids` in order, and `rows` pointing into those instead."""
    places, distinct = pd.factorize(ids, sort=True)
    return pd.Index(distinct, dtype="str"), places.astype(np.int32)[rows]


def code(name: str) -> int:
    """A number for a type of event or an order, which is the same in every file. It is 0 for ""."""
    return (zlib.crc32(name.encode()) ^ 2**31) - 2**31


def type_code(name: str) -> int:
    """An empty cell is a type too. 0 is left for events from a file that has no types."""
    return code(name or " ")


def compact(ids: pd.Index, rows: Ints) -> tuple[pd.Index, Ints]:
    """Return the ids that `rows` use, and `rows` pointing into those instead."""
    used = np.zeros(len(ids), bool)
    used[rows] = True
    return ids[used], (np.cumsum(used, dtype=np.int32) - 1)[rows]


def abridged(names: Sequence[str], most: int) -> str:
    """A list for a message, such as "a, b, and 3 more"."""
    shown = ", ".join(names[:most])
    return f"{shown}, and {len(names) - most:,} more" if len(names) > most else shown

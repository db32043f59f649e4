"""Ids are text as written, less surrounding spaces."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from os import PathLike

import numpy as np
import pandas as pd

from ncf_tf.errors import DataError

_POINT_ZERO = r"(-?[0-9]+\.0)?"
_WHOLE_OR_MISSING = rf"{_POINT_ZERO}|-?[1-9][0-9]*|0|nan"


def as_ids(values: object, known: pd.Index | None = None) -> list[str]:
    """Return one id, or several, as a log would hold them: 17, 17.0 and " 17 " are all "17".

    The text "17.0" is "17" too, unless it is among the `known` ids or, without those, some other value is
    no whole number. A missing id is "". A table, a mapping or a nested list is an error.
    """
    listed = list(values) if _is_several(values) else [values]  # type: ignore[call-overload]
    kinds = [values] if isinstance(values, pd.DataFrame | Mapping) else {type(v): v for v in listed}.values()
    for value in kinds:
        if _is_several(value) or isinstance(value, bool | np.bool_ | PathLike):
            raise DataError(
                f"Found a {type(value).__name__} where an id belongs. "
                "Give one id or a flat list of ids, such as one column of a table."
            )
    ids = as_text(pd.Index(listed, dtype=object, tupleize_cols=False))
    if known is None:
        return without_point_zero(ids).tolist()
    return as_known(ids, known).tolist()


def as_known(ids: pd.Index, known: pd.Index) -> pd.Index:
    """Write whole numbers with ".0" where `known` has them so, and otherwise without."""
    bare = ids.where(~ids.str.fullmatch(_POINT_ZERO), ids.str.removesuffix(".0"))
    pointed = (bare + ".0").where(bare.str.fullmatch("-?[0-9]+"), bare)
    return ids.where(known.get_indexer(ids) >= 0, pointed.where(known.get_indexer(pointed) >= 0, bare))


def as_text(values: pd.Index) -> pd.Index:
    """Values of any type as stripped text."""
    if pd.api.types.is_integer_dtype(values.dtype) or isinstance(values.dtype, pd.StringDtype):
        return values.astype("str").str.strip()
    return pd.Index([_text(value) for value in values.to_numpy()], dtype="str").str.strip()


def without_point_zero(ids: pd.Index) -> pd.Index:
    """Undo what a tool did when it stored a column of whole numbers, some missing, as floats."""
    if np.all(ids.str.fullmatch(_WHOLE_OR_MISSING)):
        return ids.str.removesuffix(".0")
    return ids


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

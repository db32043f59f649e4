"""Ids are text as written, less surrounding spaces."""

from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd

from ncf_tf.errors import DataError


def as_ids(values: Iterable[object]) -> list[str]:
    """Return ids as a log would hold them: 17, 17.0 and " 17 " are all "17". A missing id is ""."""
    listed = [values] if isinstance(values, str | bytes) else list(values)
    return without_point_zero(as_text(pd.Index(listed, dtype=object, tupleize_cols=False))).tolist()


def as_text(values: pd.Index) -> pd.Index:
    """Values of any type as stripped text."""
    if pd.api.types.is_integer_dtype(values.dtype) or isinstance(values.dtype, pd.StringDtype):
        return values.astype("str").str.strip()
    return pd.Index([_text(value) for value in values.to_numpy()], dtype="str").str.strip()


def without_point_zero(ids: pd.Index) -> pd.Index:
    """Undo what a tool did when it stored a column of whole numbers, some missing, as floats."""
    if np.all(ids.str.fullmatch(r"(-?[0-9]+\.0)?")):
        return ids.str.removesuffix(".0")
    return ids


def _text(value: object) -> str:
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

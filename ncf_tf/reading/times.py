"""Each row's time, and the split that such times call for."""

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data.dates import from_day_numbers, is_day_number, parse_dates, plain_times
from ncf_tf.data.interactions import SplitName
from ncf_tf.data.numerals import look_numeric, parse_numbers
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import DataError
from ncf_tf.reading.names import POSITIONS
from ncf_tf.reading.rows import Rows

_EPOCH_SIZED, _OTHER_UNIT = 1e8, 30
_DATES = ".*date.*"
_YEAR_LAST = r"^(0?[1-9]|[12][0-9]|3[01])(0[1-9]|[12][0-9]|3[01])((?:19|20)?[0-9]{2})(?:\.0)?$"


def read_times(rows: Rows) -> Floats | None:
    if "time" not in rows.roles:
        return None
    options = rows.options
    form = None if options.time_format in ("unix", "number") else options.time_format

    def parse(text: pd.Series) -> Floats:
        if _are_digit_dates(rows, text):
            text = text.str.replace(_YEAR_LAST, r"\1/\2/\3", regex=True)
        elif not form and look_numeric(text[text != ""]).sum() > (text != "").sum() / 2:
            return parse_numbers(text, options.decimal)
        seconds, day_first = parse_dates(text, options.day_first, options.before.get("day_first"), form)
        rows.settle("day_first", day_first)
        return seconds

    column = rows.columns["time"]
    times = None if form or _are_digit_dates(rows, column[:1000].astype("str")) else plain_times(column)
    del column
    if times is None or np.isinf(times).any():
        times = rows.parse("time", parse)
    rows.columns.pop("time", None)
    if rows.is_empty("time", times):
        return None
    rows.drop(np.isnan(times), "no time")
    if options.time_format == "unix":
        return times / 1000 ** np.floor(np.log10(np.maximum(times / _EPOCH_SIZED, 1)) / 3)
    if options.time_format is None:
        if rows.is_named("time", _DATES) and np.all(np.isnan(times) | is_day_number(times)):
            return from_day_numbers(times)
        _refuse_mixed_units(rows, times[rows.keep & (times > _EPOCH_SIZED / 1e4)])
    return times


def _are_digit_dates(rows: Rows, text: pd.Series) -> bool:
    """Such as 31012024, which as a number would sort after 01022024. 20240131 sorts as it should."""
    text = text[text.notna() & (text != "")].str.removesuffix(".0")
    short = rows.is_named("time", _DATES) and (text.str.len() == 6).any()
    fits = text.str.match(_YEAR_LAST) & (text.str.len() > (0 if short else 6))
    in_order = text.str.fullmatch("(19|20)..(0[1-9]|1[0-2])(..)?").all()
    return bool(rows.options.time_format is None and fits.mean() > 0.9 and not in_order)


def _refuse_mixed_units(rows: Rows, times: Floats) -> None:
    if len(times) and times.max() > max(_EPOCH_SIZED, _OTHER_UNIT * times.min()):
        times = np.unique(times)
        if (gaps := np.flatnonzero((times[1:] > _OTHER_UNIT * times[:-1]) & (times[1:] > _EPOCH_SIZED))).size:
            raise DataError(
                f"{rows.label('time')} jumps from {times[gaps[0]]:.0f} to {times[gaps[0] + 1]:.0f}, "
                "so its times seem to differ in unit. Say --time-format unix if they mix seconds with "
                "milliseconds or finer, or --time-format number to keep them as written."
            )


def usual_split(rows: Rows, users: Ints, times: Floats | None) -> SplitName:
    """One cut across users suits a clock, but not a count that starts again for each user."""
    if times is None or not times_differ(times):
        rows.notes.extend(["Every event has the same time."] * (times is not None and len(times) > 1))
        return "random"
    if times.min() in (0, 1) and not rows.is_named("time", POSITIONS):
        own = pd.Series(times).groupby(users).agg(["min", "max", "nunique"])
        counts_up = (own["min"] <= 1) & (own["max"] <= 2 * own["nunique"])
        if len(own) > 2 and counts_up.mean() > 0.8 and own["max"].nunique() > 1:
            rows.notes.append("The times count each user's own events, so each user is split apart.")
            return "leave-one-out"
    return "leave-one-out" if rows.is_named("time", POSITIONS) else "time"

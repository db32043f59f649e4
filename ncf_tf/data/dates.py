"""Dates in their usual spellings, as seconds since 1970. A date without a zone is taken as UTC."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from ncf_tf.arrays import Bools, Floats
from ncf_tf.data.numerals import BadValue, require, tidy
from ncf_tf.errors import SettingsError

DAY = 86_400
EARLIEST_UNIX_TIME = 1e8
"""In 1973. A smaller number counts something else."""
DATE = (
    r"(?i)([0-9]{1,2}[./-][0-9]{1,2}[./-]([0-9]{2}){1,2}|[0-9]{4}[./-][0-9]{1,2}[./-][0-9]{1,2})([ T,].*)?"
    r"|(\w+,? )?([0-9]+[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(r?uary|ch|il|e|y|ust|t|t?ember|ober)?[ .-]+[0-9]{1,2}([a-z]{2},|,)? ?[0-9]+\b.*"
    r"|(\S+ )?[0-9]{1,2}\.?[ /-](de )?[^\s\d]{3,10}[ /-](de )?20[0-9]{2}\b.*"
    r"|20[0-9]{2}([年년.] ?[0-9]{1,2}[月월.] ?[0-9]{1,2}[日일.].*|[0-9]{4}T[0-9]{4}.*)"
)
TIME = rf"{DATE}|[0-9]{{9,}}(\.0)?"

_SPREADSHEET_1970 = 25_569
_YEAR_LAST = r"^([0-9]{1,2})[./-] ?([0-9]{1,2})[./-] ?([0-9]{4}|[0-9]{2})\b,?"
_YEAR_FIRST = r"^[0-9]{4}([./-](0?[1-9]|1[0-2])\b|[0-9]{4}[T ])"
_MONTH_NAME = r"(?i)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*[0-9]{2}"
# How each month begins in English, German, Dutch, French, Spanish, Portuguese and Italian.
_MONTHS = (
    *("j[aä]n|ene|gen", "f[eé][bv]", "m[aä]a?r|mr[tz]", "a[bpv]r", "ma[giy]|mei", "jui?n|giu"),
    *("jui?l|lug", "aug|ago|ao[uû]", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)
_ZONES = {"CET": "+01", "CEST": "+02", "EST": "-05", "EDT": "-04", "PST": "-08", "PDT": "-07", "JST": "+09"}
# What the parser does not know, in spellings that it does.
_RESPELLED = {
    **{
        rf"(?i)^\D*(\d\d?)\.?[ /-](?:de )?(?:{name})[^\s\d]*[ /-](?:de )?(\d{{4}})[:,]?": rf"\2-{month}-\1 "
        for month, name in enumerate(_MONTHS, 1)
    },
    **{f" {zone}$": f" {offset}:00" for zone, offset in _ZONES.items()},
    r"^(\d{4})[年년.] ?(\d\d?)[月월.] ?(\d\d?)[日일.]": r"\1-\2-\3 ",
    r" (um|om|à|às|a las|alle) | Uhr$|\[\w+/\w+\]$": " ",
    r" (\d\d?)[.h](\d\d) ?$": r" \1:\2",
}
# A date without a year is parsed as one of the year 1.
_EARLIEST = -3e10
_DATES_SAMPLED = 30
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def time_unit(time: float) -> float | None:
    """How many of a Unix time's units make a second: 1000 for milliseconds. None if it is no Unix time."""
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if EARLIEST_UNIX_TIME < time / unit < 5e9), None)


def as_seconds(time: float) -> float | None:
    """A Unix time in seconds or a finer unit, as seconds. None for a number that cannot be one."""
    unit = time_unit(time)
    return time / unit if unit else None


def differ_in_unit(smaller: Floats | float, larger: Floats | float) -> Bools:
    """Whether two times are too far apart to be in one unit, as seconds and milliseconds are."""
    return larger > np.maximum(EARLIEST_UNIX_TIME, 30 * smaller)


def is_day_number(numbers: Floats | float) -> Bools:
    """A spreadsheet holds a date as a number of days, and shows it so in a cell with no format."""
    return np.abs(numbers - 45_000) < 15_000


def from_day_numbers(days: Floats) -> Floats:
    return np.round((days - _SPREADSHEET_1970) * DAY, 3)


def plain_times(column: pd.Series) -> Floats | None:
    """The times of a column that is typed, or all plain numbers, or all ISO dates; else None."""
    if column.dtype.kind == "M":
        return _seconds(pd.to_datetime(column, utc=True))
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(np.float64, na_value=np.nan)
    if isinstance(column.dtype, pd.StringDtype):
        text = pa.array(column)
        for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                # Arrow takes long to fail on a whole column, so the first rows go first.
                text[:1000].cast(kind)
                return plain_times(text.cast(kind).to_pandas())
    return None


def parse_date_cells(
    cells: pd.Series, day_first: bool | None, before: bool | None = None
) -> tuple[Floats, bool | None]:
    """Like `parse_dates`, for a catalogue: it also takes Unix times and day numbers, and skips mere words."""
    text = tidy(pd.Index(cells))
    text = text.where(text.str.contains("[0-9]"), "")  # Such as "Coming soon".
    times = plain_times(text.mask(text == ""))
    if times is None:
        return parse_dates(text, day_first, before)
    middle = float(np.nanmedian(times)) if (text != "").any() else 0
    if is_day_number(middle):
        return from_day_numbers(times), before
    return times / (time_unit(middle) or 1), before


def parse_formatted(text: pd.Series, pattern: str) -> Floats:
    """Return tidy text that follows a `strptime` pattern as seconds, NaN where missing."""
    try:
        seconds = _in_format(text, pattern)
    except ValueError as error:
        raise SettingsError(
            f"--time-format takes unix, number or a pattern such as %d%m%Y: {error}"
        ) from None
    require((text == "") | ~np.isnan(seconds), f"does not fit --time-format {pattern}")
    return seconds


def parse_dates(text: pd.Series, day_first: bool | None, before: bool | None) -> tuple[Floats, bool | None]:
    """Return tidy text as seconds, NaN where missing, and whether the day came first, if that is known.

    `day_first` is what was asked for. Failing that the dates settle it, or else an earlier file's `before`.
    """
    text, day_first = _year_first(text, day_first, before)
    # The parser would read UTC+2 as POSIX does, two hours behind. People mean two hours ahead.
    text = text.str.replace(r"(?i) ?\(?(?:UTC|GMT) ?([+-]) ?([0-9:]+)\)?( \(.*\))?$", r" \1\2", regex=True)
    text = text.str.replace(r" ?(UTC|GMT)$", "+00:00", regex=True)
    seconds, missing = _in_any_format(text), (text == "").to_numpy()
    if (left := ~missing & np.isnan(seconds)).any():
        others = text[left]
        for pattern, spelling in _RESPELLED.items():
            others = others.str.replace(pattern, spelling, regex=True)
        seconds[left] = _in_any_format(others.str.replace(" +", " ", regex=True).str.strip(), "mixed")
    require(
        missing | (seconds > _EARLIEST),
        "is not a date like 2024-01-31 14:30, nor does --time-format describe it",
    )
    return seconds, day_first


def _in_any_format(text: pd.Series, *slow: str) -> Floats:
    """Try formats from the quickest to the slowest, each on what the others left."""
    # Without this check, a time of day alone would be given today's date.
    dated = (text.str.contains(_MONTH_NAME) | text.str.match(_YEAR_FIRST)).to_numpy()
    sample = text[dated].iloc[:: 1 + len(text) // _DATES_SAMPLED]
    seconds = np.full(len(text), np.nan)
    with warnings.catch_warnings(action="ignore"):
        guessed = filter(None, dict.fromkeys(map(guess_datetime_format, sample)))
        for pattern in ("ISO8601", *guessed, *slow):
            if (left := dated & np.isnan(seconds)).any():
                seconds[left] = _in_format(text[left], pattern)
    return seconds


def _in_format(text: pd.Series, pattern: str) -> Floats:
    return _seconds(pd.to_datetime(text, format=pattern, utc=True, errors="coerce"))


def _seconds(moments: pd.Series) -> Floats:
    moments = moments.astype("datetime64[us, UTC]")
    return ((moments - _EPOCH) / pd.Timedelta(seconds=1)).to_numpy(np.float64, na_value=np.nan)


def _year_first(
    text: pd.Series, day_first: bool | None, before: bool | None
) -> tuple[pd.Series, bool | None]:
    """Rewrite dates such as 31/1/24 as 2024-1-31, and return the order that they were read in."""
    chosen = text.str.match(_YEAR_LAST)
    if not chosen.any():
        return text, day_first

    def part(group: int) -> pd.Series:
        digits = text.str.replace(f"(?s){_YEAR_LAST}.*", rf"\{group}", regex=True)
        return digits.where(chosen, "0").astype("int64[pyarrow]")

    first, second, year = part(1), part(2), part(3)
    if day_first is None:
        if _may_begin_with_year(text, first, second, year):
            raise BadValue(
                chosen.to_numpy(),
                "may begin with the year, the day or the month. Write years in full, or say --day-first "
                "or --month-first",
            )
        day_first = bool((first > 12).any()) if max(first.max(), second.max()) > 12 else before
    if day_first is None:
        require(first == second, "may have the day or the month first. Say --day-first or --month-first")
    month = second if day_first else first
    require(month <= 12, f"is not a date with the {'day' if day_first else 'month'} first")
    rewritten = text.str.replace(_YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
    century = pd.Series(np.where(year < 69, "20", "19"), dtype="str").where(chosen & (year < 100), "")
    return century + rewritten, day_first


def _may_begin_with_year(text: pd.Series, first: pd.Series, second: pd.Series, last: pd.Series) -> bool:
    """With dashes that is usual. With other marks, the sign is that a log has more days than years."""
    marks = "[./-]" if last.nunique() > first.nunique() else "-"
    fits = text.str.match(rf"[0-9]{{2}}{marks}[0-9]{{2}}{marks}[0-9]{{2}}\b") == text.str.match(_YEAR_LAST)
    return bool(fits.all() and (second <= 12).all() and (last <= 31).all())

"""From a table's rows to events: each one's type, rating and time. `data.feedback` weighs them up later."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Interactions, Origin, SplitName
from ncf_tf.data.dates import (
    EARLIEST_UNIX_TIME,
    differ_in_unit,
    from_day_numbers,
    is_day_number,
    parse_dates,
    parse_formatted,
    plain_times,
)
from ncf_tf.data.feedback import DISLIKE, LIKE, NO_OPINION, TOO_LOW
from ncf_tf.data.ids import abridged, code, compact, sort_ids, type_code
from ncf_tf.data.interactions import EventTitles
from ncf_tf.data.numerals import MISSING, evident_mark, look_numeric, parse_numbers
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import DataError, NoEventsError
from ncf_tf.reading import names
from ncf_tf.reading.identifiers import read_users_and_items
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.rows import Coded, Rows
from ncf_tf.reading.tables import Table

_ORDER_NUMBER = "([A-Za-z#]+[-_ ]?)?[0-9]{1,15}"
_NUMBERED = "There are no times, so an order's number counts as its time."
_NOT_NUMBERED = (
    "There are no times, and the orders are not all numbered in one series, so they have no order."
)
_DATES = ".*date.*"
_DIGIT_DATE = r"^(0?[1-9]|[12][0-9]|3[01])(0[1-9]|[12][0-9]|3[01])((?:19|20)?[0-9]{2})(?:\.0)?$"


def read_events(table: Table, roles: Mapping[str, int], options: ReadOptions, dislikes: bool) -> Interactions:
    """Read the columns that `roles` names, counting every row that is dropped and why.

    Without `dislikes`, a row that is no like is dropped.
    """
    rows = Rows(table, roles, options)
    users, items = read_users_and_items(rows)
    values: dict[str, Any] = {**_feedback(rows, dislikes), "times": _times(rows)}
    if "basket" in roles:
        values["baskets"], numbers = _baskets(rows)
        if "time" not in {*roles, *options.columns}:
            values["times"] = numbers
            rows.notes.append(_NOT_NUMBERED if numbers is None else _NUMBERED)
    titles = EventTitles(*sort_ids(*rows.text("title"))) if "title" in rows.columns else None
    # Arrow holds on to freed memory, and the text was most of it.
    pa.default_memory_pool().release_unused()
    if not rows.keep.any():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in rows.dropped.items())
        malformed = sum(rows.dropped.get(f"no {role}", 0) for role in ("user", "item", "time"))
        error = DataError if malformed > len(rows.keep) / 2 else NoEventsError
        raise error(f"Every row of {table.name} was dropped ({reasons}). {rows.notes[0]}")

    values = {name: None if column is None else column[rows.keep] for name, column in values.items()}
    users = Coded(*compact(users.values, users.codes[rows.keep]))
    items = Coded(*compact(items.values, items.codes[rows.keep]))
    titles = titles and EventTitles(titles.texts, titles.codes[rows.keep])
    split = _usual_split(rows, users.codes, values["times"])
    origin = Origin(
        table.name,
        rows_read=len(rows.keep),
        rows_dropped=rows.dropped,
        notes=tuple(rows.notes),
        event_types=rows.event_types,
        reading={
            **rows.decisions,
            "names": {role: rows.name(role) for role in roles if table.header},
            "positions": dict(roles),
            "width": table.width,
            "options": options.for_later_files(),
        },
    )
    return Interactions(
        users.values,
        items.values,
        users.codes,
        items.codes,
        **values,
        origin=origin,
        split=split,
        quantities=values["ratings"] is not None and rows.is_named("rating", names.AMOUNTS),
        dislikes=dislikes,
        titles=titles.commonest(*items) if titles else {},
        event_titles=titles.where_they_differ(items.codes) if titles else None,
    )


# Types of event, and ratings


def _feedback(rows: Rows, dislikes: bool) -> dict[str, Floats | Ints | None]:
    """Return each row's rating, weight and opinion."""
    by_type, meanings, codes = _event_types(rows, dislikes)
    is_against = np.isin(meanings, ["dislike", "return"])
    opinions = np.select([meanings == "like", is_against], [LIKE, DISLIKE])[codes]
    ratings, least = _ratings(rows, opinions, dislikes), rows.options.min_rating
    if ratings is not None:
        if rows.is_named("rating", names.AMOUNTS):
            # Part of a purchase may be returned.
            returns = (meanings == "return")[codes] & (ratings != 0)
            ratings[returns] = -np.abs(ratings[returns])
            opinions[returns] = NO_OPINION
        else:
            opinions[(opinions == LIKE) & (ratings != 0)] = NO_OPINION
        if least is not None:
            by_rating = np.where(ratings < np.float32(least), TOO_LOW, LIKE)
            opinions = np.where(opinions == DISLIKE, DISLIKE, by_rating)
        if not dislikes:
            rows.drop(ratings < 0, "negative rating or quantity")
            rows.drop(opinions == TOO_LOW, "below --min-rating")
    elif least is not None or (rows.options.unrated is not None and "rating" not in rows.roles):
        option = "--unrated" if least is None else "--min-rating"
        raise DataError(f"{option} needs ratings. Name their column in {rows.table.name} with --rating-col.")
    return {
        "ratings": ratings,
        **{name: values[codes] for name, values in by_type.items()},
        "opinions": opinions if dislikes and opinions.any() else None,
    }


def _event_types(rows: Rows, dislikes: bool) -> tuple[dict[str, np.ndarray], np.ndarray, Ints]:
    """Return each type's code and weight, its meaning, and each row's type."""
    asked = {name.strip().casefold(): weight for name, weight in rows.options.event_weights.items()}
    if "event" not in rows.roles:
        if asked:
            raise DataError(
                f"--event-weight needs event types. Name their column in {rows.table.name} with --event-col."
            )
        return {}, np.array([""]), np.zeros(len(rows.keep), np.int8)
    types, codes = rows.text("event")
    if rows.is_named("event", names.EVENT_FLAGS):
        flags = {"1": rows.name("event"), "0": f"not {rows.name('event')}"}
        types = types.map(lambda cell: flags.get(names.in_digits(cell).removesuffix(".0"), cell))
    types, codes = sort_ids(types.str.casefold(), codes)
    meanings = np.array([_meaning(name, asked.get(name), dislikes) for name in types])
    counts = np.bincount(codes[rows.keep], minlength=len(types))
    for name, count, meaning in zip(types, counts.tolist(), meanings.tolist(), strict=True):
        if count:
            rows.event_types[name] = [count, meaning or "like"]
    # Not an error: a small extract may simply lack a type.
    if absent := [repr(name) for name in asked if name not in rows.event_types]:
        rows.notes.append(f"No event has the type {' or '.join(absent)}.")
    rows.drop((meanings == "neither")[codes], "event type left out")
    weights = np.array([abs(asked.get(name, 1)) for name in types], np.float32)
    coded = np.array([type_code(name) for name in types], np.int32)
    return {"types": coded, **({"weights": weights} if asked else {})}, meanings, codes


def choose_targets(log: Interactions, asked: list[str] | None) -> tuple[str, ...]:
    """The types that were asked for, or else the purchases of a log that also has weaker events."""
    liked = [name for name, (_, meaning) in log.origin.event_types.items() if meaning == "like"]
    if asked is None:
        sales = [name for name in liked if names.is_named(name, names.SALES)]
        sales = [name for name in sales if names.plain(name) != "checkout"] or sales
        has_weaker = any(name not in sales and not names.is_named(name, names.AFTER_SALES) for name in liked)
        # The other states of an order, such as pending, are no looks.
        is_status = names.is_named(log.origin.reading["names"].get("event", ""), ".*(status|state)")
        return tuple(sorted(sales)) if has_weaker and not is_status else ()
    if asked == ["all"]:
        return ()
    if not liked:
        raise DataError(
            f"--target needs event types. Name their column in {log.origin.name} with --event-col."
        )
    if unknown := [name for name in asked if name not in liked]:
        known = abridged(list(map(repr, liked)), 30)
        raise DataError(f"--target cannot be {unknown[0]!r}. The likes are {known}; or say all by itself.")
    return tuple(asked)


def _baskets(rows: Rows) -> tuple[Ints | None, Floats | None]:
    """Return the code of each row's order; and its number, if all have one, as #1001 and INV-1001 do."""
    orders, codes = rows.text("basket")
    orders = orders.str.removesuffix(".0")
    # Without times, 0 may be a user's first order.
    is_missing = orders.str.lower().isin([*MISSING, *["0", "-1"] * ("time" in rows.roles)])
    orders, used = orders.where(~is_missing, ""), rows.in_use(codes, len(orders))
    lines = np.bincount(codes[rows.keep & ~is_missing[codes]] % len(orders), minlength=1)
    # An id of each row is no order. A later file may be too small to tell.
    are_orders = lines.max() > 1 or rows.options.before or "basket" in rows.options.columns
    # Cancellations may have a letter where orders have none, but WEB-1 and POS-1 are on different clocks.
    series = {*orders[used].str.replace("[0-9]+$", "", regex=True), rows.options.before.get("series", "")} - {
        ""
    }
    are_numbered = orders[used].str.fullmatch(_ORDER_NUMBER).all() and len(series) < 2
    rows.decide("series", min(series, default=None) if are_numbered else None)
    numbers = orders.where(used, "0").str.replace("[^0-9]", "", regex=True) if are_numbered else None
    baskets = np.array([code(order) for order in orders], np.int32)[codes] if are_orders else None
    return baskets, None if numbers is None else numbers.astype(float).to_numpy()[codes]


def _meaning(name: str, weight: float | None, dislikes: bool) -> str:
    """As `names.kind_of` says, unless a weight that was given overrules the name."""
    meaning = names.kind_of(name) if dislikes else ""
    if weight is None:
        return meaning
    if weight > 0:
        return "like" if meaning == "like" else ""
    if weight < 0 and dislikes:
        return "return" if meaning == "return" else "dislike"
    return "neither"


def _ratings(rows: Rows, opinions: Ints, dislikes: bool) -> Floats | None:
    """Return the ratings, with 0 for unrated. Where a written 0 is a dislike, `opinions` is told so."""
    if "rating" not in rows.roles:
        return None
    options, is_typed = rows.options, pd.api.types.is_numeric_dtype(rows.columns["rating"].dtype)

    def parse(text: pd.Series) -> Floats:
        in_words = text.str.contains("[^0-9.,-]")
        text = text.mask(in_words, text[in_words].map(names.in_digits))
        if is_typed:
            return parse_numbers(text, ".")
        # A file with another separator may come from a place with another mark.
        question = f"decimal beside {rows.table.separator}"
        mark = rows.decide(question, options.decimal, evident_mark(text), options.before.get(question))
        return parse_numbers(text, mark, doubt_points=rows.table.separator == ";")

    ratings = rows.parse("rating", parse).astype(np.float32)
    if options.min_rating is None and rows.is_empty("rating", ratings):
        return None
    given = pd.unique(ratings[rows.keep & ~np.isnan(ratings)])
    if options.unrated is not None:
        if options.unrated != "none":
            ratings[ratings == options.unrated] = np.nan
        opinions[ratings == 0] = DISLIKE if dislikes else NO_OPINION
        zero_means = "unrated" if options.unrated == 0 else "the worst"
    elif not _zero_means_no(rows, given, dislikes):
        zero_means = "unrated. If it is the worst, say --unrated none"
    elif dislikes and rows.is_named("rating", names.OPINIONS) and not (given < 0).any():
        opinions[ratings == 0] = DISLIKE
        zero_means = "a dislike"
    else:
        rows.drop(ratings == 0, "0 in a 0/1 column")
        zero_means = "neither a like nor a dislike"
    if not rows.is_named("rating", names.AMOUNTS):
        _check_scale(rows, given, zero_means)
    return np.nan_to_num(ratings, copy=False)


def _zero_means_no(rows: Rows, given: Floats, dislikes: bool) -> bool:
    """It does beside 1, or beside -1 and 1. Among other numbers it means unrated."""
    if not np.isin(given, (-1, 0, 1) if dislikes else (0, 1)).all():
        rows.decide("zero_means_no", False if 0 in given else None)
        return False
    said = True if rows.is_named("rating", names.FLAGS) else rows.options.before.get("zero_means_no")
    return bool(rows.decide("zero_means_no", said, bool(given.any())))


def _check_scale(rows: Rows, given: Floats, zero_means: str) -> None:
    """Ask about, or remark on, any of the distinct ratings that may mean "not rated"."""
    if rows.options.unrated is None and not rows.options.before:
        high = given[given > 10].tolist()
        if high in ([99], [999]) and len(given) > 3:
            raise DataError(
                f"{rows.label('rating')} has {high[0]:g} among ratings of at most 10. "
                f"Say --unrated {high[0]:g} if it means unrated, or --unrated 0 if it is a true value."
            )
        if sorted(given) in ([0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3, 4]):
            raise DataError(
                f"{rows.label('rating')} runs from 0 to {given.max():g}. Say --unrated none if 0 is the "
                "worst rating, or --unrated 0 if it means unrated."
            )
    if 0 in given:
        rows.notes.append(f"A rating of 0 means {zero_means}.")
    low = given[given < 0]
    if len(low) == 1 and given.max() > 1 and rows.options.unrated != low[0]:
        rows.notes.append(f"{low[0]:g} is no like. If it means unrated, say --unrated {low[0]:g}.")


# Times


def _times(rows: Rows) -> Floats | None:
    """Seconds since 1970 for dates, and other numbers as they are. A row with no time is dropped."""
    if "time" not in rows.roles:
        return None
    times = _parse_times(rows)
    if rows.is_empty("time", times):
        return None
    rows.drop(np.isnan(times), "no time")
    if rows.options.time_format == "unix":  # Each time may have its own unit.
        return times / 1000 ** np.floor(np.log10(np.maximum(times / EARLIEST_UNIX_TIME, 1)) / 3)
    if rows.options.time_format is None:
        if rows.is_named("time", _DATES) and np.all(np.isnan(times) | is_day_number(times)):
            return from_day_numbers(times)
        _refuse_mixed_units(rows, times[rows.keep & (times > EARLIEST_UNIX_TIME / 1e4)])
    return times


def _parse_times(rows: Rows) -> Floats:
    options = rows.options
    if options.time_format and options.time_format not in ("unix", "number"):
        rows.decide("day_first", options.day_first)
        return rows.parse("time", partial(parse_formatted, pattern=options.time_format))
    if not _are_digit_dates(rows, rows.columns["time"][:1000].astype("str")):
        times = plain_times(rows.columns["time"])
        if times is not None and not np.isinf(times).any():
            del rows.columns["time"]
            return times

    def parse(text: pd.Series) -> Floats:
        if _are_digit_dates(rows, text):
            text = text.str.replace(_DIGIT_DATE, r"\1/\2/\3", regex=True)
        elif look_numeric(text[text != ""]).sum() > (text != "").sum() / 2:
            return parse_numbers(text, options.decimal)
        seconds, day_first = parse_dates(text, options.day_first, options.before.get("day_first"))
        rows.decide("day_first", day_first)
        return seconds

    return rows.parse("time", parse)


def _are_digit_dates(rows: Rows, text: pd.Series) -> bool:
    """Such as 31012024, which as a number would sort after 01022024. 20240131 sorts as it should."""
    text = text[text.notna() & (text != "")].str.removesuffix(".0")
    short = rows.is_named("time", _DATES) and (text.str.len() == 6).any()
    fits = text.str.match(_DIGIT_DATE) & (text.str.len() > (0 if short else 6))
    in_order = text.str.fullmatch("(19|20)..(0[1-9]|1[0-2])(..)?").all()
    return bool(rows.options.time_format is None and fits.mean() > 0.9 and not in_order)


def _refuse_mixed_units(rows: Rows, times: Floats) -> None:
    if not len(times) or not differ_in_unit(times.min(), times.max()):
        return
    times = np.unique(times)
    if (gaps := np.flatnonzero(differ_in_unit(times[:-1], times[1:]))).size:
        raise DataError(
            f"{rows.label('time')} jumps from {times[gaps[0]]:.0f} to {times[gaps[0] + 1]:.0f}, "
            "so its times seem to differ in unit. Say --time-format unix if they mix seconds with "
            "milliseconds or finer, or --time-format number to keep them as written."
        )


def _usual_split(rows: Rows, users: Ints, times: Floats | None) -> SplitName:
    """One cut across users suits a clock, but not a count that starts again for each user."""
    if times is None:
        return "random"
    if not times_differ(times):
        if len(times) > 1:
            rows.notes.append("Every event has the same time.")
        return "random"
    if "time" in rows.roles and rows.is_named("time", names.POSITIONS):
        return "leave-one-out"
    if times.min() in (0, 1):
        own = pd.Series(times).groupby(users).agg(["min", "max", "nunique"])
        counts_up = (own["min"] <= 1) & (own["max"] <= 2 * own["nunique"])
        if len(own) > 2 and counts_up.mean() > 0.8 and own["max"].nunique() > 1:
            rows.notes.append("The times count each user's own events, so each user is split apart.")
            return "leave-one-out"
    return "time"

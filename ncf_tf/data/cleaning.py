"""From a table's columns to events, counting every row that is dropped and why."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.common.errors import DataError, NoEventsError
from ncf_tf.data.dates import parse_dates, plain_times
from ncf_tf.data.ids import without_point_zero
from ncf_tf.data.interactions import Interactions, Origin, SplitName
from ncf_tf.data.names import FLAGS, POSITIONS, QUANTITIES
from ncf_tf.data.numerals import BadValue, evident_mark, look_numeric, parse_numbers
from ncf_tf.data.options import DecimalMark, ReadOptions
from ncf_tf.data.readers import Table
from ncf_tf.data.rows import Rows
from ncf_tf.data.splitting import times_differ
from ncf_tf.data.titles import commonest_titles
from ncf_tf.data.vocabulary import compact, sort_ids

_PLACEHOLDERS = ("NULL", "null", "None", "nan", "NaN", "\\N", "#N/A", "undefined")
_MALFORMED = {"no user", "no item", "no time"}
_MOST_TYPES_LISTED = 8
_LARGEST = 1e30


def clean(table: Table, roles: Mapping[str, int], options: ReadOptions) -> Interactions:
    """Apply the reading rules to the columns that `roles` names."""
    rows = Rows(table, roles)
    (user_ids, users), (item_ids, items) = _ids(rows)
    weights = _weights(rows, options.event_weights)
    ratings = _ratings(rows, options)
    times = _times(rows, options)
    titles = commonest_titles(item_ids, items, *rows.text("title"), rows.keep) if "title" in roles else {}
    # Arrow holds on to freed memory, and the text was most of it.
    pa.default_memory_pool().release_unused()
    _drop_rare(rows, {"user": (users, options.min_user_events), "item": (items, options.min_item_events)})
    if not rows.keep.any():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in rows.dropped.items())
        malformed = sum(rows.dropped.get(reason, 0) for reason in _MALFORMED)
        kind = DataError if malformed > len(rows.keep) / 2 else NoEventsError
        raise kind(f"Every row of {table.name} was dropped ({reasons}). {rows.notes[0]}")

    times = None if times is None else times[rows.keep]
    how: SplitName = "random"
    if times_differ(times):
        how = "leave-one-out" if rows.is_named("time", POSITIONS) else "time"
    elif times is not None and len(times) > 1:
        rows.notes.append("Every event has the same time.")
    user_ids, users = compact(user_ids, users[rows.keep])
    item_ids, items = compact(item_ids, items[rows.keep])
    return Interactions(
        user_ids=user_ids,
        item_ids=item_ids,
        users=users,
        items=items,
        ratings=None if ratings is None else ratings[rows.keep],
        times=times,
        weights=None if weights is None else weights[rows.keep],
        quantities=ratings is not None and rows.is_named("rating", QUANTITIES),
        origin=Origin(table.name, False, len(rows.keep), rows.dropped, tuple(rows.notes), rows.settled),
        split=how,
        titles=titles,
    )


def _ids(rows: Rows) -> list[tuple[pd.Index, Ints]]:
    texts = {role: rows.text(role) for role in ("user", "item")}
    (user_ids, users), (item_ids, items) = texts.values()
    # Joining exports leaves each one's header among the data.
    if rows.table.header is not None:
        again = (
            np.asarray(user_ids == rows.name("user"))[users]
            & np.asarray(item_ids == rows.name("item"))[items]
        )
        rows.drop(again, "repeated header")
    for role, (ids, codes) in texts.items():
        rows.drop(np.asarray(ids == "")[codes], f"no {role}")

    vocabularies = []
    for role, (ids, codes) in texts.items():
        ids = without_point_zero(ids.where(rows.in_use(codes, len(ids)), ""))
        if (broken := ids[ids.str.contains("\n")]).size:
            raise DataError(
                f"The {role} {broken[0][:60]!r} in {rows.table.name} runs over several lines. "
                "Close its quote, or double a quote that is part of it."
            )
        if (odd := ids[ids.isin(_PLACEHOLDERS)]).size:
            rows.notes.append(f"{odd[0]!r} counts as one {role}. Leave the field empty if it means none.")
        vocabularies.append(sort_ids(ids, codes))
    return vocabularies


def _weights(rows: Rows, asked: Mapping[str, float]) -> Floats | None:
    if "event" not in rows.roles:
        if asked:
            raise DataError(
                f"--event-weight needs event types. Name their column in {rows.table.name} with --event-col."
            )
        return None
    names, codes = rows.text("event")
    types, codes = sort_ids(names.str.casefold(), codes)
    counts = pd.Series(np.bincount(codes[rows.keep], minlength=len(types)), types)
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    listed = ", ".join(f"{name!r} ({count:,})" for name, count in counts.head(_MOST_TYPES_LISTED).items())
    if not asked:
        rows.notes.append(f"All event types count alike: {listed}. --event-weight NAME=W changes that.")
        return None
    wanted = {str(name).strip().casefold(): weight for name, weight in asked.items()}
    # Not an error: a small extract may simply lack a type.
    if absent := [repr(name) for name in wanted if name not in counts]:
        rows.notes.append(f"No event has the type {' or '.join(absent)}; the types are {listed}.")
    weights = np.array([wanted.get(name, 1) for name in types], np.float32)[codes]
    rows.drop(weights == 0, "event type left out")
    return weights


def _ratings(rows: Rows, options: ReadOptions) -> Floats | None:
    ratings = None
    if "rating" in rows.roles:
        ratings = _numbers(rows, options).astype(np.float32)
        if options.min_rating is None:
            ratings = rows.unless_empty("rating", ratings)
    if ratings is None:
        if options.min_rating is not None:
            raise DataError(
                f"--min-rating needs ratings. Name their column in {rows.table.name} with --rating-col."
            )
        return None
    if _zero_means_no(rows, ratings[rows.keep & ~np.isnan(ratings)], options.before.get("zero_means_no")):
        rows.drop(ratings == 0, "0 in a 0/1 column")
    rows.drop(ratings < 0, "negative rating or quantity")
    ratings[~(ratings > 0)] = 0
    if options.min_rating is not None:
        rows.drop(ratings < np.float32(options.min_rating), "below --min-rating")
    return ratings


def _numbers(rows: Rows, options: ReadOptions) -> Floats:
    typed = pd.api.types.is_numeric_dtype(rows.columns["rating"].dtype)

    def parse(text: pd.Series) -> Floats:
        # A file with another separator may come from a place with another mark.
        question = f"decimal beside {rows.table.separator}"
        answers = options.decimal, evident_mark(text), options.before.get(question)
        mark: DecimalMark | None = "." if typed else rows.settle(question, *answers)
        return _finite(parse_numbers(text, mark, doubt_points=rows.table.separator == ";"))

    return rows.parse("rating", parse)


def _zero_means_no(rows: Rows, given: Floats, before: bool | None) -> bool:
    """It does in a column of 0 and 1. Among other numbers it means unrated."""
    if not ((given == 0) | (given == 1)).all():
        return bool(rows.settle("zero_means_no", False if (given == 0).any() else None))
    named = rows.is_named("rating", FLAGS) or None
    return bool(rows.settle("zero_means_no", named, before, bool(given.any()) or None))


def _times(rows: Rows, options: ReadOptions) -> Floats | None:
    if "time" not in rows.roles:
        return None

    def parse(text: pd.Series) -> Floats:
        if look_numeric(text[text != ""]).sum() > (text != "").sum() / 2:
            return _finite(parse_numbers(text, options.decimal))
        seconds, day_first = parse_dates(text, options.day_first, options.before.get("day_first"))
        rows.settle("day_first", day_first)
        return seconds

    parsed = plain_times(rows.columns["time"])
    if parsed is None or np.isinf(parsed).any():
        parsed = rows.parse("time", parse)
    rows.columns.pop("time", None)
    times = rows.unless_empty("time", parsed)
    if times is not None:
        rows.drop(np.isnan(times), "no time")
    return times


def _finite(numbers: Floats) -> Floats:
    if (huge := np.abs(numbers) > _LARGEST).any():
        raise BadValue(huge, "is too large")
    return numbers


def _drop_rare(rows: Rows, limits: Mapping[str, tuple[Ints, int]]) -> None:
    """Dropping a rare item can make a user rare, and the reverse, so repeat until neither happens."""
    before = -1
    while before != (before := int(rows.keep.sum())):
        for role, (codes, least) in limits.items():
            if least > 1:
                rare = np.bincount(codes, rows.keep) < least
                rows.drop(rare[codes], f"below --min-{role}-events")

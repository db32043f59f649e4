"""What each row says by itself, through its type of event and its rating. `data.meaning` weighs it up."""

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data.meaning import DISLIKE, LIKE, NO_OPINION, TOO_LOW
from ncf_tf.data.numerals import DecimalMark, evident_mark, parse_numbers
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.errors import DataError
from ncf_tf.reading import names
from ncf_tf.reading.rows import Rows


def read_feedback(rows: Rows, dislikes: bool) -> dict[str, Floats | Ints | None]:
    """Return each row's rating, weight and opinion. Without `dislikes`, a row that is no like is dropped."""
    weights, kinds, codes = _event_types(rows, dislikes)
    opinions = np.select([kinds == "like", np.isin(kinds, ["dislike", "return"])], [LIKE, DISLIKE])[codes]
    ratings, least = _ratings(rows, opinions, dislikes), rows.options.min_rating
    if ratings is not None:
        if rows.is_named("rating", names.AMOUNTS):
            # Part of a purchase may be returned.
            returns = (kinds == "return")[codes] & (ratings != 0)
            ratings[returns], opinions[returns] = -np.abs(ratings[returns]), NO_OPINION
        else:
            opinions[(opinions == LIKE) & (ratings != 0)] = NO_OPINION
        if least is not None:
            opinions = np.where(
                opinions == DISLIKE, DISLIKE, np.where(ratings < np.float32(least), TOO_LOW, LIKE)
            )
        if not dislikes:
            rows.drop(ratings < 0, "negative rating or quantity")
            rows.drop(opinions == TOO_LOW, "below --min-rating")
    elif least is not None or (rows.options.unrated is not None and "rating" not in rows.roles):
        option = "--unrated" if least is None else "--min-rating"
        raise DataError(f"{option} needs ratings. Name their column in {rows.table.name} with --rating-col.")
    return {
        "ratings": ratings,
        "weights": weights,
        "opinions": opinions if dislikes and opinions.any() else None,
    }


def _event_types(rows: Rows, dislikes: bool) -> tuple[Floats | None, np.ndarray, Ints]:
    """Return each row's weight, the kind of each type, and each row's type."""
    asked = {name.strip().casefold(): weight for name, weight in rows.options.event_weights.items()}
    if "event" not in rows.roles:
        if asked:
            raise DataError(
                f"--event-weight needs event types. Name their column in {rows.table.name} with --event-col."
            )
        return None, np.array([""]), np.zeros(len(rows.keep), np.int8)
    types, codes = rows.text("event")
    if rows.is_named("event", names.EVENT_FLAGS):
        flags = {"1": rows.name("event"), "0": f"not {rows.name('event')}"}
        types = types.map(lambda cell: flags.get(names.in_digits(cell).removesuffix(".0"), cell))
    types, codes = sort_ids(types.str.casefold(), codes)
    kinds = {name: _kind(name, asked.get(name), dislikes) for name in types}
    counts = zip(types, np.bincount(codes[rows.keep], minlength=len(types)).tolist(), strict=True)
    rows.event_types = {name: [count, kinds[name] or "like"] for name, count in counts if count}
    # Not an error: a small extract may simply lack a type.
    if absent := [repr(name) for name in asked if name not in rows.event_types]:
        rows.notes.append(f"No event has the type {' or '.join(absent)}.")
    by_type = np.array(list(kinds.values()))
    rows.drop((by_type == "neither")[codes], "event type left out")
    weights = np.array([abs(asked.get(name, 1)) for name in types], np.float32)
    return weights[codes] if asked else None, by_type, codes


def _kind(name: str, weight: float | None, dislikes: bool) -> str:
    """A weight that was given overrules the name."""
    kind = names.kind_of(name) if dislikes else ""
    if weight is None or (weight > 0 and kind == "like") or (weight < 0 and kind == "return"):
        return kind
    return "" if weight > 0 else "dislike" if weight < 0 and dislikes else "neither"


def _ratings(rows: Rows, opinions: Ints, dislikes: bool) -> Floats | None:
    """Return the ratings, with 0 for unrated. Where a written 0 is a dislike, `opinions` is told so."""
    if "rating" not in rows.roles:
        return None
    options, typed = rows.options, pd.api.types.is_numeric_dtype(rows.columns["rating"].dtype)

    def parse(text: pd.Series) -> Floats:
        text = text.mask(worded := text.str.contains("[^0-9.,-]"), text[worded].map(names.in_digits))
        # A file with another separator may come from a place with another mark.
        question = f"decimal beside {rows.table.separator}"
        answers = options.decimal, evident_mark(text), options.before.get(question)
        mark: DecimalMark | None = "." if typed else rows.settle(question, *answers)
        return parse_numbers(text, mark, doubt_points=rows.table.separator == ";")

    ratings = rows.parse("rating", parse).astype(np.float32)
    if options.min_rating is None and rows.is_empty("rating", ratings):
        return None
    given = pd.unique(ratings[rows.keep & ~np.isnan(ratings)])
    if options.unrated is not None:
        ratings[ratings == (np.nan if options.unrated == "none" else options.unrated)] = np.nan
        opinions[ratings == 0] = DISLIKE if dislikes else NO_OPINION
        note = "unrated" if options.unrated == 0 else "the worst"
    elif not _zero_means_no(rows, given, dislikes):
        note = "unrated. If it is the worst, say --unrated none"
    elif dislikes and rows.is_named("rating", names.OPINIONS) and not (given < 0).any():
        opinions[ratings == 0], note = DISLIKE, "a dislike"
    else:
        rows.drop(ratings == 0, "0 in a 0/1 column")
        note = "neither a like nor a dislike"
    if not rows.is_named("rating", names.AMOUNTS):
        high, is_open = given[given > 10].tolist(), options.unrated is None and not options.before
        if high in ([99], [999]) and len(given) > 3 and is_open:
            raise DataError(
                f"{rows.label('rating')} has {high[0]:g} among ratings of at most 10. "
                f"Say --unrated {high[0]:g} if it means unrated, or --unrated 0 if it is a true value."
            )
        if is_open and sorted(given) in ([0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3, 4]):
            raise DataError(
                f"{rows.label('rating')} runs from 0 to {given.max():g}. Say --unrated none if 0 is the "
                "worst rating, or --unrated 0 if it means unrated."
            )
        rows.notes.extend([f"A rating of 0 means {note}."] * (0 in given))
        if len(low := given[given < 0]) == 1 and given.max() > 1 and options.unrated != low[0]:
            rows.notes.append(f"{low[0]:g} is no like. If it means unrated, say --unrated {low[0]:g}.")
    return np.nan_to_num(ratings, copy=False)


def _zero_means_no(rows: Rows, given: Floats, dislikes: bool) -> bool:
    """It does beside 1, or beside -1 and 1. Among other numbers it means unrated."""
    if not np.isin(given, (-1, 0, 1) if dislikes else (0, 1)).all():
        return bool(rows.settle("zero_means_no", False if 0 in given else None))
    named, before = rows.is_named("rating", names.FLAGS) or None, rows.options.before.get("zero_means_no")
    return bool(rows.settle("zero_means_no", named, before, bool(given.any())))

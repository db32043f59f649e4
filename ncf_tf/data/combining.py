"""Add a new extract to the events that are already known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.matching import spelled_like
from ncf_tf.data.meaning import NO_OPINION
from ncf_tf.data.ordering import event_order, run_starts
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.errors import DataError
from ncf_tf.progress import logger

# What an event stands for when its extract lacks the column.
_ABSENT = {"ratings": np.float32(0), "weights": np.float32(1), "opinions": NO_OPINION}
_EPOCH_SIZED = 1e8
_OTHER_UNIT = 30
_ABOVE_THE_SCALE = 1.25
"""A small log may have no rating above 4, and a later 5 is still on its scale."""
_MOST_STRAYS = 0.02


class Combined(NamedTuple):
    whole: Interactions
    added: Interactions
    """The events that the old log lacked."""


def combine(old: Interactions, new: Interactions) -> Combined:
    """Return the union of two logs' events, so that adding the same extract again changes nothing.

    Events are the same if they agree in every column that both logs have. One that occurs m times in
    `old` and n times in `new` occurs max(m, n) times in the result. `old` decides whether there are ratings,
    their scale, and whether an event can be a dislike. The new log's catalogue adds to the old one's, and
    changes it.
    """
    old = with_catalogue(old, new.catalogue).with_fixed_scale()
    return _union(old, _on_the_scale(old, new.for_training().judged_like(old)))


def join(parts: Sequence[Interactions]) -> Interactions:
    """Return one log from the files that hold it. They may overlap, as for `combine`."""
    if len(parts) == 1:
        return parts[0]
    # By halves, so that a row is not sorted again for every file.
    first, second = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    check_columns(first, second)
    whole = _union(first, second).whole
    # Later files hold the test rows, which must not change what a model reads.
    origin = replace(whole.origin, name=f"{parts[0].origin.name} and {len(parts) - 1:,} more")
    return replace(whole, origin=origin, titles={**second.titles, **first.titles})


def check_columns(old: Interactions, new: Interactions) -> None:
    """Refuse a file that lacks a column which gives the earlier events their meaning, or brings one."""
    before, now = (log.origin.reading.get("positions", {}) for log in (old, new))
    asked = new.origin.reading.get("options", {}).get("columns", {})
    for role, what in (("rating", "ratings or quantities"), ("event", "event types")):
        if before and now and role not in asked and (role in before) != (role in now):
            has, lacks = (old, new) if role in before else (new, old)
            raise DataError(
                f"{has.origin.name} has {what} and {lacks.origin.name} has none, so their rows would not "
                f"mean the same. Name the column with --{role}-col, or say --{role}-col none."
            )


def _on_the_scale(old: Interactions, new: Interactions) -> Interactions:
    """Drop a stray rating, and refuse a file that has another scale."""
    if old.scale is None or old.scale.amounts or old.ratings is None or new.ratings is None:
        return new
    top = float(np.abs(old.ratings).max())
    strays = np.abs(new.ratings) > _ABOVE_THE_SCALE * top
    if not top or not strays.any():
        return new
    row = strays.argmax()
    found = (
        f"{new.origin.name} has the rating {new.ratings[row]:g}, by {new.user_ids[new.users[row]]!r} for "
        f"{new.item_ids[new.items[row]]!r}, and the earlier ratings end at {top:g}."
    )
    if strays.sum() > max(1, _MOST_STRAYS * len(new)):
        raise DataError(f"{found} {strays.sum():,} rows are like that. Use the earlier scale, or retrain.")
    logger.warning("%s Rows left out for that: %d.", found, strays.sum())
    return new.drop(strays, "rating off the scale")


def _union(old: Interactions, new: Interactions) -> Combined:
    new = spelled_like(old, new)
    if not len(new):
        return Combined(old, new)
    both, kept = _side_by_side(old, new)
    listed = old.catalogue.titles if old.catalogue else {}
    titles, added = {**old.titles, **new.titles, **listed}, both.take(kept[kept >= len(old)]).judged_like(old)
    if not len(added):
        return Combined(replace(old, titles=titles), added)
    dropped = Counter(old.origin.rows_dropped) + Counter(new.origin.rows_dropped)
    dropped += Counter({"already known": len(both) - len(kept)})
    types = dict(old.origin.event_types)
    for name, (count, meaning) in new.origin.event_types.items():
        types[name] = [count + types.get(name, [0])[0], meaning]
    origin = replace(
        old.origin,
        synthetic=old.origin.synthetic or new.origin.synthetic,
        rows_read=old.origin.rows_read + new.origin.rows_read,
        rows_dropped=dict(dropped),
        event_types=types,
        reading={**new.origin.reading, **old.origin.reading},
    )
    catalogue = old.catalogue and replace(old.catalogue, first_update=old.catalogue.first_update or len(old))
    whole = replace(both.take(kept), origin=origin, titles=titles, catalogue=catalogue)
    return Combined(replace(whole, given_test=old.given_test), added)


def with_catalogue(log: Interactions, newer: Catalogue | None) -> Interactions:
    """The same events, with these items added or changed."""
    if newer is None or newer is log.catalogue:
        return log
    newer = replace(newer, complete=0)
    if log.catalogue:
        return under_catalogue(log, log.catalogue.updated(newer, len(log)))
    if log.item_ids.isin(newer.ids).mean() < 0.5:
        # Not the shop's whole range, then, but what is new in it.
        newer = replace(newer, added=newer.added * 0 + len(log))
    return under_catalogue(log, newer)


def under_catalogue(log: Interactions, catalogue: Catalogue | None) -> Interactions:
    """The same events, with this catalogue in place of their own."""
    if catalogue is None or catalogue is log.catalogue:
        return log
    if catalogue.same_as(log.catalogue):
        return replace(log, catalogue=catalogue)
    return replace(log, catalogue=catalogue, titles={**log.titles, **catalogue.titles}, event_titles=None)


def scorable(log: Interactions, test: Interactions, allow_repeats: bool) -> Interactions:
    """Where repeats count as hits, an event of `log` itself must not. Only times can tell the two apart."""
    if not allow_repeats or log.times is None or test.times is None:
        return spelled_like(log, test.judged_like(log))
    added = combine(log, test).added
    if not len(added):
        raise DataError(f"Every event of {test.origin.name} is one that is learned from. Test on newer ones.")
    return replace(added, origin=test.origin, negatives=test.negatives)


def _side_by_side(old: Interactions, new: Interactions) -> tuple[Interactions, Ints]:
    """Return the old events followed by the new ones, and the numbers of those that their union keeps."""
    _check_times(old, new)
    user_ids, users = sort_ids(
        old.user_ids.append(new.user_ids), np.concatenate([old.users, new.users + len(old.user_ids)])
    )
    item_ids, items = sort_ids(
        old.item_ids.append(new.item_ids), np.concatenate([old.items, new.items + len(old.item_ids)])
    )
    names = [*old.values, *(name for name in new.values if name not in old.values and name != "ratings")]
    values: dict[str, Any] = {
        name: np.concatenate([_column(old, name), _column(new, name)]) for name in names
    }

    # A log without opinions has none to state, so a dislike is never mistaken for a known like.
    compared = [name for name in names if name == "opinions" or (name in old.values and name in new.values)]
    shared = [values[name] for name in compared]
    is_new = np.arange(len(users)) >= len(old)
    # Within a run of equal events the old ones sort first; as many new ones as there are old ones go.
    rest = [column for name, column in values.items() if name not in compared]
    order = event_order(users, items, [*shared, is_new.astype(np.float32), *rest])
    starts = run_starts(users[order], items[order], *(column[order] for column in shared))
    sizes = np.diff(starts, append=len(order))
    known = np.add.reduceat(~is_new[order], starts, dtype=np.int64)
    kept = order[~is_new[order] | (np.arange(len(order)) >= np.repeat(starts + 2 * known, sizes))]
    values |= {"user_ids": user_ids, "item_ids": item_ids, "users": users, "items": items}
    return replace(old, event_titles=None, **values), kept


def _column(log: Interactions, name: str) -> Floats:
    return log.values[name] if name in log.values else np.full(len(log), _ABSENT[name])


def _check_times(old: Interactions, new: Interactions) -> None:
    if old.times is None and new.times is not None:
        raise DataError(
            f"{new.origin.name} has times, but the earlier events have none. Say --time-col none."
        )
    if old.times is not None and new.times is None:
        raise DataError(
            f"The earlier events have times, but {new.origin.name} has none. Name them with --time-col."
        )
    if old.times is not None and new.times is not None:
        before, now = float(np.median(old.times)), float(np.median(new.times))
        if max(before, now) > max(_EPOCH_SIZED, _OTHER_UNIT * min(before, now)):
            raise DataError(
                f"The times of {new.origin.name} are around {now:,.0f} and the earlier ones around "
                f"{before:,.0f}, so their units differ. Write them as the earlier ones were written."
            )

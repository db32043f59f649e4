"""Add a later extract, or a later catalogue, to the events that are already known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Ints
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.dates import differ_in_unit
from ncf_tf.data.feedback import NO_OPINION
from ncf_tf.data.histories import event_order, run_starts
from ncf_tf.data.ids import among, refuse_respellings, respelled, sort_ids
from ncf_tf.data.interactions import Interactions, Origin
from ncf_tf.errors import DataError
from ncf_tf.progress import logger

_ABSENT: dict[str, Any] = {"ratings": np.float32(0), "weights": np.float32(1), "opinions": NO_OPINION}
_ABSENT |= dict.fromkeys(("types", "baskets"), np.int32(0))
"""What an event stands for when its extract lacks the column."""
_ABOVE_THE_SCALE = 1.25
"""A small log may have no rating above 4, and a later 5 is still on its scale."""
_MOST_STRAYS = 0.02
"""If more of a file's ratings are off the scale, they are no typing errors."""


class Combined(NamedTuple):
    whole: Interactions
    added: Interactions
    """The events that the old log lacked."""


def combine(old: Interactions, new: Interactions) -> Combined:
    """Return the union of two logs' events, so that adding the same extract again changes nothing.

    Events are the same if they agree in every column that both logs have. One that occurs m times in
    `old` and n times in `new` occurs max(m, n) times in the result.

    Args:
        old: It decides whether there are ratings, their scale, and whether an event can be a dislike.
        new: A later extract. Its catalogue adds to the old one's, and changes it.

    Example:
        >>> whole, added = combine(log, ncf_tf.load("today.csv", like=log))
    """
    old = with_attributes(with_catalogue(old, new.catalogue), new.attributes).with_fixed_scale()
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


def scorable(log: Interactions, test: Interactions, allow_repeats: bool) -> Interactions:
    """Where repeats count as hits, an event of `log` itself must not. Only times can tell the two apart."""
    if not allow_repeats or log.times is None or test.times is None:
        return spelled_like(log, test.judged_like(log))
    added = combine(log, test).added
    if not len(added):
        raise DataError(f"Every event of {test.origin.name} is one that is learned from. Test on newer ones.")
    return replace(added, origin=test.origin, negatives=test.negatives)


def _union(old: Interactions, new: Interactions) -> Combined:
    new = spelled_like(old, new)
    if not len(new):
        return Combined(old, new)
    both = _concatenated(old, new)
    kept = _without_overlap(both, old, new)
    titles = {**old.titles, **new.titles, **(old.catalogue.titles if old.catalogue else {})}
    added = both.take(kept[kept >= len(old)]).judged_like(old)
    if not len(added):
        return Combined(replace(old, titles=titles), added)
    whole = replace(
        both.take(kept),
        origin=_joint_origin(old.origin, new.origin, len(both) - len(kept)),
        titles=titles,
        catalogue=old.catalogue
        and replace(old.catalogue, first_update=old.catalogue.first_update or len(old)),
        given_test=old.given_test,
    )
    return Combined(whole, added)


def _concatenated(old: Interactions, new: Interactions) -> Interactions:
    """The old events followed by all the new ones."""
    _check_times(old, new)
    user_ids, users = sort_ids(
        old.user_ids.append(new.user_ids), np.concatenate([old.users, new.users + len(old.user_ids)])
    )
    item_ids, items = sort_ids(
        old.item_ids.append(new.item_ids), np.concatenate([old.items, new.items + len(old.item_ids)])
    )

    def column(log: Interactions, name: str) -> np.ndarray:
        return log.values[name] if name in log.values else np.full(len(log), _ABSENT[name])

    names = old.values.keys() | (new.values.keys() & {"weights", "opinions"})
    values: dict[str, Any] = {name: np.concatenate([column(old, name), column(new, name)]) for name in names}
    return replace(
        old, user_ids=user_ids, item_ids=item_ids, users=users, items=items, event_titles=None, **values
    )


def _without_overlap(both: Interactions, old: Interactions, new: Interactions) -> Ints:
    """The numbers of the events of `both` that the union keeps."""
    # A log without opinions has none to state, so a dislike is never mistaken for a known like.
    shared = (old.values.keys() & new.values.keys()) | {"opinions"}
    columns = {name: both.values[name] for name in old.values | new.values if name in both.values}
    compared = [column for name, column in columns.items() if name in shared]
    others = [column for name, column in columns.items() if name not in shared]
    is_old = np.arange(len(both)) < len(old)
    order = event_order(both.users, both.items, [*compared, (~is_old).astype(np.float32), *others])
    is_old = is_old[order]

    # In a run of equal events the m old ones come first, and the next m repeat them.
    starts = run_starts(both.users[order], both.items[order], *(column[order] for column in compared))
    after_repeats = starts + 2 * np.add.reduceat(is_old, starts, dtype=np.int64)
    is_further = np.arange(len(both)) >= np.repeat(after_repeats, np.diff(starts, append=len(both)))
    return order[is_old | is_further]


def _joint_origin(old: Origin, new: Origin, repeated: int) -> Origin:
    dropped = Counter(old.rows_dropped) + Counter(new.rows_dropped) + Counter({"already known": repeated})
    types = dict(old.event_types)
    for name, (count, meaning) in new.event_types.items():
        types[name] = [count + types.get(name, [0])[0], meaning]
    return replace(
        old,
        synthetic=old.synthetic or new.synthetic,
        rows_read=old.rows_read + new.rows_read,
        rows_dropped=dict(dropped),
        event_types=types,
        reading={**new.reading, **old.reading},
    )


def with_catalogue(log: Interactions, newer: Catalogue | None) -> Interactions:
    """Return the same events, with items added to their catalogue or changed in it.

    Args:
        log: The events, with or without a catalogue.
        newer: Only the items and columns that it has are changed. None changes nothing.

    Example:
        >>> log = with_catalogue(log, ncf_tf.reading.load_catalogue("stock.csv", like=log))
    """
    if newer is None or newer is log.catalogue:
        return log
    newer = replace(newer, complete=0)
    if log.catalogue:
        return under_catalogue(log, log.catalogue.updated(newer, len(log)))
    if log.item_ids.isin(newer.ids).mean() < 0.5:
        # Not the shop's whole range, then, but what is new in it.
        newer = replace(newer, added=pd.Series(len(log), newer.ids))
    return under_catalogue(log, newer)


def with_attributes(log: Interactions, newer: Catalogue | None) -> Interactions:
    """The same events, with users added to their table or changed in it."""
    if newer is None or newer is log.attributes:
        return log
    table = log.attributes.updated(newer, 0) if log.attributes else newer
    return log if table.same_as(log.attributes) else replace(log, attributes=table)


def under_catalogue(log: Interactions, catalogue: Catalogue | None) -> Interactions:
    """The same events, with this catalogue in place of their own."""
    if catalogue is None or catalogue is log.catalogue:
        return log
    if catalogue.same_as(log.catalogue):
        return replace(log, catalogue=catalogue)
    return replace(log, catalogue=catalogue, titles={**log.titles, **catalogue.titles}, event_titles=None)


# Whether a later file fits the earlier events


def spelled_like(old: Interactions, new: Interactions) -> Interactions:
    """Return `new` with the old spelling of 17 or 17.0. Refuse ids that are the old ones in disguise."""
    user_ids, users = sort_ids(respelled(new.user_ids, old.user_ids), new.users)
    item_ids, items = sort_ids(respelled(new.item_ids, old.all_item_ids), new.items)

    def are_swapped(ids: pd.Index, own: pd.Index, other: pd.Index) -> bool:
        return len(ids) >= 10 and among(ids, other).mean() > 0.5 and among(ids, own).mean() < 0.1

    users_are_items = are_swapped(user_ids, old.user_ids, old.item_ids)
    if users_are_items and are_swapped(item_ids, old.all_item_ids, old.user_ids):
        raise DataError(
            f"The users of {new.origin.name} are the earlier items, and its items the earlier users. "
            "Name the columns with --user-col and --item-col."
        )
    refuse_respellings(new.origin.name, "user", user_ids, old.user_ids)
    refuse_respellings(new.origin.name, "item", item_ids, old.all_item_ids)
    titled = respelled(pd.Index(list(new.titles), dtype="str"), old.all_item_ids)
    titles = dict(zip(titled, new.titles.values(), strict=True))
    return replace(new, user_ids=user_ids, users=users, item_ids=item_ids, items=items, titles=titles)


def check_columns(old: Interactions, new: Interactions) -> None:
    """Refuse a file that lacks a column which gives the earlier events their meaning, or brings one."""
    before, now = (log.origin.reading.get("positions", {}) for log in (old, new))
    asked = new.origin.option("columns") or {}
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


def _check_times(old: Interactions, new: Interactions) -> None:
    name = new.origin.name
    if old.times is None:
        if new.times is not None:
            raise DataError(f"{name} has times, but the earlier events have none. Say --time-col none.")
        return
    if new.times is None:
        if "time" not in old.origin.reading.get("positions", ["time"]):
            raise DataError(
                f"The earlier events go by their orders' numbers, and {name} has none of that series."
            )
        raise DataError(f"The earlier events have times, but {name} has none. Name them with --time-col.")
    before, now = float(np.median(old.times)), float(np.median(new.times))
    if differ_in_unit(min(before, now), max(before, now)):
        raise DataError(
            f"The times of {name} are around {now:,.0f} and the earlier ones around "
            f"{before:,.0f}, so their units differ. Write them as the earlier ones were written."
        )

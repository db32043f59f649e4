"""Add a new extract to the events that are already known."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.common.errors import DataError
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.matching import spelled_like
from ncf_tf.data.meaning import NO_OPINION
from ncf_tf.data.ordering import event_order, run_starts
from ncf_tf.data.vocabulary import sort_ids

# What an event stands for when its extract lacks the column.
_ABSENT = {"ratings": np.float32(0), "weights": np.float32(1), "opinions": NO_OPINION}
_EPOCH_SIZED = 1e8
_OTHER_UNIT = 30


class Combined(NamedTuple):
    whole: Interactions
    added: Interactions
    """The events that the old log lacked."""


def combine(old: Interactions, new: Interactions) -> Combined:
    """Return the union of two logs' events, so that adding the same extract again changes nothing.

    Events are the same if they agree in every column that both logs have. One that occurs m times in
    `old` and n times in `new` occurs max(m, n) times in the result. `old` decides whether there are ratings,
    and whether an event can be a dislike. The new log's catalogue adds to the old one's, and changes it.
    """
    old = with_catalogue(old, new.catalogue)
    new = spelled_like(old, new.for_training().judged_like(old))
    if not len(new):
        return Combined(old, new)
    both, kept = _side_by_side(old, new)
    listed = old.catalogue.titles if old.catalogue else {}
    titles, added = {**old.titles, **new.titles, **listed}, both.take(kept[kept >= len(old)]).judged_like(old)
    if not len(added):
        return Combined(replace(old, titles=titles), added)
    dropped = Counter(old.origin.rows_dropped) + Counter(new.origin.rows_dropped)
    dropped += Counter({"already known": len(both) - len(kept)})
    origin = replace(
        old.origin,
        synthetic=old.origin.synthetic or new.origin.synthetic,
        rows_read=old.origin.rows_read + new.origin.rows_read,
        rows_dropped=dict(dropped),
        reading={**new.origin.reading, **old.origin.reading},
    )
    catalogue = old.catalogue and replace(old.catalogue, first_update=old.catalogue.first_update or len(old))
    whole = replace(both.take(kept), origin=origin, titles=titles, catalogue=catalogue)
    return Combined(replace(whole, given_test=old.given_test), added)


def with_catalogue(log: Interactions, newer: Catalogue | None) -> Interactions:
    """The same events, with these items added or changed. It is `log` itself if that changes nothing."""
    if newer is None or newer is log.catalogue:
        return log
    if log.catalogue:
        merged = log.catalogue.updated(newer, len(log))
    elif log.item_ids.isin(newer.ids).mean() < 0.5:
        # Not the shop's whole range, then, but what is new in it.
        merged = replace(newer, added=newer.added * 0 + len(log))
    else:
        merged = newer
    if merged.same_as(log.catalogue):
        return log
    return replace(log, catalogue=merged, titles={**log.titles, **merged.titles}, event_titles=None)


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

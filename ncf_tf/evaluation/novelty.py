"""Whether unknown ids have taken the place of a log's usual ones, as when ids are respelled."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from ncf_tf.arrays import Ints
from ncf_tf.data import Interactions
from ncf_tf.data.dates import DAY, as_seconds
from ncf_tf.data.splitting import times_differ

STRETCHES = 7
"""A week of nights, so that its quietest day is among them."""
MARGIN, WIDE_MARGIN = 0.2, 0.5
"""How far above the usual share of unknown ids an extract may surely be.

The wide one is for a log that cannot show how fast ids arrive: one without times, or without its rare ids.
"""
FEWEST_UNKNOWN, MOST_FOR_ONE_ID = 10, 200


class Novelty(NamedTuple):
    """Each id counts once, so one best-selling launch or one large new customer is nothing unusual."""

    unknown: int
    known: int
    usual_share: float
    """Of unknown ids."""
    usual_known: int | None
    """How many known ids come back in such a stretch of time, at the least. None if times do not tell."""
    respelled: bool


def novelty(log: Interactions, fresh: Interactions, role: str) -> Novelty | None:
    """`role` is "users" or "items". None for an extract with too few ids to tell."""
    rows, (own, ids) = getattr(log, role), (getattr(each, f"{role[:-1]}_ids") for each in (log, fresh))
    # A day's events that all have one id come from a column that was filled down.
    constant = len(ids) == 1 and fresh.times is not None and len(np.unique(fresh.times)) >= MOST_FOR_ONE_ID
    if len(ids) < FEWEST_UNKNOWN and not constant:
        return None
    # What the catalogue lists is no surprise, though it has never sold.
    listed = fresh.catalogue.ids if role == "items" and fresh.catalogue else own[:0]
    is_unknown = (own.get_indexer(ids) < 0) & ~ids.isin(listed)
    unknown = int(is_unknown.sum())
    known, timed = len(ids) - unknown, times_differ(log.times)
    order = np.argsort(log.times, kind="stable") if timed else np.random.default_rng(0).permutation(len(log))  # type: ignore[arg-type]
    rows, first = rows[order], np.full(len(own), len(log))
    np.minimum.at(first, rows, np.arange(len(rows)))

    def are_new(start: int, stop: int) -> np.ndarray:
        return first[np.unique(rows[start:stop])] >= start

    rare = sum(count for reason, count in log.origin.rows_dropped.items() if "-events" in reason)
    # The median, so that one burst of newcomers does not make the next week's respelling look usual.
    shares = [are_new(*stretch).mean() for stretch in _last_rows(len(log), len(fresh))]
    usual = max(float(np.median(shares)), rare / (rare + len(log)))
    periods = _same_hours(log.times[order], fresh.times) if timed else ()  # type: ignore[index, arg-type]
    usual_known = min((int((~are_new(*stretch)).sum()) for stretch in periods), default=None)

    # The lower end of the share's exact 95% interval.
    least = special.betaincinv(unknown, known + 1, 0.025) if unknown >= FEWEST_UNKNOWN else 0
    unusual = least > usual + (MARGIN if timed and not rare else WIDE_MARGIN)
    # Newcomers come on top of the usual ids. Respelled ones come in their place.
    vanished = known < len(ids) / 10
    if usual_known:
        vanished = known < usual_known / 4 or usual_known - known > (unknown - usual * len(ids)) / 3
    if role == "items":
        # Another shop's rows may come beside the usual ones. Known users take a launch, and none of those.
        taken = np.unique(fresh.items[fresh.user_ids.isin(log.user_ids)[fresh.users]])
        vanished |= not is_unknown[taken].any()
    return Novelty(unknown, known, usual, usual_known, bool(constant or (unusual and vanished)))


def _last_rows(rows: int, size: int) -> list[tuple[int, int]]:
    """The last few stretches of `size` events. None is early in the log, when nearly every id is new."""
    size = max(1, min(size, rows // 2))
    return [(start, start + size) for start in range(rows - size, rows // 2 - 1, -size)[:STRETCHES]]


def _same_hours(times: Ints, fresh: Ints) -> Iterator[tuple[int, int]]:
    """The events of the log's last few stretches that are as long as the extract, at its time of day."""
    # One stray date must not make a day look like a year.
    start, end = np.quantile(fresh, [0.01, 0.99], method="nearest")
    seconds = as_seconds(float(end))
    day = DAY * round(end / seconds) if seconds else 0
    step = max(np.ceil((end - start) / day), 1) * day if day else end - start
    nearest = max(1, np.ceil((end - times[-1]) / step)) if step else 0
    for back in step * (nearest + np.arange(STRETCHES if step else 0)):
        first, last = np.searchsorted(times, start - back), np.searchsorted(times, end - back, "right")
        if len(times) // 2 <= first < last:
            yield int(first), int(last)

"""Measures how far new events have drifted from a log. The gate asks this, and no model is needed.

`novelty` finds ids that are now written differently. `affinity` finds items under the wrong users.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.dates import DAY, as_seconds
from ncf_tf.data.splitting import newest_rows, times_differ
from ncf_tf.evaluation.verdict import Interval, mean_interval

FEWEST_IDS = 10
"""Fewer users or items than this tell nothing."""
MOST_FOR_ONE_ID = 200
"""An id that has every event, at this many times, comes from a column that was filled down."""
STRETCHES = 7
"""A week of nights, so that its quietest day is among them."""
MARGIN, WIDE_MARGIN = 0.2, 0.5
"""How far above the usual share of unknown ids an extract may surely be.

The wide one is for a log that cannot show how fast ids arrive: one without times, or without its rare ids.
"""
MOST_EVENTS, MOST_NEIGHBOURS = 2_000, 100
USUAL_SHARE, REPEATS = 0.05, 0.01


class Novelty(NamedTuple):
    """An extract's ids. Each counts once, so one best-selling launch or large new customer is not unusual."""

    unknown: int
    known: int
    usual_share: float
    """Of unknown ids."""
    usual_known: int | None
    """How many known ids come back in such a stretch of time, at the least. None if times do not tell."""
    respelled: bool


def novelty(log: Interactions, fresh: Interactions, role: str) -> Novelty | None:
    """Whether unknown "users" or "items" have taken the place of the usual ones. None if too few to tell."""
    own, ids = (log.user_ids, fresh.user_ids) if role == "users" else (log.item_ids, fresh.item_ids)
    filled_down = len(ids) == 1 and fresh.times is not None and len(np.unique(fresh.times)) >= MOST_FOR_ONE_ID
    if len(ids) < FEWEST_IDS and not filled_down:
        return None
    is_unknown = own.get_indexer(ids) < 0
    if role == "items" and fresh.catalogue:
        is_unknown &= ~ids.isin(fresh.catalogue.ids)  # A listed item is no surprise, though it never sold.
    unknown = int(is_unknown.sum())
    known = len(ids) - unknown

    usual_share, usual_known = _usual_arrivals(log, getattr(log, role), fresh)
    rare = sum(count for reason, count in log.origin.rows_dropped.items() if "-events" in reason)
    usual_share = max(usual_share, rare / (rare + len(log)))
    margin = MARGIN if times_differ(log.times) and not rare else WIDE_MARGIN
    # The lower end of the share's exact 95% interval.
    least_share = special.betaincinv(unknown, known + 1, 0.025) if unknown >= FEWEST_IDS else 0
    unusual = least_share > usual_share + margin

    # Newcomers come on top of the usual ids. Respelled ones come in their place.
    if usual_known:
        surplus = unknown - usual_share * len(ids)
        vanished = known < usual_known / 4 or usual_known - known > surplus / 3
    else:
        vanished = known < len(ids) / 10
    if role == "items":
        # Another shop's rows may come beside the usual ones. Known users take a launch, and none of those.
        by_known_users = fresh.user_ids.isin(log.user_ids)[fresh.users]
        vanished |= not is_unknown[fresh.items[by_known_users]].any()
    return Novelty(unknown, known, usual_share, usual_known, bool(filled_down or (unusual and vanished)))


def _usual_arrivals(log: Interactions, rows: Ints, fresh: Interactions) -> tuple[float, int | None]:
    """`Novelty.usual_share` and `usual_known`, from the log's last few stretches like the extract."""
    times = log.times if times_differ(log.times) else None
    if times is None:
        order = np.random.default_rng(0).permutation(len(log))
    else:
        order = np.argsort(times, kind="stable")
    rows = rows[order]
    first_seen = np.full(rows.max() + 1, len(log))
    np.minimum.at(first_seen, rows, np.arange(len(rows)))

    def are_new(start: int, stop: int) -> np.ndarray:
        return first_seen[np.unique(rows[start:stop])] >= start

    # The median, so that one burst of newcomers does not make the next week's respelling look usual.
    share = float(np.median([are_new(*stretch).mean() for stretch in _last_rows(len(log), len(fresh))]))
    if times is None or fresh.times is None:
        return share, None
    known = [int((~are_new(*stretch)).sum()) for stretch in _same_hours(times[order], fresh.times)]
    return share, min(known, default=None)


def _last_rows(rows: int, size: int) -> list[tuple[int, int]]:
    """The last few stretches of `size` events. None is early in the log, when nearly every id is new."""
    size = max(1, min(size, rows // 2))
    return [(start, start + size) for start in range(rows - size, rows // 2 - 1, -size)[:STRETCHES]]


def _same_hours(times: np.ndarray, fresh: np.ndarray) -> Iterator[tuple[int, int]]:
    """The events of the log's last few stretches that are as long as the extract, at its time of day."""
    # One stray date must not make a day look like a year.
    start, end = np.quantile(fresh, [0.01, 0.99], method="nearest")
    step = end - start
    if seconds := as_seconds(float(end)):
        day = DAY * round(end / seconds)  # In the log's own unit.
        step = max(np.ceil(step / day), 1) * day
    if not step:
        return
    nearest = max(1, np.ceil((end - times[-1]) / step))
    for back in step * (nearest + np.arange(STRETCHES)):
        first, last = np.searchsorted(times, start - back), np.searchsorted(times, end - back, "right")
        if len(times) // 2 <= first < last:
            yield int(first), int(last)


def affinity(log: Interactions, fresh: Interactions) -> Interval | None:
    """How often an item suits the user who took it better than it suits another user of the new events.

    Where items were dealt out at random, the figure is 0.5. Each item counts once, so a sale of a few
    changes little. None if there are too few known users or items to tell.
    """
    rng = np.random.default_rng(0)
    users = log.user_ids.get_indexer(fresh.user_ids)[fresh.users]
    items = log.item_ids.get_indexer(fresh.item_ids)[fresh.items]
    rows = rng.permutation(np.flatnonzero((users >= 0) & (items >= 0)))[:MOST_EVENTS]
    users, user_of = np.unique(users[rows], return_inverse=True)
    items, item_of = np.unique(items[rows], return_inverse=True)
    if min(len(users), len(items)) < FEWEST_IDS:
        return None

    suits = _suitability(log.histories, items, users, rng)
    wins = np.sign(suits[item_of, user_of][:, None] - suits[item_of])
    # The rival is the user of another event, so that heavy users count alike on both sides.
    share = (1 + wins @ np.bincount(user_of) / len(rows)) / 2
    by_item = mean_interval(np.bincount(item_of, share) / np.bincount(item_of))
    by_user = mean_interval(np.bincount(user_of, share) / np.bincount(user_of))
    # One user's events are alike, so a few users say little however many items they take.
    margin = max(by_item.high - by_item.low, by_user.high - by_user.low) / 2
    return Interval(by_item.mean, by_item.mean - margin, by_item.mean + margin)


def _suitability(histories: Histories, items: Ints, users: Ints, rng: np.random.Generator) -> Floats:
    """[items, users]: how like the user's history is to those of the item's earlier users.

    One who has the item already suits it best or, if nobody takes an item twice, least.
    """
    lengths = np.maximum(histories.lengths, 1).astype(np.float32)
    matrix = histories.matrix(np.repeat(lengths**-0.5, histories.lengths))
    takers = sparse.csr_array(matrix[:, items].T)
    has = takers[:, users].toarray() > 0
    # A sample of a popular item's users says as much as all of them.
    counts = np.diff(takers.indptr)
    takers.data *= rng.random(takers.nnz) * np.repeat(counts, counts) < MOST_NEIGHBOURS
    takers.eliminate_zeros()
    suits = (takers @ matrix @ matrix[users].T).toarray()
    items_repeat = (histories.counts > 1).mean() > REPEATS
    suits += has * (suits.max() + 1) * (1 if items_repeat else -1)

    # Every item would suit a heavy user.
    ranks = pd.DataFrame(suits).rank(axis=1).to_numpy()
    return ranks - ranks.mean(0)


def usual_affinity(log: Interactions) -> Interval | None:
    """The `affinity` of the log's own newest events."""
    share = min(0.2, max(USUAL_SHARE, MOST_EVENTS / len(log)))
    newest = newest_rows(log, share, seed=0, whole_users=False)
    earlier = replace(log.take(~newest), catalogue=None)
    return affinity(earlier, log.take(newest)) if len(earlier) else None

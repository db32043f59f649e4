"""Whether an extract brings far more unknown ids than its log usually does, as when ids are respelled."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ

STRETCHES = 4
MARGIN = 0.2
"""How far above the usual share of unknown ids an extract may surely be."""
WIDE_MARGIN = 0.5
"""For a log that cannot show how fast ids arrive: one without times, or without its rare ids."""
FEWEST_UNKNOWN = 10


class Novelty(NamedTuple):
    role: str
    unknown: int
    ids: int
    usual: float
    example: str
    known_example: str


def unusual_novelty(log: Interactions, fresh: Interactions) -> Novelty | None:
    """Each id counts once, so one best-selling launch or one large new customer is nothing unusual."""
    rare = sum(count for reason, count in log.origin.rows_dropped.items() if "-events" in reason)
    if log.times is not None and times_differ(log.times):
        order, margin = np.argsort(log.times, kind="stable"), WIDE_MARGIN if rare else MARGIN
    else:
        order, margin = np.random.default_rng(0).permutation(len(log)), WIDE_MARGIN
    sides = {
        "item": (log.item_ids, log.items, fresh.item_ids),
        "user": (log.user_ids, log.users, fresh.user_ids),
    }
    for role, (known, rows, ids) in sides.items():
        # What the catalogue lists is no surprise, though it has never sold.
        listed = fresh.catalogue.ids if role == "item" and fresh.catalogue else known[:0]
        unknown = ids[(known.get_indexer(ids) < 0) & ~ids.isin(listed)]
        if len(unknown) < FEWEST_UNKNOWN:
            continue
        usual = max(_usual_share(rows[order], len(fresh)), rare / (rare + len(log)))
        # The lower end of the share's exact 95% interval.
        least = special.betaincinv(len(unknown), len(ids) - len(unknown) + 1, 0.025)
        if least > usual + margin:
            return Novelty(role, len(unknown), len(ids), usual, unknown[0], known[0])
    return None


def _usual_share(rows: np.ndarray, size: int) -> float:
    """The highest share of first-time ids in the log's last few stretches of `size` events."""
    first = np.full(rows.max() + 1, len(rows))
    np.minimum.at(first, rows, np.arange(len(rows)))
    half = len(rows) // 2
    size = max(1, min(size, half))
    # Early in any log, nearly every id is new.
    starts = range(len(rows) - size, half - 1, -size)[:STRETCHES]
    return max(float((first[np.unique(rows[start : start + size])] >= start).mean()) for start in starts)

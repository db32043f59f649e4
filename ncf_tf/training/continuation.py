"""How a trained network goes on with a log that holds its rows and more."""

import math

import numpy as np

from ncf_tf.arrays import NONE, Bools, Ints, blocks
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.evaluation.validation import ValidationStats
from ncf_tf.networks.network import Network
from ncf_tf.training.session import Session

CONTINUATION_SHARE = 0.125
"""Of the epochs that training needed."""
CONTINUATION_RATE = 0.5
"""Of the learning rate."""
SLOWEST_PACE = 0.4
"""However few the new rows, this much of that rate is left, so that a new user or item is learned."""
CATCH_UP = 2
"""Extra times that an epoch shows a new pair, since it missed every epoch that the old ones had."""
SLOW_CATCH_UP = 3
"""At that pace they need this many times the epochs. Without L2 and averaging, those would overfit."""
RECENT_CATCH_UP = 15
"""The same for pairs that are also their users' newest, and so say most about what comes next."""
HALF_LIFE = 5
"""In items. A user's next newest pairs say much too, and get extra times that halve at this pace."""
MOSTLY = 0.8


def plan_continuation(
    old: Interactions,
    new: Interactions,
    session: Session,
    validation_stats: ValidationStats,
    epochs_needed: int,
    catch_up: bool,
) -> tuple[int, float, Ints]:
    """Go over all rows for a short time, the new ones more often.

    Args:
        old, new: The log that was learned, and the one to learn.
        validation_stats: What the validation rows were like.
        epochs_needed: By training, to reach its best.
        catch_up: Whether new pairs are oversampled even where they are not the newest.

    Returns:
        The epochs, the share of the learning rate, and the pairs to oversample.
    """
    is_new = new_pairs(old, new)
    newest = session.recency and are_newest(old, new, is_new)
    oversampled = (
        oversampled_pairs(new, is_new, newest, validation_stats, session.epoch_pairs)
        if newest or catch_up
        else NONE
    )
    # Averaging saves about half of the epochs, and a continuation has no average.
    needed = epochs_needed * (2 if session.average else 1)
    if session.average and catch_up and not newest:
        needed *= SLOW_CATCH_UP
    epochs, pace = continuation_schedule(needed, len(new) - len(old), validation_stats)
    if session.continuation:
        epochs, pace = session.continuation, 1
    return epochs, CONTINUATION_RATE * pace, oversampled


def _places(old: Interactions, new: Interactions) -> dict[str, Ints]:
    return {"user": new.user_ids.get_indexer(old.user_ids), "item": new.item_ids.get_indexer(old.item_ids)}


def copy_weights(old: Network, old_log: Interactions, new: Network, new_log: Interactions) -> None:
    """Put the old weights into a network with more rows. A new user or item starts near the average one."""
    places = _places(old_log, new_log)
    # Features may have come or gone with a catalogue, and their layers with them.
    for name in old.weights.keys() & new.weights.keys() - set(new.given):
        values = old.weights[name].numpy()
        if name in new.tables:
            table, rows = new.weights[name].numpy() + values.mean(0), places[new.tables[name]]
            table[rows[rows >= 0]] = values[: len(rows)][rows >= 0]
            values = table
        new.weights[name].assign(values)


def continuation_schedule(
    epochs_needed: int, new_events: int, validation_stats: ValidationStats
) -> tuple[int, float]:
    """The epochs of a continuation, and a factor for its rate.

    It shrinks with fewer new events than validation held out: in full every night, it would overfit.
    """
    full = max(math.ceil(epochs_needed * CONTINUATION_SHARE), 1)
    wanted = full * min(new_events / (MOSTLY * validation_stats.events), 1)
    epochs = max(round(wanted), 1)
    return epochs, float(np.clip(wanted / epochs, SLOWEST_PACE, 1))


def new_pairs(old: Interactions, new: Interactions) -> Bools:
    """For each entry of the new log's histories, whether the old log lacks it."""
    places, width = _places(old, new), len(new.item_ids)
    # Vocabularies are sorted, so the old pairs are still in order.
    before = np.repeat(places["user"] * width, old.histories.lengths)
    before += places["item"].astype(np.int32)[old.histories.items]
    after = np.repeat(np.arange(len(new.user_ids)) * width, new.histories.lengths)
    after += new.histories.items
    parts = (after[rows] for rows in blocks(len(after), 4))  # Each copy of a long log counts in memory.
    return np.concatenate([before.take(np.searchsorted(before, part), mode="clip") != part for part in parts])


def are_newest(old: Interactions, new: Interactions, is_new: Bools) -> bool:
    """Whether the new pairs mostly come after everything that their users had in the old log."""
    histories = new.histories
    if old.times is None or histories.times is None or not times_differ(new.times) or not is_new.any():
        return False
    newest = np.full(histories.n_users, -np.inf)
    np.maximum.at(newest, _places(old, new)["user"][old.users], old.times)
    return bool(np.mean(histories.times[is_new] >= newest[histories.users[is_new]]) >= MOSTLY)


def oversampled_pairs(
    log: Interactions,
    is_new: Bools,
    newest: bool,
    validation_stats: ValidationStats,
    epoch_pairs: int | None = None,
) -> Ints:
    """The new pairs, once for each extra time that an epoch shows them, up to doubling the epoch."""
    most = RECENT_CATCH_UP if newest else CATCH_UP
    old, times = int((~is_new).sum()), log.histories.times
    old, added = min(old, epoch_pairs or old), np.flatnonzero(is_new)
    if newest and validation_stats.is_future and times is not None and len(added) < old // max(most, 1):
        # One night's pairs alone would swing the model their way, so the next newest join them.
        added = np.sort(np.argsort(np.where(is_new, -np.inf, -times), kind="stable")[: old // max(most, 1)])
    again = np.tile(added.astype(np.int32), np.clip(old // max(len(added), 1), CATCH_UP, most))
    if newest and not validation_stats.is_future:
        return np.concatenate([again, _next_newest(log.histories, is_new, room=old - len(again))])
    return again


def _next_newest(histories: Histories, is_new: Bools, room: int) -> Ints:
    """At most `room` extra times for the old pairs that came shortly before their users' new ones."""
    assert histories.ages is not None
    users = histories.users
    entries = np.flatnonzero(np.isin(users, users[is_new]) & ~is_new).astype(np.int32)
    times = RECENT_CATCH_UP * np.exp2(-histories.ages[entries] / HALF_LIFE)
    times *= np.clip(room / max(times.sum(), 1), 0, 1)
    return np.repeat(entries, times.astype(int))

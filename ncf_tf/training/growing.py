"""Carries a trained model over to a log that holds its rows and more."""

import numpy as np

from ncf_tf.common.arrays import Ints
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import TIME_SHARE
from ncf_tf.models.graph import Graph

CATCH_UP = 2
"""Extra times that an epoch shows a new pair, since it missed every epoch that the old ones had."""
FAVOUR = 15
"""The same for pairs that are also the newest, and so say most about what comes next."""
NEARLY_ALL = 0.8
"""A split holds out only about its share, and its continuation must not shrink for that."""


def _places(old: Interactions, new: Interactions) -> dict[str, Ints]:
    return {"user": new.user_ids.get_indexer(old.user_ids), "item": new.item_ids.get_indexer(old.item_ids)}


def grown_weights(
    old: Graph, old_log: Interactions, new: Graph, new_log: Interactions
) -> dict[str, np.ndarray]:
    """The old weights in the new graph's shapes. A new user or item starts near the average one."""
    places, weights = _places(old_log, new_log), old.values()
    for name, side in new.table_sides.items():
        table = new.weights[name].numpy()
        table += weights[name].mean(0)
        table[places[side]] = weights[name]
        weights[name] = table
    return weights


def news(old: Interactions, new: Interactions) -> float:
    """How much the new log adds: 1 for about as many events as a split holds out, or more."""
    held_out = len(old.user_ids) if new.split == "leave-one-out" else len(old) * TIME_SHARE
    return min((len(new) - len(old)) / (NEARLY_ALL * held_out), 1)


def catch_up(old: Interactions, new: Interactions, favour: bool) -> Ints:
    """The new log's new pairs, once for each extra time. Favouring stops where it would double an epoch.

    Under a time split, the next newest pairs fill what is left of that.
    """
    places, width = _places(old, new), len(new.item_ids)
    # Vocabularies are sorted, so the old pairs are still in order.
    before = places["user"][old.histories.users] * width + places["item"][old.histories.items]
    after = new.histories.users.astype(np.int64) * width + new.histories.items
    is_new = np.ones(len(after), bool)
    is_new[np.searchsorted(after, before)] = False
    times, least = new.histories.times, len(before) // FAVOUR
    if favour and new.split == "time" and times is not None and is_new.sum() < least:
        # One night's pairs alone would swing the model their way, and undo the nights before.
        is_new[np.argsort(np.where(is_new, -np.inf, -times), kind="stable")[:least]] = True
    added = np.flatnonzero(is_new).astype(np.int32)
    return np.tile(
        added, np.clip(len(before) // max(len(added), 1), CATCH_UP, FAVOUR if favour else CATCH_UP)
    )

"""Sorting and grouping of event arrays. Keys are packed into one integer, which NumPy sorts fastest."""

from collections.abc import Sequence

import numpy as np

from ncf_tf.arrays import Floats, Ints


def event_order(users: Ints, items: Ints, values: Sequence[Floats]) -> Ints:
    """Return the positions that sort events by user, then item, then each of `values`."""
    pairs = _pack(users, items)
    order = np.arange(len(pairs)) if (pairs[1:] >= pairs[:-1]).all() else np.argsort(pairs)
    pairs = pairs[order]
    # Only repeated pairs need the slow sort on several keys.
    same = pairs[1:] == pairs[:-1]
    if values and same.any():
        repeated = np.flatnonzero(np.append(same, False) | np.append(False, same))
        events = order[repeated]
        keys = [column[events] for column in reversed(values)]
        order[repeated] = events[np.lexsort([*keys, pairs[repeated]])]
    return order


def order_within(groups: Ints, values: Floats) -> Ints:
    """Return the positions that sort by group, then by value. Ties come in no stated order."""
    ranks = np.empty(len(values), np.int32)
    ranks[np.argsort(values)] = np.arange(len(values), dtype=np.int32)
    return np.argsort(_pack(groups, ranks))


def run_starts(*columns: Ints | Floats) -> Ints:
    """Return the positions at which any of the columns differs from the row before."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def _pack(major: Ints, minor: Ints) -> Ints:
    packed = major.astype(np.int64)
    packed <<= 32
    packed |= minor
    return packed

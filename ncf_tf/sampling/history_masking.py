"""Ways to mask users' histories: one part is shown to a model, and it must predict the other."""

from typing import NamedTuple

import numpy as np

from ncf_tf import constants
from ncf_tf.arrays import NONE, Bools, Floats, Ints, row_entries
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.histories import run_starts

NEGLIGIBLE = 2.0**-6


class Entries(NamedTuple):
    """Items, each with its user's place in the batch, in the order of those places."""

    rows: Ints
    items: Ints
    values: Floats

    def where(self, keep: np.ndarray) -> "Entries":
        return Entries(self.rows[keep], self.items[keep], self.values[keep])


class Masked(NamedTuple):
    shown: Entries
    """Values are strengths."""
    ages: Floats
    counts: Floats
    targets: Entries
    """Values are relative weights."""
    hidden: Ints | None = None
    """The entries of the histories that item towers may not see."""
    may_repeat: Bools | None = None
    """The users whose shown items may be targets too, if there are any."""


class RandomMask:
    """Hides a random part of each history."""

    def __init__(self, histories: Histories, oversampled: Ints = NONE) -> None:
        """As a target, an entry counts once more for each listing in `oversampled`."""
        self._histories = histories
        self._weights = 1 + np.bincount(oversampled, minlength=len(histories.items)).astype(np.float32)

    def __call__(self, users: Ints, rng: np.random.Generator) -> Masked:
        histories = self._histories
        rows, entries = row_entries(histories.indptr, users)
        hide = rng.random(len(entries), np.float32) < constants.HIDDEN_SHARE
        # One entry is always hidden and, where there is another, that one is always shown.
        lengths = histories.indptr[users + 1] - histories.indptr[users]
        starts, chosen = np.cumsum(lengths) - lengths, rng.integers(lengths)
        hide[starts + (chosen + rng.integers(1, np.maximum(lengths, 2))) % lengths] = False
        hide[starts + chosen] = True
        whole = Entries(rows, histories.items[entries], histories.strengths[entries])
        targets = Entries(rows[hide], whole.items[hide], self._weights[entries[hide]])
        counts = histories.counts[entries[~hide]].astype(np.float32)
        return Masked(whole.where(~hide), np.zeros_like(counts), counts, targets, entries[hide])


class FutureMask:
    """Cuts each history at a random moment, shows what came before and asks for what came next."""

    def __init__(self, log: Interactions, whole_baskets: bool, repeats: bool) -> None:
        assert log.times is not None
        self._whole_baskets, self._repeats = whole_baskets, repeats
        order = log.order()
        order = order[log.liked[order]]
        order = order[run_starts(log.users[order], log.items[order], log.times[order])]
        users, items, times = log.users[order], log.items[order], log.times[order]
        firsts = run_starts(users, items)
        pair = _run_numbers(firsts, len(order))
        by_time = np.lexsort((times, users))
        place = np.empty(len(order), np.int32)
        place[by_time] = np.arange(len(order))
        again = np.append(pair[1:] == pair[:-1], False)
        self._to_next = np.where(again, np.roll(place, -1) - place, 0)[by_time]
        """How many of the user's occasions later the same item comes again; 0 for never."""
        self._count = (np.arange(len(order)) - firsts[pair] + 1).astype(np.float32)[by_time]
        self._items, self._strengths = items[by_time], log.histories.strengths[pair[by_time]]
        self._moment = _run_numbers(run_starts(users[by_time], times[by_time]), len(order))
        self._indptr = np.searchsorted(users, np.arange(len(log.user_ids) + 1))

    def __call__(self, users: Ints, rng: np.random.Generator) -> Masked:
        rows, events = row_entries(self._indptr, users)
        starts, ends = self._indptr[users], self._indptr[users + 1]
        lengths = ends - starts
        pivots = np.minimum(starts + rng.integers(1, np.maximum(lengths, 2)), ends - 1)
        moments, cut = self._moment[events], self._moment[pivots]
        at_first = cut == self._moment[starts]
        tied_before = rng.random(len(users)) * (at_first | (not self._whole_baskets))
        coins, cuts = rng.random(len(events), np.float32), np.repeat(cut, lengths)
        before, tied = moments < cuts, np.flatnonzero(moments == cuts)
        before[tied] = coins[tied] < tied_before[rows[tied]]
        firsts = np.cumsum(lengths) - lengths
        before[firsts] = True
        before[firsts + pivots - starts] = False

        # Of an item that comes several times, the last before the cut is shown, and only the first is new.
        repeated = np.flatnonzero(self._to_next[events] > 0)
        following = repeated + self._to_next[events[repeated]]
        shown, asked = before.copy(), ~before
        shown[repeated] &= ~before[following]
        asked[following] = False
        if self._repeats:
            # Within a first basket nothing can come again, which says nothing about later baskets.
            asked[following[shown[repeated] & ~at_first[rows[repeated]]]] = True

        distance = _places(rows[asked], moments[asked])[0]
        near = distance < -constants.LOOK_AHEAD * np.log2(NEGLIGIBLE)
        wanted, weights = np.flatnonzero(asked)[near], np.exp2(-distance[near] / constants.LOOK_AHEAD)
        past_rows, past = rows[shown], events[shown]
        _, ties, newer = _places(past_rows, moments[shown])
        strengths = self._strengths[past] * (rng.random(len(past), np.float32) >= constants.HISTORY_DROPOUT)
        return Masked(
            Entries(past_rows, self._items[past], strengths),
            (newer + (ties - 1) / 2).astype(np.float32),
            self._count[past],
            Entries(rows[wanted], self._items[events[wanted]], weights),
            may_repeat=~at_first if self._repeats else None,
        )


def _run_numbers(starts: Ints, length: int) -> Ints:
    return np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(starts, append=length))


def _places(rows: Ints, moments: Ints) -> tuple[Ints, Ints, Ints]:
    """For entries in order, how many in the same row are earlier, at the same moment, and later."""
    starts = run_starts(rows, moments)
    sizes = np.diff(starts, append=len(rows))
    in_row = np.bincount(rows)
    earlier = np.repeat(starts - (np.cumsum(in_row) - in_row)[rows[starts]], sizes)
    ties = np.repeat(sizes, sizes)
    return earlier, ties, in_row[rows] - earlier - ties

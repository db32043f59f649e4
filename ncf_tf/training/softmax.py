"""Batches of users, each with part of their history to predict by a softmax over shared candidates."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import NONE, Bools, Floats, Ints, row_entries
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.histories import run_starts
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import SettingsError
from ncf_tf.networks.network import Batch
from ncf_tf.networks.rows import Audiences, SparseRows, from_numpy, matrix_reach
from ncf_tf.training.sampler import Sampler, Shard, prefetched

EXCLUDED = -1e9
FEWEST_STEPS = 40
"""In an epoch, so that a small log does not spend its time on validation."""
PAIRS_PER_DRAW = 16
"""An epoch draws a user for about this many pairs in the log."""
TARGETS_PER_USER = 6
"""When the softmax is sampled."""
HIDDEN_SHARE = 0.4
"""Of a history with no order."""
HISTORY_DROPOUT = 0.2
"""Of the past of a history in order."""
LOOK_AHEAD = 3.0
"""A target this many items past the cut counts half."""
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
        self._weights *= 1 if histories.weights is None else histories.weights

    def __call__(self, users: Ints, rng: np.random.Generator) -> Masked:
        histories = self._histories
        rows, entries = row_entries(histories.indptr, users)
        hide = rng.random(len(entries), np.float32) < HIDDEN_SHARE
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
        self._weights = None if log.histories.weights is None else log.histories.weights[pair[by_time]]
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
        near = distance < -LOOK_AHEAD * np.log2(NEGLIGIBLE)
        wanted, weights = np.flatnonzero(asked)[near], np.exp2(-distance[near] / LOOK_AHEAD)
        weights *= 1 if self._weights is None else self._weights[events[wanted]]
        past_rows, past = rows[shown], events[shown]
        _, ties, newer = _places(past_rows, moments[shown])
        strengths = self._strengths[past] * (rng.random(len(past), np.float32) >= HISTORY_DROPOUT)
        return Masked(
            Entries(past_rows, self._items[past], strengths),
            (newer + (ties - 1) / 2).astype(np.float32),
            self._count[past],
            Entries(rows[wanted], self._items[events[wanted]], weights),
            may_repeat=~at_first if self._repeats else None,
        )


def softmax_cross_entropy(scores: tf.Tensor, temperature: float, batch: Mapping[str, Any]) -> tf.Tensor:
    """-Σ target * log softmax(scores / temperature + correction + offset), over users and candidates [B, C].

    `correction` [C] is for the chance that a candidate was sampled, and the sparse `offset` takes items out
    of a user's softmax. A user's sparse `target` adds up to their `weight`.
    """
    offset, target = batch["offset"], batch["target"]

    # The gradient is softmax - target. Left to TensorFlow, it would take several more passes over [B, C].
    @tf.custom_gradient
    def loss(scores: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        logits = scores * (1 / temperature) + batch["correction"]
        chances = tf.nn.softmax(tf.sparse.add(logits, offset))
        total = -tf.reduce_sum(target.values * tf.math.log(tf.gather_nd(chances, target.indices) + 1e-37))

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            scale = upstream / temperature
            expected = chances * (scale * batch["weight"][:, None])
            return tf.sparse.add(expected, target.with_values(-scale * target.values))

        return total, gradient

    return loss(scores)


class HiddenItems(Sampler):
    """Predict a random part of each history from the rest.

    A batch has sparse `history` rows, candidates `item` [1, C], and what `softmax_cross_entropy` reads.

    A small catalogue is the candidate set itself. Of a large one, a step takes its users' targets and a
    uniform sample. Other users' candidates get a correction of -log(their chance to be there), so that the
    softmax estimates the one over all items.
    """

    def prepare(self, log: Interactions) -> None:
        if "user" in self.inputs:
            raise SettingsError(f"{type(self).__name__} needs a network that reads `history`, not `user`.")
        histories, self._mask = self.histories, self.masking(log)
        self._audiences = Audiences(histories) if "audience" in self.inputs else None
        self._active = np.flatnonzero(histories.lengths)
        users = len(self._active)
        self.batch_size = min(self.session.batch_size or int(np.clip(users // 8, 32, 512)), users)
        self.rate_scale = math.sqrt(np.clip(self.batch_size / 32, 1, 16))
        self._steps_per_pass = -(-users // self.batch_size)
        passes = -(-len(histories.items) // (users * PAIRS_PER_DRAW))
        self.steps = self._steps_per_pass * max(passes, -(-FEWEST_STEPS // self._steps_per_pass))
        self.count = self.steps * self.batch_size
        self._candidates = min(histories.n_items, self.batch_size * (TARGETS_PER_USER + self.negatives))
        self.table_rows = matrix_reach(histories, self.batch_size, self._candidates)
        as_target = np.repeat(
            TARGETS_PER_USER / np.maximum(histories.lengths, TARGETS_PER_USER), histories.lengths
        )
        self._target_share = np.bincount(histories.items, as_target, histories.n_items) / as_target.sum()
        self._order: tuple[tuple[int, ...], Ints] = ((), NONE)

    def masking(self, log: Interactions) -> RandomMask | FutureMask:
        """What decides the part that is shown, and the part to predict."""
        return RandomMask(self.histories, self.oversampled)

    @staticmethod
    def activations(log: Interactions, negatives: int, batch_size: int, width: int) -> int:
        users = min(batch_size, len(log.user_ids))
        return 4 * users * min(len(log.item_ids), users * (TARGETS_PER_USER + negatives))

    def batches(self, shard: Shard = dict) -> tf.data.Dataset:
        candidates = self._candidates
        sparse = {"history": self.histories.n_items, "target": candidates, "offset": candidates}
        if self._audiences:
            sparse["audience"] = self.histories.n_users
        dense = {
            "item": tf.TensorSpec([1, candidates], tf.int32),
            "correction": tf.TensorSpec([candidates]),
            "weight": tf.TensorSpec([self.batch_size]),
        }

        def batch(step: tf.Tensor) -> Batch:
            made = shard(from_numpy(self._draw, [self.seed.read_value(), step], sparse=sparse, dense=dense))
            return {
                **made,
                "user_slot": tf.range(len(made["weight"])),
                "item_slot": tf.range(candidates)[None],
            }

        return prefetched(tf.data.Dataset.range(self.steps).map(batch))

    def _users(self, seed: Ints, step: int) -> Ints:
        sweep, place = divmod(step, self._steps_per_pass)
        key, order = self._order
        if key != (*seed, sweep):
            key = (*seed, sweep)
            order = np.random.default_rng([*key, 0]).permutation(self._active)
            self._order = key, order
        return order.take(np.arange(self.batch_size) + place * self.batch_size, mode="wrap")

    def _draw(self, seed: Ints, step: int) -> dict[str, Any]:
        rng = np.random.default_rng([*seed, step, 1])
        masked = self._mask(self._users(seed, int(step)), rng)
        targets, left_out = self._thin(masked.targets, rng)
        candidates, correction = self._sample(targets, rng)
        slots = np.full(self.histories.n_items, -1, np.int32)
        slots[candidates] = np.arange(len(candidates))

        def as_candidates(*groups: tuple[Entries, Floats | float]) -> SparseRows:
            filled = [e._replace(values=np.broadcast_to(value, len(e.rows))) for e, value in groups]
            rows, items, values = (np.concatenate(column) for column in zip(*filled, strict=True))
            return SparseRows.of(*Entries(rows, slots[items], values).where(slots[items] >= 0), shape)

        shape = (self.batch_size, len(candidates))
        totals = np.bincount(targets.rows, targets.values, self.batch_size)
        owned = masked.shown
        if masked.may_repeat is not None:
            owned = owned.where(~masked.may_repeat[owned.rows])
        return {
            "history": SparseRows.of(*masked.shown, (self.batch_size, self.histories.n_items)),
            "ages": masked.ages,
            "counts": masked.counts,
            "audience": self._audiences and self._audiences.of(candidates, masked.hidden),
            "item": candidates[None].astype(np.int32),
            "correction": correction.astype(np.float32),
            "target": as_candidates((targets, targets.values / totals[targets.rows])),
            "offset": as_candidates(
                (owned, EXCLUDED), (left_out, EXCLUDED), (targets, -correction[slots[targets.items]])
            ),
            "weight": (totals > 0).astype(np.float32),
        }

    def _thin(self, targets: Entries, rng: np.random.Generator) -> tuple[Entries, Entries]:
        """Return the targets to use, the heaviest of each user, and those left out."""
        keep = np.ones(len(targets.rows), bool)
        if self._candidates < self.histories.n_items:
            order = np.lexsort((rng.random(len(keep)), -targets.values, targets.rows))
            keep[order] = (
                np.arange(len(keep)) - np.searchsorted(targets.rows, targets.rows) < TARGETS_PER_USER
            )
        return targets.where(keep), targets.where(~keep)

    def _sample(self, targets: Entries, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Return the step's candidates, and the correction of each."""
        n_items = self.histories.n_items
        if self._candidates == n_items:
            return np.arange(n_items), np.zeros(n_items)
        needed = np.unique(targets.items)
        drawn = rng.choice(n_items, self._candidates, replace=False)
        drawn = drawn[~np.isin(drawn, needed)][: self._candidates - len(needed)]
        candidates = np.concatenate([needed, drawn])
        no_target = np.exp(-len(targets.items) * self._target_share[candidates])
        return candidates, -np.log1p(-no_target * (1 - len(drawn) / (n_items - len(needed))))


class NextItems(HiddenItems):
    """Predict what came next from what came before. In a log with no order, that is `HiddenItems`."""

    def masking(self, log: Interactions) -> RandomMask | FutureMask:
        if not times_differ(log.times):
            return super().masking(log)
        return FutureMask(log, self.whole_baskets, log.lists_own(self.session.allow_repeats))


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

"""Batches of users whose histories are divided, for a softmax over shared candidates."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.models.inputs import Audiences, SparseRows, history_inputs
from ncf_tf.training.divisions import Division, Entries
from ncf_tf.training.examples import Examples, Shard, from_numpy, matrix_reach, prefetched

Divider = Callable[[Ints, np.random.Generator], Division]

TARGETS_PER_USER = 6
"""When the softmax is sampled."""
PAIRS_PER_DRAW = 16
"""An epoch draws a user for about this many pairs in the log."""
EXCLUDED = -1e9


class Lists(Examples):
    """Batches of sparse `history` rows, candidates `item` [1, C], and `target` and `offset` [B, C].

    A small catalogue is the candidate set itself. Of a large one, a step takes its users' targets and a
    uniform sample. Other users' candidates get an offset of -log(their chance to be there), so that the
    softmax estimates the one over all items.
    """

    grace_steps = 200

    def __init__(
        self,
        histories: Histories,
        divide: Divider,
        negatives: int,
        batch_size: int | None,
        *,
        audiences: bool,
    ) -> None:
        super().__init__()
        self._histories, self._divide = histories, divide
        self._audiences = Audiences(histories) if audiences else None
        users = histories.n_users
        self.batch_size = min(batch_size or int(np.clip(users // 8, 32, 512)), users)
        self.rate_scale = math.sqrt(np.clip(self.batch_size / 32, 1, 16))
        self._steps_per_pass = -(-users // self.batch_size)
        passes = -(-len(histories.items) // (users * PAIRS_PER_DRAW))
        self.steps = self._steps_per_pass * max(passes, -(-40 // self._steps_per_pass))
        self.count = self.steps * self.batch_size
        self._candidates = min(histories.n_items, self.batch_size * (TARGETS_PER_USER + negatives))
        self.table_rows = matrix_reach(histories, self.batch_size, self._candidates)
        as_target = np.repeat(np.minimum(1, TARGETS_PER_USER / histories.lengths), histories.lengths)
        self._target_share = np.bincount(histories.items, as_target, histories.n_items) / as_target.sum()
        self._order: tuple[tuple[int, ...], Ints] = ((), np.empty(0, int))

    def batches(self, shard: Shard) -> tf.data.Dataset:
        rows, candidates = len(shard.places(self.batch_size)), self._candidates
        sparse = {"history": self._histories.n_items, "target": candidates, "own": candidates}
        if self._audiences:
            sparse["audience"] = self._histories.n_users
        dense = {
            "item": tf.TensorSpec([1, candidates], tf.int32),
            "correction": tf.TensorSpec([candidates]),
            "weight": tf.TensorSpec([rows]),
            "ages": tf.TensorSpec([None]),
            "counts": tf.TensorSpec([None]),
        }

        def batch(step: tf.Tensor) -> dict[str, Any]:
            arguments = [self._seed.read_value(), step]
            made = from_numpy(partial(self._draw, shard=shard), arguments, sparse=sparse, dense=dense)
            own, target = made.pop("own"), made["target"]
            offset = tf.tile(made.pop("correction")[None], [rows, 1])
            made["offset"] = tf.tensor_scatter_nd_update(offset, own.indices, own.values)
            made["target"] = tf.scatter_nd(target.indices, target.values, [rows, candidates])
            made |= history_inputs(made["history"], made.pop("ages"), made.pop("counts"))
            return made | {"user_slot": tf.range(rows), "item_slot": tf.range(candidates)[None]}

        return prefetched(tf.data.Dataset.range(self.steps).map(batch))

    def _users(self, seed: Ints, step: int) -> Ints:
        sweep, place = divmod(step, self._steps_per_pass)
        key, order = self._order
        if key != (*seed, sweep):
            key = (*seed, sweep)
            order = np.random.default_rng([*key, 0]).permutation(self._histories.n_users)
            self._order = key, order
        return order.take(np.arange(self.batch_size) + place * self.batch_size, mode="wrap")

    def _draw(self, seed: Ints, step: int, shard: Shard) -> dict[str, Any]:
        # Every shard divides the whole batch, since they must agree on the candidates.
        rng = np.random.default_rng([*seed, step, 1])
        division = self._divide(self._users(seed, int(step)), rng)
        targets, left_out = self._thin(division.targets, rng)
        candidates, correction = self._sample(targets, rng)
        slots = np.full(self._histories.n_items, -1, np.int32)
        slots[candidates] = np.arange(len(candidates))
        places = shard.places(self.batch_size)

        def mine(entries: Entries) -> np.ndarray:
            return (entries.rows >= places[0]) & (entries.rows <= places[-1])

        def as_candidates(*groups: tuple[Entries, Floats | float]) -> SparseRows:
            filled = [e._replace(values=np.broadcast_to(value, len(e.rows))) for e, value in groups]
            entries = Entries(*(np.concatenate(column) for column in zip(*filled, strict=True)))
            entries = entries.where(mine(entries) & (slots[entries.items] >= 0))
            shape = (len(places), len(candidates))
            return SparseRows.of(entries.rows - places[0], slots[entries.items], entries.values, shape)

        totals = np.bincount(targets.rows, targets.values, places[-1] + 1)
        shares = targets.values / totals[targets.rows]
        if division.weights is not None:
            shares *= division.weights[targets.rows]
        owned = division.shown
        if division.may_repeat is not None:
            owned = owned.where(~division.may_repeat[owned.rows])
        keep = mine(division.shown)
        shown = division.shown.where(keep)
        shape = (len(places), self._histories.n_items)
        return {
            "history": SparseRows.of(shown.rows - places[0], shown.items, shown.values, shape),
            "ages": division.ages[keep],
            "counts": division.counts[keep],
            "audience": self._audiences and self._audiences.of(candidates, division.hidden),
            "item": candidates[None].astype(np.int32),
            "correction": correction.astype(np.float32),
            "target": as_candidates((targets, shares)),
            "own": as_candidates((owned, EXCLUDED), (left_out, EXCLUDED), (targets, 0.0)),
            "weight": (totals[places] > 0).astype(np.float32),
        }

    def _thin(self, targets: Entries, rng: np.random.Generator) -> tuple[Entries, Entries]:
        """Return the targets to use, the heaviest of each user, and those left out."""
        keep = np.ones(len(targets.rows), bool)
        if self._candidates < self._histories.n_items:
            order = np.lexsort((rng.random(len(keep)), -targets.values, targets.rows))
            keep[order] = (
                np.arange(len(keep)) - np.searchsorted(targets.rows, targets.rows) < TARGETS_PER_USER
            )
        return targets.where(keep), targets.where(~keep)

    def _sample(self, targets: Entries, rng: np.random.Generator) -> tuple[Ints, Floats]:
        n_items = self._histories.n_items
        if self._candidates == n_items:
            return np.arange(n_items), np.zeros(n_items)
        needed = np.unique(targets.items)
        drawn = rng.choice(n_items, self._candidates, replace=False)
        drawn = drawn[~np.isin(drawn, needed)][: self._candidates - len(needed)]
        candidates = np.concatenate([needed, drawn])
        no_target = np.exp(-len(targets.items) * self._target_share[candidates])
        return candidates, -np.log1p(-no_target * (1 - len(drawn) / (n_items - len(needed))))

"""Batches of users, each with part of their history to predict by a softmax over shared candidates."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ncf_tf import constants
from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import SettingsError
from ncf_tf.networks.inputs import Audiences, SparseRows, history_inputs
from ncf_tf.sampling.base import Sampler, Sampling, Shard, from_numpy, matrix_reach, prefetched
from ncf_tf.sampling.history_masking import Entries, FutureMask, Masked, RandomMask

Mask = Callable[[Ints, np.random.Generator], Masked]

EXCLUDED = -1e9
FEWEST_STEPS = 40
"""In an epoch, so that a small log does not spend its time on validation."""


class SoftmaxBatches(Sampler):
    """Batches of sparse `history` rows, candidates `item` [1, C], and what `softmax_cross_entropy` reads.

    A small catalogue is the candidate set itself. Of a large one, a step takes its users' targets and a
    uniform sample. Other users' candidates get a correction of -log(their chance to be there), so that the
    softmax estimates the one over all items.
    """

    def __init__(self, interactions: Interactions, asked: Sampling) -> None:
        super().__init__(interactions, asked)
        if "user" in asked.inputs:
            raise SettingsError(f"{type(self).__name__} needs a network that reads `history`, not `user`.")
        histories, self._mask = self._histories, self._masking(interactions)
        self._audiences = Audiences(histories) if "audience" in asked.inputs else None
        self._active = np.flatnonzero(histories.lengths)
        users, targets = len(self._active), constants.TARGETS_PER_USER
        self.batch_size = min(asked.batch_size or int(np.clip(users // 8, 32, 512)), users)
        self.rate_scale = math.sqrt(np.clip(self.batch_size / 32, 1, 16))
        self._steps_per_pass = -(-users // self.batch_size)
        passes = -(-len(histories.items) // (users * constants.PAIRS_PER_DRAW))
        self.steps = self._steps_per_pass * max(passes, -(-FEWEST_STEPS // self._steps_per_pass))
        self.count = self.steps * self.batch_size
        self._candidates = min(histories.n_items, self.batch_size * (targets + asked.negatives))
        self.table_rows = matrix_reach(histories, self.batch_size, self._candidates)
        as_target = np.repeat(targets / np.maximum(histories.lengths, targets), histories.lengths)
        self._target_share = np.bincount(histories.items, as_target, histories.n_items) / as_target.sum()
        self._order: tuple[tuple[int, ...], Ints] = ((), np.empty(0, int))

    @abstractmethod
    def _masking(self, interactions: Interactions) -> Mask: ...

    @staticmethod
    def activations(interactions: Interactions, asked: Sampling, width: int) -> int:
        users = min(asked.batch_size or 512, len(interactions.user_ids))
        return (
            4
            * users
            * min(len(interactions.item_ids), users * (constants.TARGETS_PER_USER + asked.negatives))
        )

    def batches(self, shard: Shard) -> tf.data.Dataset:
        rows, candidates = len(shard.places(self.batch_size)), self._candidates
        sparse = {"history": self._histories.n_items, "target": candidates, "offset": candidates}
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
            made |= history_inputs(made["history"], made.pop("ages"), made.pop("counts"))
            return made | {"user_slot": tf.range(rows), "item_slot": tf.range(candidates)[None]}

        return prefetched(tf.data.Dataset.range(self.steps).map(batch))

    def _users(self, seed: Ints, step: int) -> Ints:
        sweep, place = divmod(step, self._steps_per_pass)
        key, order = self._order
        if key != (*seed, sweep):
            key = (*seed, sweep)
            order = np.random.default_rng([*key, 0]).permutation(self._active)
            self._order = key, order
        return order.take(np.arange(self.batch_size) + place * self.batch_size, mode="wrap")

    def _draw(self, seed: Ints, step: int, shard: Shard) -> dict[str, Any]:
        # Every shard masks the whole batch, since they must agree on the candidates.
        rng = np.random.default_rng([*seed, step, 1])
        masked = self._mask(self._users(seed, int(step)), rng)
        targets, left_out = self._thin(masked.targets, rng)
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
        owned = masked.shown
        if masked.may_repeat is not None:
            owned = owned.where(~masked.may_repeat[owned.rows])
        keep = mine(masked.shown)
        shown = masked.shown.where(keep)
        shape = (len(places), self._histories.n_items)
        return {
            "history": SparseRows.of(shown.rows - places[0], shown.items, shown.values, shape),
            "ages": masked.ages[keep],
            "counts": masked.counts[keep],
            "audience": self._audiences and self._audiences.of(candidates, masked.hidden),
            "item": candidates[None].astype(np.int32),
            "correction": correction.astype(np.float32),
            "target": as_candidates((targets, shares)),
            "offset": as_candidates(
                (owned, EXCLUDED), (left_out, EXCLUDED), (targets, -correction[slots[targets.items]])
            ),
            "weight": (totals[places] > 0).astype(np.float32),
        }

    def _thin(self, targets: Entries, rng: np.random.Generator) -> tuple[Entries, Entries]:
        """Return the targets to use, the heaviest of each user, and those left out."""
        keep = np.ones(len(targets.rows), bool)
        if self._candidates < self._histories.n_items:
            order = np.lexsort((rng.random(len(keep)), -targets.values, targets.rows))
            keep[order] = (
                np.arange(len(keep)) - np.searchsorted(targets.rows, targets.rows)
                < constants.TARGETS_PER_USER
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


class HiddenItems(SoftmaxBatches):
    """Predict a random part of each history from the rest."""

    def _masking(self, interactions: Interactions) -> Mask:
        return RandomMask(interactions.histories, self._asked.oversampled)


class NextItems(HiddenItems):
    """Predict what came next from what came before. In a log with no order, that is `HiddenItems`."""

    def _masking(self, interactions: Interactions) -> Mask:
        if not times_differ(interactions.times):
            return super()._masking(interactions)
        return FutureMask(interactions, self._asked.whole_baskets, self._asked.allow_repeats)

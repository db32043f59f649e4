"""Observed pairs, each with fresh negatives for the same user."""

import math

import numpy as np
import tensorflow as tf

from ncf_tf.common.arrays import NONE, Ints
from ncf_tf.data import Histories
from ncf_tf.models.inputs import Audiences, SparseRows, history_rows
from ncf_tf.training.examples import Examples, Shard, from_numpy, matrix_reach, prefetched

EXAMPLES_PER_CALL = 2**17


class UnseenSampler:
    """Draws uniformly from the items that a user lacks, with no retries.

    If a user's sorted items are s_0, s_1, ..., then s_j - j unseen items lie below s_j. So the r-th
    unseen item is r plus the number of j with s_j - j <= r, which a binary search finds.
    """

    def __init__(self, histories: Histories) -> None:
        places = np.arange(len(histories.items)) - np.repeat(histories.indptr[:-1], histories.lengths)
        self._unseen_below = tf.constant(histories.items - places, tf.int32)
        self._indptr = tf.constant(histories.indptr, tf.int32)
        self._n_items = histories.n_items
        self._depth = int(histories.lengths.max()).bit_length()

    def draw(self, users: tf.Tensor, random: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn random integers [B, N] into items. Also return which users [B] have an unseen item at all."""
        start, end = tf.gather(self._indptr, users), tf.gather(self._indptr, users + 1)
        unseen = self._n_items - (end - start)
        items = self._search(self._unseen_below, start[:, None], end[:, None], unseen[:, None], random)
        return items, unseen > 0

    @tf.function(jit_compile=True, autograph=False)
    def _search(
        self, unseen_below: tf.Tensor, start: tf.Tensor, end: tf.Tensor, unseen: tf.Tensor, random: tf.Tensor
    ) -> tf.Tensor:
        rank = random % tf.maximum(unseen, 1)

        def halve(stride: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            probe = tf.minimum(found + stride, end)
            return stride // 2, tf.where(tf.gather(unseen_below, probe - 1) <= rank, probe, found)

        first = (2 ** (self._depth - 1), tf.broadcast_to(start, tf.shape(rank)))
        _, found = tf.while_loop(lambda stride, _: stride > 0, halve, first)
        return tf.minimum(rank + found - start, self._n_items - 1)


class Pairs(Examples):
    """Batches of `user` [B], `item` [B, 1 + negatives] with the positive first, `strength` and `weight`."""

    grace_steps = 1500
    compiles = True
    """Whether XLA can compile a step on these batches. It has no sparse product."""

    def __init__(
        self, histories: Histories, negatives: int, batch_size: int | None, again: Ints = NONE
    ) -> None:
        """An epoch holds every pair once, and the entries listed in `again` once more for each listing."""
        super().__init__()
        self._rows, self._negatives = len(histories.items) + len(again), negatives
        self.count = self._rows * (1 + negatives)
        wanted = batch_size or int(np.clip(2 ** round(math.log2(self.count / 256)), 256, 4096))
        self._positives = int(np.clip(round(wanted / (1 + negatives)), 1, self._rows))
        self.batch_size = self._positives * (1 + negatives)
        self.rate_scale = math.sqrt(np.clip(wanted / 256, 1, 64))
        self.steps = -(-self._rows // self._positives)
        self.table_rows = {"user": self._positives, "item": self.batch_size}
        calls = -(-self.count // max(EXAMPLES_PER_CALL, self.batch_size))
        self.steps_per_call = -(-self.steps // calls)
        with tf.device("CPU"):
            self._sampler = UnseenSampler(histories)
            # Side by side, so that fetching a shuffled row misses the cache once.
            columns = [histories.users, histories.items, histories.strengths.view(np.int32)]
            self._pairs = tf.constant(np.stack(columns, 1), tf.int32)
            self._again = tf.constant(again, tf.int32)

    def stacks(self) -> tf.data.Dataset:
        """`steps_per_call` batches at a time."""
        return prefetched(self._stacks(Shard()))

    def batches(self, shard: Shard) -> tf.data.Dataset:
        return prefetched(self._stacks(shard).unbatch().take(self.steps))

    def _stacks(self, shard: Shard) -> tf.data.Dataset:
        def epoch(_: tf.Tensor) -> tf.data.Dataset:
            seed = self._seed.read_value()
            entries = tf.concat([tf.range(self._pairs.shape[0]), self._again], 0)
            order = tf.random.experimental.stateless_shuffle(entries, seed)
            calls = tf.data.Dataset.range(-(-self.steps // self.steps_per_call), output_type=tf.int32)
            return calls.map(lambda call: self._stack(order, seed, call, shard))

        return tf.data.Dataset.range(1).flat_map(epoch)

    def _stack(
        self, order: tf.Tensor, seed: tf.Tensor, call: tf.Tensor, shard: Shard
    ) -> dict[str, tf.Tensor]:
        # Random numbers are drawn for whole batches, so that the shards add up to what one process gets.
        steps, batch, negatives = self.steps_per_call, self._positives, self._negatives
        seed = tf.random.fold_in(seed, tf.cast(call, tf.int64))
        random = tf.random.stateless_uniform([steps, batch, negatives], seed, 0, 2**31 - 1, tf.int32)
        places = shard.places(batch)
        if shard.of > 1:
            random = tf.gather(random, np.minimum(places, batch - 1), axis=1)
        rows = (call * steps + tf.range(steps))[:, None] * batch + places
        real = tf.reshape((rows < self._rows) & (places < batch), [-1])
        pairs = tf.gather(self._pairs, tf.gather(order, tf.minimum(tf.reshape(rows, [-1]), self._rows - 1)))
        user, positive, strength = tf.unstack(pairs, axis=1)
        drawn, has_unseen = self._sampler.draw(user, tf.reshape(random, [-1, negatives]))
        counted = [real[:, None], tf.tile((real & has_unseen)[:, None], [1, negatives])]
        flat = {
            "user": user,
            "item": tf.concat([positive[:, None], drawn], 1),
            "strength": tf.bitcast(strength, tf.float32),
            "weight": tf.cast(tf.concat(counted, 1), tf.float32),
        }
        return {name: tf.reshape(x, [steps, len(places), *x.shape[1:]]) for name, x in flat.items()}


class MatrixPairs(Pairs):
    """The same pairs for towers that read the matrix: each distinct user's row and item's column, once."""

    compiles = False

    def __init__(
        self, histories: Histories, negatives: int, batch_size: int | None, again: Ints = NONE
    ) -> None:
        super().__init__(histories, negatives, batch_size, again)
        self._histories, self._audiences = histories, Audiences(histories)
        self.table_rows = matrix_reach(histories, self._positives, self.batch_size)

    def batches(self, shard: Shard) -> tf.data.Dataset:
        def with_matrix(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            users, user_slot = tf.unique(batch["user"])
            flat = tf.reshape(batch["item"], [-1])
            items = tf.sort(tf.unique(flat)[0])  # In order, the columns are read from memory in order.
            item_slot = tf.searchsorted(items, flat)
            shapes = {"history": self._histories.n_items, "audience": self._histories.n_users}
            read = from_numpy(self._read, [users, items], sparse=shapes)
            slots = {"user_slot": user_slot, "item_slot": tf.reshape(item_slot, batch["item"].shape)}
            return batch | read | slots

        return prefetched(self._stacks(shard).unbatch().take(self.steps).map(with_matrix))

    def _read(self, users: Ints, items: Ints) -> dict[str, SparseRows]:
        return {"history": history_rows(self._histories, users)[0], "audience": self._audiences.of(items)}

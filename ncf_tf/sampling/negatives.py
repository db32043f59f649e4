"""The papers' training examples: each observed pair, with fresh negatives for the same user."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ncf_tf import constants
from ncf_tf.arrays import Ints
from ncf_tf.data import Histories, Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.networks.compiling import SMALL_LOG
from ncf_tf.networks.inputs import Audiences, history_inputs, history_rows
from ncf_tf.sampling.base import Sampler, Sampling, Shard, from_numpy, matrix_reach, prefetched

EXAMPLES_PER_CALL = 2**17


def negative_samples(
    train: Interactions,
    negatives: int = 4,
    batch_size: int = 256,
    seed: int = 0,
    network: keras.Model | None = None,
) -> tf.data.Dataset:
    """Batches of `({"user": [B], "item": [B, 1]}, labels [B, 1])` for Keras's own `fit`.

    Every pass holds each observed pair once, with label 1, in a new order and with new negatives.

    Args:
        train: The events. Ids come as row numbers of `train.user_ids` and `train.item_ids`.
        negatives: Items that the user lacks, with label 0, for each observed pair.
        batch_size: Positives and negatives together, rounded to a multiple of 1 + `negatives`.
        seed: Decides the order and the negatives of every pass.
        network: Give it if it reads more than ids, as DMF's does. Batches then hold its inputs.

    Example:
        >>> network = ncf_tf.NeuMF().build(len(train.user_ids), len(train.item_ids))
        >>> network.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
        >>> network.fit(ncf_tf.negative_samples(train), epochs=5)
    """
    if negatives < 1 or batch_size < 1:
        raise SettingsError(f"negatives and batch_size must be at least 1, not {negatives} and {batch_size}.")
    names = frozenset(("user", "item") if network is None else network.input)
    sampler = SampledNegatives(train.for_training(), Sampling(negatives, batch_size, names))

    def labelled(batch: dict[str, tf.Tensor]) -> tuple[dict[str, Any], tf.Tensor]:
        real = tf.where(batch["weight"] > 0)
        pairs = {
            "user": tf.gather(batch["user"], real[:, 0]),
            "item": tf.gather_nd(batch["item"], real)[:, None],
        }
        inputs = sampler.with_matrix(pairs)
        return {name: inputs[name] for name in names}, tf.cast(real[:, 1:] == 0, tf.float32)

    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2).take(1)
    batches = seeds.flat_map(lambda seed: sampler.epoch(seed, Shard())).unbatch().take(sampler.steps)
    return prefetched(batches.map(labelled).apply(tf.data.experimental.assert_cardinality(sampler.steps)))


class UnseenItems:
    """Draws uniformly from the items that a user lacks, with no retries.

    If a user's sorted items are s_0, s_1, ..., then s_j - j unseen items lie below s_j. So the r-th
    unseen item is r plus the number of j with s_j - j <= r, which a binary search finds.
    """

    def __init__(self, histories: Histories) -> None:
        places = np.arange(len(histories.items)) - np.repeat(histories.indptr[:-1], histories.lengths)
        self._unseen_below = tf.constant(histories.items - places, tf.int32)
        self._indptr = tf.constant(histories.indptr, tf.int32)
        self._n_items = histories.n_items
        self._stride = tf.constant(2 ** (int(histories.lengths.max()).bit_length() - 1))
        self._search = _compiled_seen_below if len(histories.items) > SMALL_LOG else _seen_below

    def draw(self, users: tf.Tensor, random: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn random integers [B, N] into items. Also return which users [B] have an unseen item at all."""
        start, end = tf.gather(self._indptr, users), tf.gather(self._indptr, users + 1)
        unseen = self._n_items - (end - start)
        rank = random % tf.maximum(unseen, 1)[:, None]
        items = rank + self._search(self._unseen_below, start[:, None], end[:, None], rank, self._stride)
        return tf.minimum(items, self._n_items - 1), unseen > 0


def _seen_below(
    unseen_below: tf.Tensor, start: tf.Tensor, end: tf.Tensor, rank: tf.Tensor, stride: tf.Tensor
) -> tf.Tensor:
    def halve(stride: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        probe = tf.minimum(found + stride, end)
        return stride // 2, tf.where(tf.gather(unseen_below, probe - 1) <= rank, probe, found)

    first = (stride, tf.broadcast_to(start, tf.shape(rank)))
    return tf.while_loop(lambda stride, _: stride > 0, halve, first)[1] - start


_compiled_seen_below = tf.function(_seen_below, jit_compile=True, autograph=False)


class SampledNegatives(Sampler):
    """Batches of `user` [B], `item` [B, 1 + negatives] with the positive first, `strength` and `weight`.

    An epoch holds every pair once, and the oversampled ones more often. Padding has weight 0.
    """

    catches_up = True

    def __init__(self, interactions: Interactions, asked: Sampling) -> None:
        super().__init__(interactions, asked)
        histories, group = self._histories, 1 + asked.negatives
        self._rows = len(histories.items) + len(asked.oversampled)
        self.count = self._rows * group
        wanted = asked.batch_size or int(np.clip(2 ** round(math.log2(self.count / 256)), 256, 4096))
        self._positives = int(np.clip(round(wanted / group), 1, self._rows))
        self.batch_size = self._positives * group
        self.rate_scale = math.sqrt(np.clip(wanted / 256, 1, 64))
        self.steps, self.grace_steps = -(-self._rows // self._positives), constants.GRACE_STEPS
        calls = -(-self.count // max(EXAMPLES_PER_CALL, self.batch_size))
        self.steps_per_call = -(-self.steps // calls)
        self._calls = -(-self.steps // self.steps_per_call)
        self._running: dict[tuple[int, int], tf.data.Iterator] = {}
        self.compiles = asked.inputs <= {"user", "item"}
        """Whether XLA can compile a step on these batches. It has no sparse product."""
        self.table_rows = {"user": self._positives, "item": self.batch_size}
        if not self.compiles:
            self._audiences = Audiences(histories)
            self.table_rows = matrix_reach(histories, self._positives, self.batch_size)
        with tf.device("CPU"):
            self._unseen = UnseenItems(histories)
            # Side by side, so that fetching a shuffled row misses the cache once.
            columns = [histories.users, histories.items, histories.strengths.view(np.int32)]
            self._pairs = tf.constant(np.stack(columns, 1), tf.int32)
            self._oversampled = tf.constant(asked.oversampled, tf.int32)

    @staticmethod
    def activations(interactions: Interactions, asked: Sampling, width: int) -> int:
        return min(asked.batch_size or 512, len(interactions) * (1 + asked.negatives)) * width

    def stacks(self) -> Iterator[dict[str, tf.Tensor]]:
        """This epoch's batches, `steps_per_call` at a time.

        Starting a pipeline can take as long as a small epoch, so one runs on from each epoch into the next.
        """
        seed, epoch = self._seed.numpy()
        running = self._running.pop((seed, epoch), None) or iter(self._all_epochs)
        yield from islice(running, self._calls)
        self._running = {(seed, epoch + 1): running}

    @cached_property
    def _all_epochs(self) -> tf.data.Dataset:
        def onwards(seed: tf.Tensor) -> tf.data.Dataset:
            return tf.data.Dataset.counter().flat_map(lambda n: self.epoch(seed + tf.stack([0, n]), Shard()))

        return prefetched(self._from_seed(onwards))

    def batches(self, shard: Shard) -> tf.data.Dataset:
        stacks = self._from_seed(lambda seed: self.epoch(seed, shard))
        return prefetched(stacks.unbatch().take(self.steps).map(self.with_matrix))

    def _from_seed(self, make: Callable[[tf.Tensor], tf.data.Dataset]) -> tf.data.Dataset:
        return tf.data.Dataset.range(1).flat_map(lambda _: make(self._seed.read_value()))

    def epoch(self, seed: tf.Tensor, shard: Shard) -> tf.data.Dataset:
        """The stacks of the epoch that a seed of two numbers stands for."""
        entries = tf.concat([tf.range(self._pairs.shape[0]), self._oversampled], 0)
        order = tf.random.experimental.stateless_shuffle(entries, seed)
        calls = tf.data.Dataset.range(self._calls, output_type=tf.int32)
        return calls.map(lambda call: self._stack(order, seed, call, shard))

    def _stack(
        self, order: tf.Tensor, seed: tf.Tensor, call: tf.Tensor, shard: Shard
    ) -> dict[str, tf.Tensor]:
        # Random numbers are drawn for whole batches, so that the shards add up to what one process gets.
        steps, batch, negatives = self.steps_per_call, self._positives, self._asked.negatives
        seed = tf.random.fold_in(seed, tf.cast(call, tf.int64))
        random = tf.random.stateless_uniform([steps, batch, negatives], seed, 0, 2**31 - 1, tf.int32)
        places = shard.places(batch)
        if shard.of > 1:
            random = tf.gather(random, np.minimum(places, batch - 1), axis=1)
        rows = (call * steps + tf.range(steps))[:, None] * batch + places
        real = tf.reshape((rows < self._rows) & (places < batch), [-1])
        pairs = tf.gather(self._pairs, tf.gather(order, tf.minimum(tf.reshape(rows, [-1]), self._rows - 1)))
        user, positive, strength = tf.unstack(pairs, axis=1)
        drawn, has_unseen = self._unseen.draw(user, tf.reshape(random, [-1, negatives]))
        counted = [real[:, None], tf.tile((real & has_unseen)[:, None], [1, negatives])]
        flat = {
            "user": user,
            "item": tf.concat([positive[:, None], drawn], 1),
            "strength": tf.bitcast(strength, tf.float32),
            "weight": tf.cast(tf.concat(counted, 1), tf.float32),
        }
        return {name: tf.reshape(x, [steps, len(places), *x.shape[1:]]) for name, x in flat.items()}

    def with_matrix(self, batch: dict[str, tf.Tensor]) -> dict[str, Any]:
        """Add the users' rows and the items' columns, for a network that reads them.

        With `user_slot` and `item_slot` to say which is whose, each distinct row and column comes once.
        """
        if self.compiles:
            return batch
        inputs, flat = self._asked.inputs, tf.reshape(batch["item"], [-1])
        users, user_slot = tf.unique(batch["user"]) if "user_slot" in inputs else (batch["user"], 0)
        items = tf.sort(tf.unique(flat)[0])  # In order, the columns are read from memory in order.
        widths = {"history": self._histories.n_items, "audience": self._histories.n_users}
        values = {"ages": tf.TensorSpec([None]), "counts": tf.TensorSpec([None])}
        read = from_numpy(self._read, [users, items], sparse=widths, dense=values)
        read |= history_inputs(read["history"], read.pop("ages"), read.pop("counts"))
        item_slot = tf.reshape(tf.searchsorted(items, flat), tf.shape(batch["item"]))
        return batch | read | {"user_slot": user_slot, "item_slot": item_slot}

    def _read(self, users: Ints, items: Ints) -> dict[str, Any]:
        history, ages, counts = history_rows(self._histories, users)
        return {"history": history, "ages": ages, "counts": counts, "audience": self._audiences.of(items)}

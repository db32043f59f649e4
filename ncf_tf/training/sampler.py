"""What the training loop needs from a source of examples."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import islice, repeat
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import NONE, Ints, row_entries
from ncf_tf.backend import tune_xla
from ncf_tf.data import Histories, Interactions
from ncf_tf.networks.network import Batch
from ncf_tf.networks.rows import MatrixInputs, WholeMatrix, matrix_reach
from ncf_tf.training.session import Session

EXAMPLES_PER_CALL = 2**17
FEWEST_OF_A_USER = 20

Shard = Callable[[Batch], Batch]
"""Cuts a batch down to one replica's part."""


class Sampler(ABC):
    """A tf.data pipeline whose output depends only on the seed given to `begin`.

    Args:
        log: The events to learn.
        session: Gives `negatives`, `batch_size` and `allow_repeats`.
        inputs: The names of the network's inputs.
        whole_baskets: Whether a cut in time must leave events with one time on one side.
        oversampled: Entries of the histories that count once more for each time that they are listed.
    """

    catches_up: ClassVar[bool] = False
    """Whether new pairs are always oversampled in a continuation, or only where they are the newest."""
    count: int
    """Examples in an epoch."""
    steps: int
    batch_size: int
    rate_scale: float
    """What the base learning rate is multiplied by at this batch size."""
    table_rows: dict[str, int]
    """About how many rows of a user table and of an item table one step touches."""
    grace_steps = 0
    """Before which a flat validation score means nothing."""
    steps_per_call = 16

    def __init__(
        self,
        log: Interactions,
        session: Session,
        inputs: Collection[str] = ("user", "item"),
        whole_baskets: bool = False,
        oversampled: Ints = NONE,
    ) -> None:
        assert session.negatives is not None
        if session.jit_compile:
            tune_xla()
        self.histories, self.session, self.negatives = log.histories, session, session.negatives
        self.inputs, self.whole_baskets, self.oversampled = set(inputs), whole_baskets, oversampled
        with tf.device("CPU"):
            self.seed = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
            self.prepare(log)

    @property
    def is_stacked(self) -> bool:
        """Whether batches come in dense stacks, on which XLA can compile many steps."""
        return False

    @abstractmethod
    def prepare(self, log: Interactions) -> None:
        """Set the sizes above, and make what the pipeline reads."""

    @abstractmethod
    def batches(self, shard: Shard = dict) -> tf.data.Dataset:
        """One batch for each step of the present epoch."""

    @staticmethod
    @abstractmethod
    def activations(log: Interactions, negatives: int, batch_size: int, width: int) -> int:
        """About how many values a step holds, for a network whose layers add up to `width`."""

    def begin(self, seed: int, epoch: int) -> None:
        """Make the next pass over a pipeline that of this epoch."""
        self.seed.assign([seed, epoch])

    def groups(self) -> Iterator[Any]:
        """For each call of `steps_per_call` steps in this epoch, the source of its batches."""
        return repeat(iter(self._whole_batches), -(-self.steps // self.steps_per_call))

    @cached_property
    def _whole_batches(self) -> tf.data.Dataset:
        return self.batches()


class StackedSampler(Sampler):
    """Makes batches of pairs in stacks, [stack_size, B, ...], so that one compiled call runs many steps."""

    @abstractmethod
    def epoch(self, seed: tf.Tensor) -> tf.data.Dataset:
        """The `stacks` stacks of the epoch that a seed of two numbers stands for."""

    @property
    def is_stacked(self) -> bool:
        return self.inputs <= {"user", "item"}

    def prepare_stacks(self, users: int) -> None:
        """Call this once the sizes are set. A batch has this many `users`."""
        calls = math.ceil(self.count / max(EXAMPLES_PER_CALL, self.batch_size))
        self.stack_size = math.ceil(self.steps / calls)
        self.stacks = math.ceil(self.steps / self.stack_size)
        self._running: dict[tuple[int, int], tf.data.Iterator] = {}
        self.with_matrix: Callable[[Batch], Batch] = dict
        if self.is_stacked:
            self.steps_per_call = self.stack_size
            self.table_rows = {"user": users, "item": self.batch_size}
        else:
            histories, by_slot = self.histories, "user_slot" in self.inputs
            reads_most = by_slot and 2 * users >= histories.n_users and self.batch_size >= histories.n_items
            self.with_matrix = WholeMatrix(histories) if reads_most else MatrixInputs(histories, by_slot)
            self.table_rows = matrix_reach(self.histories, users, self.batch_size)

    def batches(self, shard: Shard = dict) -> tf.data.Dataset:
        stacks = self._seeds(tf.data.Dataset.range(1)).flat_map(self.epoch)
        return prefetched(stacks.unbatch().take(self.steps).map(lambda batch: self.with_matrix(shard(batch))))

    def groups(self) -> Iterator[Any]:
        if not self.is_stacked:
            yield from super().groups()
            return
        # Starting a pipeline can take as long as a small epoch, so one runs on from each epoch into the next.
        seed, epoch = self.seed.numpy()
        running = self._running.pop((seed, epoch), None) or iter(self._all_epochs)
        yield from islice(running, self.stacks)
        self._running = {(seed, epoch + 1): running}

    @cached_property
    def _all_epochs(self) -> tf.data.Dataset:
        return prefetched(self._seeds(tf.data.Dataset.counter()).flat_map(self.epoch))

    def _seeds(self, later: tf.data.Dataset) -> tf.data.Dataset:
        """The seeds of the epochs that come this many after the one in which a pass begins."""
        first = tf.data.Dataset.range(1).map(lambda _: self.seed.read_value())
        return first.flat_map(lambda seed: later.map(lambda n: seed + tf.stack([0, n])))


class EpochEntries:
    """Which pairs an epoch holds: all or, if they are over `most`, a fresh sample of the longer histories.

    A user with thousands of items costs as much as hundreds of others, and counts once in every metric.
    """

    def __init__(self, histories: Histories, most: int | None) -> None:
        lengths = histories.lengths
        limit = longest_within(lengths, most) if most else lengths.max()
        taken = np.minimum(lengths, limit)
        self.count, self._bounds = int(taken.sum()), None
        if self.count < len(histories.items):
            # Each history is cut into as many stretches as it gives pairs.
            users, places = row_entries(np.append(0, np.cumsum(taken)), np.arange(len(taken)))
            places -= (np.cumsum(taken) - taken)[users]
            starts = histories.indptr[users] + places * lengths[users] // taken[users]
            self._bounds = tf.constant(np.append(starts, len(histories.items)), tf.int32)

    def __call__(self, seed: tf.Tensor) -> tf.Tensor:
        if self._bounds is None:
            return tf.range(self.count)
        random = tf.random.stateless_uniform(
            [self.count], tf.random.fold_in(seed, -1), 0, 2**31 - 1, tf.int32
        )
        return self._bounds[:-1] + random % (self._bounds[1:] - self._bounds[:-1])


def longest_within(lengths: Ints, most: int) -> int:
    """The length that histories are cut to, so that they add up to at most `most`, and none is left out."""
    limits = range(1, int(lengths.max()) + 1)
    return max(FEWEST_OF_A_USER, bisect_right(limits, most, key=lambda n: np.minimum(lengths, n).sum()))


def prefetched(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The end of every pipeline: the next batches are made while a step runs."""
    # Rewriting and tuning a pipeline this plain costs more, at every epoch's start, than it saves.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.prefetch(2).with_options(options)

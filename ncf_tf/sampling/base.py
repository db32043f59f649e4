"""What the training loop needs from a source of examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import NONE, Ints
from ncf_tf.data import Histories, Interactions
from ncf_tf.networks.compiling import tune_xla


class Sampling(NamedTuple):
    """What a sampler is asked for."""

    negatives: int
    batch_size: int | None = None
    inputs: frozenset[str] = frozenset({"user", "item"})
    """The names of the network's inputs."""
    allow_repeats: bool = False
    whole_baskets: bool = False
    """Whether a cut in time must leave events with one time on one side."""
    oversampled: Ints = NONE
    """Entries of the histories that count once more for each time that they are listed."""


class Shard(NamedTuple):
    """One replica's part of every batch."""

    number: int = 0
    of: int = 1

    def places(self, batch: int) -> np.ndarray:
        """Its places in a batch. All shards are equally long, so some places may lie past the end."""
        size = -(-batch // self.of)
        return np.arange(self.number * size, (self.number + 1) * size, dtype=np.int32)


class Sampler(ABC):
    """A tf.data pipeline whose output depends only on the seed given to `begin`."""

    catches_up: ClassVar[bool] = False
    """Whether new pairs are always oversampled in a continuation, or only where they are the newest."""
    count: int
    """Examples in an epoch."""
    steps: int
    batch_size: int
    rate_scale: float
    """What the base learning rate is multiplied by at this batch size."""
    grace_steps = 0
    table_rows: dict[str, int]
    """About how many rows of a user table and of an item table one step touches."""

    def __init__(self, interactions: Interactions, asked: Sampling) -> None:
        tune_xla()
        self._histories, self._asked = interactions.histories, asked
        with tf.device("CPU"):
            self._seed = tf.Variable([0, 0], dtype=tf.int64, trainable=False)

    def begin(self, seed: int, epoch: int) -> None:
        """Make the next pass over a pipeline that of this epoch."""
        self._seed.assign([seed, epoch])

    @abstractmethod
    def batches(self, shard: Shard) -> tf.data.Dataset:
        """One batch for each step."""

    @staticmethod
    @abstractmethod
    def activations(interactions: Interactions, asked: Sampling, width: int) -> int:
        """About how many values a step holds, for a network whose layers add up to `width`."""


def prefetched(dataset: tf.data.Dataset) -> tf.data.Dataset:
    # Rewriting and tuning a pipeline this plain costs more, at every epoch's start, than it saves.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.prefetch(2).with_options(options)


def matrix_reach(histories: Histories, users: int, items: int) -> dict[str, int]:
    """About how many table rows are read for the histories of `users` and the audiences of `items`."""
    pairs = len(histories.items)
    return {"user": items * pairs // histories.n_items, "item": users * pairs // histories.n_users}


def from_numpy(
    make: Callable[..., Mapping[str, Any]],
    arguments: Sequence[tf.Tensor],
    *,
    sparse: Mapping[str, int],
    dense: Mapping[str, tf.TensorSpec] | None = None,
) -> dict[str, Any]:
    """Call `make` inside a pipeline. It returns arrays, and `SparseRows` of the widths in `sparse`."""
    parts = (tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([None]), tf.TensorSpec([2], tf.int64))
    specs = {**dict.fromkeys(sparse, parts), **(dense or {})}
    flat_specs = tf.nest.flatten(specs)

    def flat(*values: np.ndarray) -> list[np.ndarray]:
        made = make(*values)
        return tf.nest.flatten({name: made[name] for name in specs})

    tensors = tf.numpy_function(flat, arguments, [spec.dtype for spec in flat_specs])
    shaped = [tf.ensure_shape(x, spec.shape) for x, spec in zip(tensors, flat_specs, strict=True)]
    batch = tf.nest.pack_sequence_as(specs, shaped)
    for name, width in sparse.items():
        indices, values, shape = batch[name]
        batch[name] = tf.SparseTensor(indices, values, tf.stack([shape[0], width]))
    return batch

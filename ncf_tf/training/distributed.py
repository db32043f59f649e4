"""Synchronous training on several devices or machines, through tf.distribute."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from ncf_tf.errors import SettingsError
from ncf_tf.models import Model
from ncf_tf.models.base import Batch
from ncf_tf.models.graph import Graph
from ncf_tf.training.examples import Examples, Shard
from ncf_tf.training.optimizer import Gradient, Optimizer
from ncf_tf.training.pairs import Pairs
from ncf_tf.training.steps import gradients, trainable


@cache
def default_strategy() -> tf.distribute.Strategy | None:
    """All workers in TF_CONFIG, or else all local GPUs; None for one device. Call it before any op."""
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if sum(map(len, cluster.values())) > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, AttributeError, TypeError) as error:
        raise SettingsError(f"TF_CONFIG does not describe a cluster and this task in it: {error}") from None
    return tf.distribute.MirroredStrategy() if len(tf.config.list_logical_devices("GPU")) > 1 else None


def is_chief(strategy: tf.distribute.Strategy | None) -> bool:
    return strategy is None or strategy.extended.should_checkpoint


def from_chief(strategy: tf.distribute.Strategy, values: np.ndarray) -> np.ndarray:
    """Return the chief's values on every worker. Theirs give the shape and type alone."""
    mine = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(
            values if replica.replica_id_in_sync_group == 0 else np.zeros_like(values)
        )
    )
    return strategy.reduce("SUM", mine, axis=None).numpy()


class DistributedSteps:
    """Like `Steps`. Each replica holds a copy of the graph and takes a shard of every batch.

    Replicas exchange the gradients of table rows, never tables, and each makes the same update.
    """

    stride = 1

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        model: Model,
        graph: Graph,
        examples: Examples,
        optimizer: Literal["adam", "sgd"],
        by_row: Sequence[bool],
    ) -> None:
        self._strategy, self._graph, self.examples = strategy, graph, examples
        with strategy.scope():
            self._mirror = model.build(graph.sizes, np.random.default_rng(0))
        self._devices = strategy.extended.worker_devices
        copies = [strategy.experimental_local_results(weight) for weight in trainable(self._mirror)]
        self._optimizers = []
        for place, device in enumerate(self._devices):
            with tf.device(device):
                self._optimizers.append(Optimizer(optimizer, [copy[place] for copy in copies], by_row))
        replicas = strategy.experimental_distribute_values_from_function(lambda r: r.replica_id_in_sync_group)
        self._replicas = [int(replica) for replica in strategy.experimental_local_results(replicas)]
        self._datasets = [examples.batches(Shard(r, strategy.num_replicas_in_sync)) for r in self._replicas]
        self._gradients = tf.function(
            lambda batch: gradients(model, self._mirror, batch, examples.batch_size),
            jit_compile=isinstance(examples, Pairs) and examples.compiles,
            autograph=False,
        )
        spec = [[dataset.element_spec for dataset in self._datasets], tf.TensorSpec([])]
        self._call = tf.function(self._step, input_signature=spec, autograph=False)

    @property
    def state(self) -> list[list[tf.Variable]]:
        return [optimizer.state for optimizer in self._optimizers]

    def epoch(self, first_rate: float, last_rate: float) -> Iterator[float]:
        self._mirror.network.set_weights(self._graph.network.get_weights())
        rates = np.linspace(first_rate, last_rate, self.examples.steps, endpoint=False, dtype=np.float32)
        for rate, *batches in zip(rates, *self._datasets, strict=True):
            yield float(self._call(batches, rate))
        self._graph.network.set_weights(self._mirror.network.get_weights())

    def _step(self, batches: list[Batch], rate: tf.Tensor) -> tf.Tensor:
        shards = self._strategy.experimental_distribute_values_from_function(
            lambda replica: batches[self._replicas.index(replica.replica_id_in_sync_group)]
        )
        results = self._strategy.experimental_local_results(self._strategy.run(self._exchange, (shards,)))
        for device, optimizer, (_, dense, sliced) in zip(
            self._devices, self._optimizers, results, strict=True
        ):
            changes = {**dense, **{place: tf.IndexedSlices(*parts) for place, parts in sliced.items()}}
            with tf.device(device):
                optimizer.apply([changes[place] for place in sorted(changes)], rate)
        return results[0][0]

    def _exchange(self, batch: Batch) -> tuple[tf.Tensor, dict[int, Gradient], dict[int, Any]]:
        replica = tf.distribute.get_replica_context()
        loss, changes = self._gradients(batch)
        dense = {i: g for i, g in enumerate(changes) if not isinstance(g, tf.IndexedSlices)}
        sliced = {i: (g.values, g.indices) for i, g in enumerate(changes) if i not in dense}
        loss, dense = replica.all_reduce("SUM", (loss, dense))
        return loss, dense, replica.all_gather(sliced, 0) if sliced else {}

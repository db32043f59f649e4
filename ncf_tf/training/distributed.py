"""Synchronous training on several devices or machines, through tf.distribute."""

import json
import os
import re
import socket
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from ncf_tf.errors import RunError, SettingsError
from ncf_tf.networks.network import Batch, Network
from ncf_tf.progress import logger
from ncf_tf.sampling.base import Sampler, Shard
from ncf_tf.training.optimizer import Gradient, Optimizer, Updates
from ncf_tf.training.steps import Loss, compiles, gradients, reseed, trainable

# Workers join once they have read their data, which some do sooner than others.
JOIN_SECONDS = 600
LOST_WORKER = (tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.UnavailableError)


@cache
def default_strategy() -> tf.distribute.Strategy | None:
    """All workers in TF_CONFIG, or else all local GPUs; None for one device. Call it before any op."""
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        tasks = resolver.cluster_spec().as_dict() if os.environ.get("TF_CONFIG") else {}
        if sum(map(len, tasks.values())) > 1:
            return _join(resolver, tasks)
    except (ValueError, AttributeError, TypeError) as error:
        raise SettingsError(f"TF_CONFIG does not describe a cluster and this task in it: {error}") from None
    return tf.distribute.MirroredStrategy() if len(tf.config.list_logical_devices("GPU")) > 1 else None


def _join(resolver: Any, tasks: Mapping[str, Sequence[str]]) -> tf.distribute.Strategy:
    # These are private to TensorFlow, so only a job on several machines depends on them.
    from tensorflow.compiler.xla.tsl.protobuf.coordination_config_pb2 import CoordinatedJob
    from tensorflow.python.eager.context import context

    if not set(tasks) <= {"chief", "worker"}:
        raise ValueError("its jobs may only be 'chief' and 'worker'.")
    cluster, leader = resolver.cluster_spec(), "chief" if "chief" in tasks else "worker"
    own = cluster.task_address(resolver.task_type, resolver.task_id)
    others = [address for addresses in tasks.values() for address in addresses if address != own]
    logger.info("This is %s, waiting for %s", own, ", ".join(others))
    # Left to itself, the strategy would wait for an hour on a worker, and for ever on the chief.
    if own == cluster.task_address(leader, 0):
        _wait_for(others)
    context().configure_coordination_service(
        "standalone",
        f"/job:{leader}/replica:0/task:0",
        cluster_register_timeout_in_ms=1000 * JOIN_SECONDS,
        coordinated_jobs=[CoordinatedJob(name=job, num_tasks=len(tasks[job])) for job in tasks],
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except tf.errors.OpError as error:
        raise RunError(
            f"The workers in TF_CONFIG did not meet ({error.message.splitlines()[0]}). Check that the port "
            f"of {own} is free, and that the chief starts within {JOIN_SECONDS} seconds and can be reached."
        ) from None


def _wait_for(addresses: Sequence[str]) -> None:
    deadline = time.monotonic() + JOIN_SECONDS
    for address in addresses:
        while not _listens(address):
            if time.monotonic() > deadline:
                raise RunError(
                    f"The worker at {address} did not join within {JOIN_SECONDS} seconds. "
                    "Check its output, and that it can be reached."
                )
            time.sleep(0.2)


def _listens(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=5):
        return True
    return False


@contextmanager
def together(strategy: tf.distribute.Strategy | None) -> Iterator[None]:
    """No worker leaves this block before the chief has finished it, and if one fails in it they all do."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        yield
        return
    try:
        yield
        from_chief(strategy, np.zeros(()))
    except LOST_WORKER as error:
        told = re.search(r"/job:(\w+)/task:(\d+): stopped: (.*)", error.message)
        if told:
            raise RunError("Stopped by {} {}: {}".format(*told.groups())) from None
        raise RunError("Another worker has gone. Start them all again with --resume.") from None
    except BaseException as error:
        from tensorflow.python.eager.context import context

        # This fails if another worker has reported first.
        with suppress(tf.errors.OpError):
            context().report_error_to_cluster(tf.errors.ABORTED, f"stopped: {str(error) or 'interrupted.'}")
        raise


def require_same(strategy: tf.distribute.Strategy | None, job: Mapping[str, Any]) -> None:
    """Workers with different jobs would wait for each other, or add up gradients that do not belong."""
    if strategy is None:
        return
    mine = np.array(zlib.crc32(json.dumps(job, sort_keys=True).encode()), np.float64)
    if from_chief(strategy, mine) != mine:
        raise RunError("Every worker must be given the same data and settings as the chief.")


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
        network: Network,
        loss: Loss,
        sampler: Sampler,
        updates: Updates,
    ) -> None:
        self._strategy, self._graph, self._sampler = strategy, network.graph, sampler
        with strategy.scope():
            self._mirror = network.rebuild()
        self._devices = strategy.extended.worker_devices
        copies = [strategy.experimental_local_results(weight) for weight in trainable(self._mirror)]
        self._optimizers = []
        for place, device in enumerate(self._devices):
            with tf.device(device):
                self._optimizers.append(Optimizer([copy[place] for copy in copies], updates))
        replicas = strategy.experimental_distribute_values_from_function(lambda r: r.replica_id_in_sync_group)
        self._replicas = [int(replica) for replica in strategy.experimental_local_results(replicas)]
        self._datasets = [sampler.batches(Shard(r, strategy.num_replicas_in_sync)) for r in self._replicas]
        self._gradients = tf.function(
            lambda batch: gradients(loss, self._mirror, batch, sampler.batch_size),
            jit_compile=compiles(sampler),
            autograph=False,
        )
        spec = [[dataset.element_spec for dataset in self._datasets], tf.TensorSpec([])]
        self._call = tf.function(self._step, input_signature=spec, autograph=False)

    @property
    def state(self) -> list[list[tf.Variable]]:
        return [optimizer.state for optimizer in self._optimizers]

    def epoch(self, first_rate: float, last_rate: float, seed: int) -> Iterator[float]:
        reseed(self._mirror, seed)
        self._mirror.set_weights(self._graph.get_weights())
        rates = np.linspace(first_rate, last_rate, self._sampler.steps, endpoint=False, dtype=np.float32)
        for rate, *batches in zip(rates, *self._datasets, strict=True):
            yield float(self._call(batches, rate))
        self._graph.set_weights(self._mirror.get_weights())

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

"""Synchronous training on several devices or machines, through tf.distribute."""

import json
import os
import re
import socket
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import repeat
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.backend import private_tensorflow
from ncf_tf.errors import RunError, SettingsError
from ncf_tf.networks.network import Batch
from ncf_tf.progress import logger
from ncf_tf.training.loop import Trainer
from ncf_tf.training.session import Session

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
    private = private_tensorflow()
    if not set(tasks) <= {"chief", "worker"}:
        raise ValueError("its jobs may only be 'chief' and 'worker'.")
    cluster, leader = resolver.cluster_spec(), "chief" if "chief" in tasks else "worker"
    own = cluster.task_address(resolver.task_type, resolver.task_id)
    others = [address for addresses in tasks.values() for address in addresses if address != own]
    logger.info("This is %s, waiting for %s", own, ", ".join(others))
    # Left to itself, the strategy would wait for an hour on a worker, and for ever on the chief.
    if own == cluster.task_address(leader, 0):
        _wait_for(others)
    private.context().configure_coordination_service(
        "standalone",
        f"/job:{leader}/replica:0/task:0",
        cluster_register_timeout_in_ms=1000 * JOIN_SECONDS,
        coordinated_jobs=[private.CoordinatedJob(name=job, num_tasks=len(tasks[job])) for job in tasks],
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
        Session(strategy=strategy).from_chief(0)
    except LOST_WORKER as error:
        told = re.search(r"/job:(\w+)/task:(\d+): stopped: (.*)", error.message)
        if told:
            raise RunError("Stopped by {} {}: {}".format(*told.groups())) from None
        raise RunError("Another worker has gone. Start them all again with --resume.") from None
    except BaseException as error:
        # This fails if another worker has reported first.
        with suppress(tf.errors.OpError):
            private_tensorflow().context().report_error_to_cluster(
                tf.errors.ABORTED, f"stopped: {str(error) or 'interrupted.'}"
            )
        raise


def require_same(strategy: tf.distribute.Strategy | None, job: Mapping[str, Any]) -> None:
    """Workers with different jobs would wait for each other, or add up gradients that do not belong."""
    mine = zlib.crc32(json.dumps(job, sort_keys=True).encode())
    if Session(strategy=strategy).from_chief(mine) != mine:
        raise RunError("Every worker must be given the same data and settings as the chief.")


def is_chief(strategy: tf.distribute.Strategy | None) -> bool:
    """Whether this is the one worker that tests and writes."""
    return strategy is None or strategy.extended.should_checkpoint


def describe_devices(strategy: tf.distribute.Strategy | None) -> str:
    """Name the devices that training runs on."""
    if strategy:
        return f"{strategy.num_replicas_in_sync} devices, here {', '.join(strategy.extended.worker_devices)}"
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return "the CPU (TensorFlow sees no GPU)"
    return f"the GPU ({tf.config.experimental.get_device_details(gpus[0]).get('device_name', gpus[0].name)})"


def shard(batch: Batch, replica: int, replicas: int) -> Batch:
    """One replica's users of a batch. All shards are equally long, so the last may end in padding."""
    users = len(batch["weight"])
    size = -(-users // replicas)
    rows = np.arange(replica * size, (replica + 1) * size)
    # Under a softmax, all users have the same candidates.
    common = {"item", "correction", "audience"} if "correction" in batch else set()

    def cut(x: tf.Tensor | tf.SparseTensor) -> tf.Tensor | tf.SparseTensor:
        if not isinstance(x, tf.SparseTensor):
            return tf.gather(x, np.minimum(rows, users - 1))
        own = tf.sparse.retain(x, x.indices[:, 0] // size == replica)
        return tf.SparseTensor(own.indices - [rows[0], 0], own.values, [size, x.shape[1]])

    part = {name: x if name in common else cut(x) for name, x in batch.items()}
    return part | {"weight": tf.transpose(tf.transpose(part["weight"]) * (rows < users))}


class DistributedTrainer(Trainer):
    """Each replica has a copy of the network and of the optimiser, and takes a shard of every batch.

    Replicas exchange the gradients of table rows, never tables, and each makes the same update. The first
    one on each worker is the network itself.
    """

    def __init__(
        self, strategy: tf.distribute.Strategy, rebuild: Callable[[], keras.Model], *args: Any
    ) -> None:
        """`rebuild` makes another network like the one among `args`, which are `Trainer`'s."""
        super().__init__(*args)
        self._strategy, self._devices = strategy, strategy.extended.worker_devices
        self._copies = [(self.graph, self.optimizer)]
        for device in self._devices[1:]:
            with tf.device(device):
                graph, optimizer = rebuild(), self.optimizer.from_config(self.optimizer.get_config())
                optimizer.build(graph.trainable_weights)
            self._copies.append((graph, optimizer))
        numbers = strategy.experimental_distribute_values_from_function(lambda r: r.replica_id_in_sync_group)
        self._replicas = [int(number) for number in strategy.experimental_local_results(numbers)]
        shards = [partial(shard, replica=r, replicas=strategy.num_replicas_in_sync) for r in self._replicas]
        self._batches = tf.data.Dataset.zip(tuple(map(self.sampler.batches, shards)))

    def compile(self, jit_compile: bool) -> None:
        self.jit_compile = jit_compile
        self._step: Callable[..., tf.Tensor] | None = None  # It is made once the batches are known.

    def groups(self) -> Iterator[Any]:
        # Since the last epoch, callbacks may have changed the first replica.
        for graph, optimizer in self._copies[1:]:
            mine = [*self.graph.variables, *self.optimizer.variables]
            for copy, variable in zip([*graph.variables, *optimizer.variables], mine, strict=True):
                copy.assign(variable)
        return repeat(iter(self._batches), -(-self.sampler.steps // self.sampler.steps_per_call))

    def steps(self, source: Any, rates: Floats) -> float:
        spec = [self._batches.element_spec, tf.TensorSpec([])]
        self._step = self._step or tf.function(self._step_on_all, input_signature=spec, autograph=False)
        return sum(float(self._step(next(source), rate)) for rate in rates)

    def _step_on_all(self, shards: Sequence[Batch], rate: tf.Tensor) -> tf.Tensor:
        strategy, own = self._strategy, {}
        for replica, device, (graph, _), batch in zip(
            self._replicas, self._devices, self._copies, shards, strict=True
        ):
            with tf.device(device):
                gradients = partial(self.gradients, graph)
                total, changes = tf.function(gradients, jit_compile=self.jit_compile, autograph=False)(batch)
            own[replica] = (
                total,
                [(g.values, g.indices) if isinstance(g, tf.IndexedSlices) else g for g in changes],
            )
        each = strategy.experimental_distribute_values_from_function(
            lambda r: own[r.replica_id_in_sync_group]
        )
        summed = strategy.experimental_local_results(strategy.run(_exchange, each))
        for device, (graph, optimizer), (_, changes) in zip(self._devices, self._copies, summed, strict=True):
            with tf.device(device):
                optimizer.learning_rate = rate
                changes = [tf.IndexedSlices(*g) if isinstance(g, tuple) else g for g in changes]
                optimizer.apply(changes, graph.trainable_weights)
        return summed[0][0]


def _exchange(total: tf.Tensor, gradients: Sequence[Any]) -> tuple[tf.Tensor, list[Any]]:
    """Add up the loss and the dense gradients. Those of table rows, as (values, rows), are joined."""
    replica = tf.distribute.get_replica_context()
    sliced = {i: g for i, g in enumerate(gradients) if isinstance(g, tuple)}
    total, whole = replica.all_reduce(
        "SUM", (total, {i: g for i, g in enumerate(gradients) if i not in sliced})
    )
    whole |= replica.all_gather(sliced, 0) if sliced else {}
    return total, [whole[i] for i in range(len(gradients))]

"""Refuses at the start a job that would run out of memory later."""

import math
from pathlib import Path
from typing import ClassVar, Protocol

import psutil

from ncf_tf.data import Interactions
from ncf_tf.errors import LowMemoryError
from ncf_tf.networks.network import Network
from ncf_tf.sampling.base import Sampler, Sampling
from ncf_tf.training.settings import Training

GIB = 2**30
# The weights, Adam's two moments, a gradient, their average, the best epoch and the pre-trained parts.
WEIGHT_COPIES = 7
BYTES_PER_PAIR = 60
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Estimated(Protocol):
    name: ClassVar[str]

    def memory_needed(self, interactions: Interactions, training: Training) -> int: ...


def network_bytes(small: Network, interactions: Interactions, sampler: type[Sampler], asked: Sampling) -> int:
    """What training needs beyond what the process holds, from the same network for one user and one item."""
    rows = {"user": len(interactions.user_ids), "item": len(interactions.item_ids)}
    shapes = {name: tuple(weight.shape) for name, weight in small.weights.items()}
    weights = sum(
        rows[small.tables[name]] * math.prod(shape[1:]) if name in small.tables else math.prod(shape)
        for name, shape in shapes.items()
    )
    step = sampler.activations(interactions, asked, sum(shape[-1] for shape in shapes.values() if shape))
    return 4 * (WEIGHT_COPIES * weights + 3 * step) + BYTES_PER_PAIR * len(interactions)


def available() -> int:
    """Free memory, or what is left under a container's limit."""
    limits = [Path(path).read_text().strip() for path in CGROUP_LIMITS if Path(path).exists()]
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(n) - held for n in limits if n.isdigit())])


def require_memory(model: Estimated, training: Training, log: Interactions) -> None:
    needed, free = model.memory_needed(log, training), available()
    if needed > free:
        raise LowMemoryError(
            f"Training {model.name} on {len(log.user_ids):,} users and {len(log.item_ids):,} items needs "
            f"about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB is free. "
            "Lower --factors, --layers or --batch-size, or leave out rare ids with --min-user-events "
            "and --min-item-events."
        )

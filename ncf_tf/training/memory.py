"""Refuses at the start a job that would run out of memory later."""

from pathlib import Path

import numpy as np
import psutil

from ncf_tf.common.errors import LowMemoryError
from ncf_tf.data import Interactions
from ncf_tf.models import Model
from ncf_tf.models.graph import Sizes
from ncf_tf.training.settings import Training

GIB = 2**30
# The weights, Adam's two moments, a gradient, the best epoch's copy and the pre-trained parts.
WEIGHT_COPIES = 6
BYTES_PER_PAIR = 60
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def estimate(model: Model, training: Training, log: Interactions) -> int:
    """Bytes that training needs beyond what the process already holds."""
    graph = model.build(Sizes(1, 1), np.random.default_rng(0))
    rows = {"user": len(log.user_ids), "item": len(log.item_ids)}
    sides = graph.table_sides
    counts = [int(np.prod(w.shape)) * (rows[sides[n]] if n in sides else 1) for n, w in graph.weights.items()]
    batch, negatives = training.batch_size or 512, training.negatives_for(model)
    if model.examples == "pairs":
        widths = sum(w.shape[-1] for w in graph.weights.values() if w.ndim)
        step = min(batch, len(log) * (1 + negatives)) * widths
    else:
        batch = min(batch, rows["user"])
        step = batch * min(rows["item"], batch * (negatives + 6)) * 4
    return 4 * (WEIGHT_COPIES * sum(counts) + 3 * step) + BYTES_PER_PAIR * len(log)


def available() -> int:
    """Free memory, or what is left under a container's limit."""
    limits = [Path(path).read_text().strip() for path in CGROUP_LIMITS if Path(path).exists()]
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(n) - held for n in limits if n.isdigit())])


def require_memory(model: Model, training: Training, log: Interactions) -> None:
    needed, free = estimate(model, training, log), available()
    if needed > free:
        raise LowMemoryError(
            f"Training {model.name} on {len(log.user_ids):,} users and {len(log.item_ids):,} items needs "
            f"about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB is free. "
            "Lower --factors, --layers or --batch-size, or leave out rare ids with --min-user-events "
            "and --min-item-events."
        )

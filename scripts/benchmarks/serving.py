"""Latency and size of each model's export, beside an export that only looks up, filters and sorts.

A network is untrained, or in the blend trained for one epoch, which changes neither the arithmetic nor the
size. Requests go to the reloaded export in this process, so the times leave out a server's network and JSON.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf import Blend, Interactions, Model, NeuMF, NeuralModel, Recommender, load
from ncf_tf.models import NETWORKS
from ncf_tf.networks.ops import CompressedRows, frozen, rows_of
from ncf_tf.serving.requests import Vocabulary

WARM_UP_ROUNDS = 10
FEWEST_ROUNDS = 100
HISTORY_LENGTH = 20
COLUMNS = (
    "Model",
    "Export, MB",
    "Known user, median ms",
    "99th percentile",
    "Visitor, median ms",
    "99th percentile",
    "Constant score, median ms",
    "Known user / constant",
    "Requests of each kind",
)


def large_log(items: int, users: int = 10_000) -> Interactions:
    """Three events an item, by random users."""
    events = np.tile(np.arange(items), 3)
    owners = np.random.default_rng(0).integers(users, size=len(events))
    return load(pd.DataFrame({"user_id": owners, "item_id": events, "timestamp": np.arange(len(events))}))


def export_constant(log: Interactions, folder: Path) -> Path:
    state = tf.Module()
    state.users, liked = Vocabulary(log.user_ids), CompressedRows(log.histories.indptr, log.histories.items)
    state.liked = list(vars(liked).values())
    state.item_ids = frozen(log.item_ids.to_numpy(object), tf.string)
    state.scores = frozen(np.random.default_rng(0).random((1, len(log.item_ids))))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "user_id")], autograph=False)
    def top(user_id: tf.Tensor) -> dict[str, tf.Tensor]:
        owned, _ = liked.of(state.users.rows(user_id))
        scores = tf.tensor_scatter_nd_update(
            tf.tile(state.scores, [tf.size(user_id), 1]),
            owned.pairs,
            tf.fill(tf.shape(owned.rows), -np.inf),
        )
        best, items = tf.math.top_k(scores, 10)
        return {"item_ids": rows_of(state.item_ids, items), "scores": best}

    tf.saved_model.save(state, str(folder), top)
    return folder


def milliseconds(signature: Callable[..., object], **inputs: object) -> float:
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    start = time.perf_counter()
    signature(**tensors)
    return (time.perf_counter() - start) * 1000


def rounds(export: Path, constant: Path, log: Interactions, seconds: float) -> Iterator[list[float]]:
    """Yield the times for a known user, a visitor and the constant. Taking turns evens out other load."""
    model, floor = tf.saved_model.load(str(export)), tf.saved_model.load(str(constant))
    rng, none = np.random.default_rng(0), [[""]]
    users, items = log.user_ids.to_numpy(object), log.item_ids.to_numpy(object)
    done, end = -WARM_UP_ROUNDS, np.inf
    while done < FEWEST_ROUNDS or time.perf_counter() < end:
        user, history = rng.choice(users, 1), rng.choice(items, (1, HISTORY_LENGTH))
        times = [
            milliseconds(model.signatures["serving_default"], user_id=user),
            milliseconds(
                model.signatures["recommend"], user_id=[""], k=[10], history=history, allow=none, deny=none
            ),
            milliseconds(floor.signatures["serving_default"], user_id=user),
        ]
        done += 1
        if done > 0:
            yield times
        else:
            end = time.perf_counter() + seconds


def report(name: str, log: Interactions, models: dict[str, Model], seconds: float) -> None:
    print(f"\n{name}: {len(log.user_ids):,} users, {len(log.item_ids):,} items; untrained weights\n")
    print("|", " | ".join(COLUMNS), "|\n|---|" + "---:|" * (len(COLUMNS) - 1))
    with tempfile.TemporaryDirectory() as folder:
        constant = export_constant(log, Path(folder, "constant"))
        for label, model in models.items():
            ready = Recommender(model, epochs=1)
            ready = ready.build(log) if isinstance(model, NeuralModel) else ready.fit(log)
            export = ready.export(Path(folder, label))
            size = sum(path.stat().st_size for path in export.rglob("*") if path.is_file()) / 1e6
            times = np.array(list(rounds(export, constant, log, seconds)))
            known, visitor, floor = np.percentile(times, [50, 99], axis=0).T
            cells = " | ".join(f"{value:.2f}" for value in (*known, *visitor, floor[0], known[0] / floor[0]))
            print(f"| {label} | {size:.1f} | {cells} | {len(times):,} |", flush=True)


def main() -> None:
    models: dict[str, Model] = {
        "neumf-8": NeuMF(factors=8),
        **{kind.name: kind() for kind in NETWORKS},
        "blend": Blend(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="movielens/1m", help="any source that `ncf-tf train` reads")
    parser.add_argument("--items", type=int, default=100_000, help="of the generated log; 0 leaves it out")
    parser.add_argument("--models", nargs="+", choices=list(models), default=list(models))
    parser.add_argument("--seconds", type=float, default=3, help="of requests to each export")
    options = parser.parse_args()
    chosen = {name: models[name] for name in options.models}
    log = load(options.data)
    report(log.origin.name, log, chosen, options.seconds)
    if options.items:
        report("Generated", large_log(options.items), chosen, options.seconds)


if __name__ == "__main__":
    main()

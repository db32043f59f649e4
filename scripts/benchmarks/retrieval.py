"""Two-stage ranking against exact ranking, for runs that `benchmark.py scale --keep FOLDER` has left.

Both are exported and reloaded, and then answer single users in turn. The exports stay in the folder, so a
second run only times them. That part needs an idle machine.
"""

import gc
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import tensorflow as tf
import typer
from scipy import sparse

import ncf_tf
from benchmarks.serving import milliseconds
from benchmarks.tables import table
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import measure
from ncf_tf.serving import two_stage
from ncf_tf.serving.ranker import DEFAULT_K, Ranker

WARM_UP, REQUESTS = 100, 200
"""TensorFlow takes about a hundred runs to learn which of a graph's operations are cheap."""
HEAD = ["Pages, spare items", "Of the exact top 10", "NDCG@10, exact", "In two stages"]


def quality(exact: Ranker, ranker: Ranker, holdout: Holdout) -> list[str]:
    """The cells under HEAD, for the holdout's users."""
    log = exact.log
    asked = tf.constant(log.user_ids[holdout.users].tolist())
    expected, found = (each.signatures["serving_default"](asked) for each in (exact, ranker))
    cells = [
        "{pages}, {spare}".format(**ranker.search) if ranker.search else "exact",
        f"{two_stage.agreement(found, expected):.1%}",
    ]
    for reply in (expected, found):
        items = log.all_item_ids.get_indexer(
            pd.Index([item.decode() for item in reply["item_ids"].numpy().ravel()])
        )
        rows, places = np.divmod(np.arange(len(items)), DEFAULT_K)
        hits = sparse.csr_array((holdout.targets[rows, items] & (items >= 0)).reshape(-1, DEFAULT_K))
        in_order = -places.reshape(-1, DEFAULT_K).astype(np.float32)
        cells.append(f"{measure(in_order, hits, holdout.n_targets, DEFAULT_K)['ndcg@10'].mean():.4f}")
    return cells


def _prepare(model: "ncf_tf.Recommender", test: Path, users: int, folder: Path) -> dict[str, list[str]]:
    """Export it both ways. Return the row's cells that need no timing, and some users."""
    log, holdout = model.interactions, Holdout.build(model.interactions, ncf_tf.load(test), max_users=users)
    cells = quality(model.ranker, model.ranker_for_many(), holdout)
    model.export(folder / "two", keep=1)
    model.training = model.training.changed(exact=True)
    model.export(folder / "exact", keep=1)
    asked = np.random.default_rng(0).choice(log.user_ids, WARM_UP + REQUESTS).tolist()
    return {"cells": [f"{len(log.item_ids):,}", *cells], "users": asked}


def _latency(folder: Path, users: list[str]) -> list[str]:
    exports = [tf.saved_model.load(str(next((folder / way).glob("[0-9]*")))) for way in ("two", "exact")]
    gc.collect()
    times = [
        [milliseconds(one.signatures["serving_default"], user_id=[user]) for one in exports] for user in users
    ]
    (quick, slow), (quick_tail, _) = np.percentile(times[WARM_UP:], [50, 99], axis=0)
    return [f"{slow:.1f} ms", f"{quick:.1f} ms", f"{quick_tail:.1f} ms", f"{slow / quick:.1f}"]


def _models(run: Path) -> list["ncf_tf.Recommender"]:
    """The run's model and, of a blend, its networks."""
    whole, networks = ncf_tf.Recommender.load(run), []
    for model, scorer in getattr(whole.scorer, "members", ()):
        if isinstance(model, ncf_tf.NeuralModel):
            networks.append(ncf_tf.Recommender(model))
            networks[-1].scorer = scorer
    return [*networks, whole]


def main(
    folders: Annotated[list[Path], typer.Argument(help="Each holds `run` and next.csv.")],
    users: Annotated[int, typer.Option(help="For the agreement and NDCG.")] = 2000,
) -> None:
    for folder in folders:
        if not (folder / "retrieval.json").exists():
            models, prepared = _models(folder / "run"), {}
            while models:
                name = models[0].model.name
                prepared[name] = _prepare(models.pop(0), folder / "next.csv", users, folder / name)
                gc.collect()
            (folder / "retrieval.json").write_text(json.dumps(prepared))
    rows = [
        [name, *found["cells"], *_latency(folder / name, found["users"])]
        for folder in folders
        for name, found in json.loads((folder / "retrieval.json").read_text()).items()
    ]
    typer.echo(
        table(["Model", "Items", *HEAD, "Exact", "Two stages", "99th percentile", "Times as fast"], rows)
    )


if __name__ == "__main__":
    typer.run(main)

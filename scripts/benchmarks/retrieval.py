"""Two-stage ranking against exact ranking, for runs that `benchmark.py scale --keep FOLDER` has left.

Both are exported and reloaded, and then answer single users in turn. So run it on an idle machine.
"""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import tensorflow as tf
import typer

import ncf_tf
from benchmarks.serving import WARM_UP_ROUNDS, milliseconds
from benchmarks.tables import table
from ncf_tf.evaluation import Holdout
from ncf_tf.evaluation.metrics import measure
from ncf_tf.serving import two_stage
from ncf_tf.serving.ranker import DEFAULT_K, Ranker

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
        rows, ranks = np.divmod(np.arange(len(items)), DEFAULT_K)
        hit = holdout.targets[rows, items] & (items >= 0)
        cells.append(f"{measure(rows[hit], ranks[hit], holdout.n_targets, DEFAULT_K).means()['ndcg@10']:.4f}")
    return cells


def _row(model: "ncf_tf.Recommender", test: Path, users: int, requests: int) -> list[str]:
    log = model.interactions
    holdout = Holdout.build(log, ncf_tf.load(test), max_users=users)
    cells = quality(model.ranker, model.ranker_for_many(), holdout)
    with tempfile.TemporaryDirectory() as folder:
        exports = [tf.saved_model.load(str(model.export(Path(folder, "two"))))]
        model.training = model.training.changed(exact=True)
        exports.append(tf.saved_model.load(str(model.export(Path(folder, "exact")))))
    asked = np.random.default_rng(0).choice(log.user_ids, (WARM_UP_ROUNDS + requests, 1))
    times = [
        [milliseconds(one.signatures["serving_default"], user_id=user) for one in exports] for user in asked
    ]
    (quick, slow), (quick_tail, _) = np.percentile(times[WARM_UP_ROUNDS:], [50, 99], axis=0)
    speed = [f"{slow:.1f} ms", f"{quick:.1f} ms", f"{quick_tail:.1f} ms", f"{slow / quick:.1f}"]
    return [model.model.name, f"{len(log.item_ids):,}", *speed, *cells]


def _models(run: Path) -> list["ncf_tf.Recommender"]:
    """The run's model and, of a blend, its networks."""
    whole, networks = ncf_tf.Recommender.load(run), []
    for model, fitted in getattr(whole.fitted, "members", ()):
        if isinstance(model, ncf_tf.NeuralModel):
            networks.append(ncf_tf.Recommender(model))
            networks[-1].fitted = fitted
    return [*networks, whole]


def main(
    folders: Annotated[list[Path], typer.Argument(help="Each holds `run` and next.csv.")],
    users: Annotated[int, typer.Option(help="For the agreement and NDCG.")] = 2000,
    requests: Annotated[int, typer.Option(help="For the latency.")] = 300,
) -> None:
    rows = []
    for folder in folders:
        models = _models(folder / "run")
        while models:
            rows.append(_row(models.pop(0), folder / "next.csv", users, requests))
            typer.echo(" | ".join(rows[-1]), err=True)
    typer.echo(
        table(["Model", "Items", "Exact", "Two stages", "99th percentile", "Times as fast", *HEAD], rows)
    )


if __name__ == "__main__":
    typer.run(main)

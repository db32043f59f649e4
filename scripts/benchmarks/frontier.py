"""Plots quality against wall time: our models, implicit's ALS and RecBole's NeuMF, on one split.

Each of ours is one point: the whole of `fit`, with its search on validation rows. ALS is one fit with given
settings. RecBole's is a curve of its epochs, without the time of scoring them.
"""

import json
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

import ncf_tf
from benchmarks.peers import python_for
from benchmarks.prepare import rows_of
from benchmarks.processes import hardware, run
from benchmarks.tables import table
from benchmarks.timing import Limits
from ncf_tf.evaluation.holdout import Holdout, Negatives
from ncf_tf.evaluation.validation import ValidationSplit

MODELS = ("ease", "next-item", "gmf", "dmf", "neumf", "history", "blend")
ALS = "implicit's ALS"


def _ours(train: ncf_tf.Interactions, test: ncf_tf.Interactions) -> dict[str, tuple[float, dict]]:
    from ncf_tf.models import model_class

    found = {}
    for name in (ALS, *MODELS):
        started = time.perf_counter()
        if name == ALS:
            model = ncf_tf.Recommender(ncf_tf.ALS(l2=30, alpha=2)).fit_split(ValidationSplit(train), 0)
        else:
            model = ncf_tf.Recommender(model_class(name)()).fit(train)
        found[name] = time.perf_counter() - started, ncf_tf.evaluate(model, test)
        typer.echo(f"{name}: {found[name]}", err=True)
    return found


def _recbole(
    train: ncf_tf.Interactions, test: ncf_tf.Interactions, peers: Path, seconds: float
) -> np.ndarray:
    with tempfile.TemporaryDirectory() as name:
        folder, limits = Path(name), json.dumps(asdict(Limits(window=1, target=1, cap=seconds)))
        rows_of(train, Holdout.build(train, test, negatives=Negatives())).save(folder)
        run(
            [python_for("recbole", peers), "-m", "benchmarks.runner", "recbole", "quality", folder, limits],
            folder,
        )
        return np.array(json.loads((folder / "result.json").read_text())["curve"])


def _plot(ours: dict[str, tuple[float, dict]], curve: np.ndarray, path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*curve.T, ".-", color="tab:orange", label="RecBole's NeuMF, 8 factors, epoch by epoch")
    for name, (seconds, figures) in ours.items():
        point, label = (
            (seconds, figures["sampled"]["ndcg@10"]),
            {ALS: ALS, "gmf": "ncf-tf, default settings"}.get(name),
        )
        axes.plot(*point, "o", color="tab:green" if name == ALS else "tab:blue", label=label)
        axes.annotate(name, point, xytext=(0, 6), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Seconds to fit, on two cores", ylabel="NDCG@10 among 99 negatives")
    axes.set_title("MovieLens-1M")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, fontsize=9)
    figure.savefig(path, dpi=110)


def main(
    data: Annotated[Path, typer.Option(help="The prefix of the NCF authors' files for MovieLens-1M.")],
    plot: Annotated[Path, typer.Option(help="The picture to write.")] = Path("docs/images/frontier.png"),
    peers: Annotated[Path, typer.Option(help="Where RecBole is, or will be, installed.")] = Path(
        ".venv-peers"
    ),
    seconds: Annotated[float, typer.Option(help="Of training for RecBole.")] = 90,
) -> None:
    ncf_tf.import_tensorflow()
    train, test = ncf_tf.split(ncf_tf.load(data))
    ours, curve = _ours(train, test), _recbole(train, test, peers, seconds)
    rows = [
        [name, *("{hr@10:.3f}/{ndcg@10:.3f}".format(**of[p]) for p in ("sampled", "full")), f"{spent:.0f} s"]
        for name, (spent, of) in ours.items()
    ]
    typer.echo(table(["", "Sampled", "Full", "Fit"], rows))
    typer.echo(f"\nRecBole's seconds and NDCG@10: {curve.round(3).tolist()}\n{hardware()}")
    _plot(ours, curve, plot)


if __name__ == "__main__":
    typer.run(main)

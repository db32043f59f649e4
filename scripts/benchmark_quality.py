"""Test quality with default settings on public data, beside the baselines. Stop and continue it at will."""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from benchmarks.tables import table

import ncf_tf
from ncf_tf.common import files
from ncf_tf.evaluation import Holdout, Scorer, paired_difference
from ncf_tf.evaluation.ranking import rank_all


class Source(NamedTuple):
    path: str
    test: str | None = None
    k: int = 10
    repeats: bool = False


SOURCES = {
    "MovieLens-1M": Source("ncf/ml-1m"),
    "MovieLens-100K": Source("ml-100k/u.data"),
    "AMusic": Source("ncf/AMusic"),
    "Beauty": Source("logs/beauty.csv.gz"),
    "Online Retail": Source("logs/online_retail.csv.xz"),
    "Online Retail with repeats": Source("logs/online_retail.csv.xz", repeats=True),
    "Gowalla": Source("logs/gowalla.train.csv.gz", "logs/gowalla.test.csv.gz", k=20),
}
PAPERS_DATA = list(SOURCES)[:5]
RUNS = [
    *((data, "baselines", 0) for data in SOURCES),
    *((data, "history", seed) for data in SOURCES for seed in range(1 if data in PAPERS_DATA[1:3] else 3)),
    *((data, model, 0) for data in PAPERS_DATA for model in ("gmf", "neumf", "dmf")),
    *((data, f"gmf {updates}", 0) for data in ("MovieLens-1M", "Gowalla") for updates in ("dense", "rows")),
]


@cache
def _split(folder: Path, source: Source) -> tuple[ncf_tf.Interactions, Holdout]:
    log = ncf_tf.load(folder / source.path, test=source.test and folder / source.test)
    train, test = ncf_tf.split(log, allow_repeats=source.repeats)
    sampled = train.split == "leave-one-out"
    return train, Holdout.build(train, test, allow_repeats=source.repeats, sampled=sampled)


def _fit(
    train: ncf_tf.Interactions, source: Source, what: str, seed: int
) -> Iterator[tuple[str, Scorer, float]]:
    """Yield names, scorers and seconds. A fused model's halves follow it, untimed: it has trained them."""
    from ncf_tf.models import model_named
    from ncf_tf.models.baselines import fit_baselines
    from ncf_tf.training.checkpoints import Checkpoints
    from ncf_tf.training.loop import Session

    common: dict[str, Any] = {"k": source.k, "allow_repeats": source.repeats}
    if what == "baselines":
        yield from ((b.name, b.scorer, 0) for b in fit_baselines(train, seed=seed, **common))
        return
    name, _, updates = what.partition(" ")
    model, started = model_named(name), time.perf_counter()
    halves = getattr(model, "halves", ())
    with tempfile.TemporaryDirectory() as folder:
        session = Session(checkpoints=Checkpoints(Path(folder)) if halves else None)
        whole = ncf_tf.Recommender(model, updates=updates or "auto", **common).fit(train, seed, session)
        yield what, whole.scores, time.perf_counter() - started
        for part in halves:
            half = ncf_tf.Recommender(part, **common).fit(train, seed, session)
            yield f"{name}'s {part.name}", half.scores, 0


def _run(folder: Path, source: Source, what: str, seed: int) -> dict[str, Any]:
    train, holdout = _split(folder, source)
    results: dict[str, dict[str, Any]] = {}
    for name, scorer, seconds in _fit(train, source, what, seed):
        rankings, _ = rank_all(scorer, holdout, source.k)
        results[name] = {protocol: ranking.means() for protocol, ranking in rankings.items()}
        results[name] |= {"seconds": seconds, "ndcg": rankings["full"].per_user[f"ndcg@{source.k}"].tolist()}
    return results


def _table(source: Source, found: dict[str, list[dict[str, Any]]], baselines: list[str]) -> str:
    ndcg = {name: np.mean([run["ndcg"] for run in runs], axis=0) for name, runs in found.items()}
    best = max(baselines, key=lambda name: ndcg[name].mean())
    columns = [("full", metric) for metric in ("hr", "recall", "ndcg")]
    if "sampled" in found[best][0]:
        columns = [("full", "hr"), ("full", "ndcg"), ("sampled", "hr"), ("sampled", "ndcg")]
    rows = []
    for name, runs in found.items():
        figures = [f"{np.mean([run[p][f'{m}@{source.k}'] for run in runs]):.4f}" for p, m in columns]
        gap = paired_difference(ndcg[name], ndcg[best])
        extra = [
            f"{gap.low:+.4f} to {gap.high:+.4f}",
            str(len(runs)),
            f"{seconds:.0f} s" if (seconds := max(run["seconds"] for run in runs)) else "",
        ]
        rows.append([name, *figures, *(["", "", ""] if name in baselines else extra)])
    names = {"hr": "HR", "recall": "Recall", "ndcg": "NDCG"}
    head = [f"{protocol.title()} {names[metric]}@{source.k}" for protocol, metric in columns]
    return table(["", *head, f"Full NDCG less {best}'s", "Seeds", "Fit"], rows)


def main(
    data: Annotated[Path, typer.Option(help="The folder of data sets; see docs/benchmarks.md.")],
    out: Annotated[Path, typer.Option(help="Where results are kept.")] = Path("runs/quality"),
    only: Annotated[str, typer.Option(help="Run only what matches this, as in 'Beauty,history,0'.")] = "",
) -> None:
    ncf_tf.import_tensorflow()
    paths = {run: out / "{},{},{}.json".format(*run) for run in RUNS}
    for (name, what, seed), path in paths.items():
        if re.search(only, path.stem) and not path.exists():
            files.write_text(path, json.dumps(_run(data, SOURCES[name], what, seed)))
            typer.echo(f"Finished {path.stem}", err=True)
    for name, runs in groupby(sorted(paths, key=lambda run: list(SOURCES).index(run[0])), lambda run: run[0]):
        done = [(run[1], json.loads(paths[run].read_bytes())) for run in runs if paths[run].exists()]
        found: dict[str, list[dict[str, Any]]] = {}
        for _, results in done:
            for scorer, result in results.items():
                found.setdefault(scorer, []).append(result)
        if done and done[0][0] == "baselines":
            typer.echo(f"### {name}\n\n{_table(SOURCES[name], found, list(done[0][1]))}\n")


if __name__ == "__main__":
    typer.run(main)

"""Test quality with default settings on public data, beside the baselines. Stop and continue it at will."""

import json
import re
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import ncf_tf
from benchmarks.tables import table
from ncf_tf import files
from ncf_tf.evaluation.assessment import Assessment
from ncf_tf.evaluation.holdout import Holdout, Negatives
from ncf_tf.evaluation.protocol import Metrics, Score, joined, means, measure, scored
from ncf_tf.evaluation.verdict import judge, paired_difference


class Source(NamedTuple):
    path: str
    test: str | None = None
    k: int = 10
    repeats: bool = False
    items: str | None = None
    seeds: int = 3
    """One, where a fit takes over three minutes."""
    two_stages: bool = False
    """Whether to try two-stage ranking too, though the catalogue is too small for it to pay."""


SOURCES = {
    "MovieLens-100K": Source("ml-100k/u.data"),
    "Online Retail": Source("logs/online_retail.csv.xz"),
    "Online Retail with repeats": Source("logs/online_retail.csv.xz", repeats=True),
    "AMusic": Source("ncf/AMusic"),
    "Grocery": Source("logs/grocery.csv.gz"),
    "Grocery with its catalogue": Source("logs/grocery.csv.gz", items="logs/grocery.items.csv.gz"),
    "Grocery with repeats": Source("logs/grocery.csv.gz", repeats=True),
    "Beauty": Source("logs/beauty.csv.gz", two_stages=True),
    "Beauty with its catalogue": Source("logs/beauty.csv.gz", items="logs/beauty.items.csv.gz"),
    "MovieLens-1M": Source("ncf/ml-1m", seeds=1),
    "The demo": Source("demo"),
    "Gowalla": Source(
        "logs/gowalla.train.csv.gz", "logs/gowalla.test.csv.gz", k=20, seeds=1, two_stages=True
    ),
}
PAPERS_DATA = ("MovieLens-1M", "MovieLens-100K", "Online Retail", "AMusic", "The demo")
RUNS = [
    *((data, model, 0) for data in SOURCES for model in ("baselines", "history", "blend")),
    *(
        (data, model, seed)
        for seed in (1, 2)
        for data in SOURCES
        for model in ("history", "blend")
        if seed < SOURCES[data].seeds
    ),
    # NeuMF's halves are ranked too, and its GMF is the default one.
    *((data, model, seed) for data in PAPERS_DATA for model in ("neumf", "dmf") for seed in range(3)),
    *(("MovieLens-1M", "neumf recency=false", seed) for seed in range(3)),
    *(("MovieLens-1M", f"gmf updates={updates}", 0) for updates in ("dense", "rows")),
]
Result = dict[str, Any]


@cache
def _split(folder: Path, source: Source) -> tuple[ncf_tf.Interactions, ncf_tf.Interactions, Holdout]:
    log = ncf_tf.load(
        source.path if source.path == "demo" else folder / source.path,
        test=source.test and folder / source.test,
        items=source.items and folder / source.items,
    )
    train, test = ncf_tf.split(log, allow_repeats=source.repeats)
    negatives = Negatives().if_sampled(train, test)
    return train, test, Holdout.build(train, test, allow_repeats=source.repeats, negatives=negatives)


def _fit(
    train: ncf_tf.Interactions, holdout: Holdout, source: Source, what: str, seed: int, checkpoints: Path
) -> Iterator[tuple[str, Score, Result]]:
    """Yield names, scorers and what else is known. A fused model's halves follow it."""
    from ncf_tf.experiment import baselines_named
    from ncf_tf.models import model_class
    from ncf_tf.training.callbacks import Checkpoints

    common: dict[str, Any] = {"k": source.k, "allow_repeats": source.repeats}
    if what == "baselines":
        for baseline in baselines_named(None):
            if not baseline.lacks(train, source.repeats):
                started = time.process_time()
                scorer = ncf_tf.Recommender(baseline, **common).fit(train, seed).scorer
                cost = {
                    "seconds": time.process_time() - started,
                    "peak": resource.getrusage(resource.RUSAGE_SELF)[2],
                }
                yield (
                    baseline.name,
                    scorer.user_scores,
                    {"settings": dict(scorer.chosen), "notes": scorer.notes, **cost},
                )
        return
    started = time.process_time()
    name, *settings = what.split()
    common |= dict(setting.split("=") for setting in settings)
    # The blend goes on from HistoryMF's checkpoints. A run that is timed from the start must find none.
    if name != "blend":
        files.discard(checkpoints)
    model, callbacks = model_class(name)(), [Checkpoints(checkpoints)]
    whole = ncf_tf.Recommender(model, **common).fit(train, seed, callbacks=callbacks)
    about = {"seconds": time.process_time() - started, **whole.scorer.findings}
    if source.two_stages and name in ("history", "blend") and not seed:
        from benchmarks.retrieval import quality
        from ncf_tf.serving.two_stage import fastest

        about["two stages"] = quality(whole.ranker, fastest(whole.ranker, 1), holdout.sample(4000))
    yield what, whole.scores, about
    for half in getattr(whole.scorer, "halves", ()):
        yield f"{what}: its {half.model.name}", half.user_scores, {}


def _rank(score: Score, holdout: Holdout, k: int) -> dict[str, Metrics]:
    """By protocol, for every test user, as published records are. A job would rank a sample of many."""
    found = defaultdict(list)
    for part, scores in scored(score, holdout):
        if part.negatives is not None:
            items, targets = part.candidates()
            sampled = np.where(items >= 0, np.take_along_axis(scores, items, 1), -np.inf)
            found["sampled"].append(measure(sampled, targets, part.n_targets, k))
        found["full"].append(measure(part.unseen(scores), part.targets, part.n_targets, k))
    return {protocol: joined(parts) for protocol, parts in found.items()}


def _results(folder: Path, out: Path, name: str, what: str, seed: int) -> dict[str, Result]:
    """Read a run's results, or else make them. The blend's time includes that of its HistoryMF."""
    source, path = SOURCES[name], out / f"{name},{what},{seed}.json"
    if not path.exists():
        first = "history" if what == "blend" else what
        before = _results(folder, out, name, first, seed)[first]["seconds"] if first != what else 0
        train, test, holdout = _split(folder, source)
        results: dict[str, Result] = {}
        for label, score, about in _fit(train, holdout, source, what, seed, out / f"{name},{first},{seed}"):
            ranked = _rank(score, holdout, source.k)
            results[label] = about | {protocol: means(metrics) for protocol, metrics in ranked.items()}
            if source.items and what == "blend":
                assessment = Assessment(train, test, k=source.k, allow_repeats=source.repeats, negatives=None)
                results[label]["new items"] = assessment.figures(score)[0].get("new_items")
            results[label]["ndcg"] = ranked["full"][f"ndcg@{source.k}"].tolist()
        if before:
            results[what]["seconds"] += before
        files.write_text(path, json.dumps(results))
        typer.echo(f"Finished {path.stem}", err=True)
    return json.loads(path.read_bytes())


def _table(source: Source, found: dict[str, list[Result]], baselines: dict[str, Result]) -> str:
    ndcg = {name: np.mean([run["ndcg"] for run in runs], axis=0) for name, runs in found.items()}
    rivals, limited = (
        {name: ndcg[name] for name in baselines},
        [n for n in baselines if baselines[n]["notes"]],
    )
    best = max(baselines, key=lambda name: ndcg[name].mean())
    columns = [("full", metric) for metric in ("hr", "recall", "ndcg")]
    if "sampled" in found[best][0]:
        columns = [("full", "hr"), ("full", "ndcg"), ("sampled", "hr"), ("sampled", "ndcg")]
    rows = []
    for name, runs in found.items():
        figures = [f"{np.mean([run[p][f'{m}@{source.k}'] for run in runs]):.4f}" for p, m in columns]
        gap = paired_difference(ndcg[name], ndcg[best])
        verdicts = (judge(name, np.array(run["ndcg"]), rivals, k=source.k, limited=limited) for run in runs)
        extra = [
            f"{gap.low:+.4f} to {gap.high:+.4f}",
            ", ".join(verdict["outcome"] for verdict in verdicts),
            f"{np.mean([run['seconds'] for run in runs]):.0f} s" if "seconds" in runs[0] else "",
        ]
        rows.append([name, *figures, *(["", "", ""] if name in baselines else extra)])
    names = {"hr": "HR", "recall": "Recall", "ndcg": "NDCG"}
    head = [f"{protocol.title()} {names[metric]}@{source.k}" for protocol, metric in columns]
    seconds, peak = sum(b["seconds"] for b in baselines.values()), max(b["peak"] for b in baselines.values())
    extras = [
        f"{n}, {key}: {r[0][key]}"
        for n, r in found.items()
        for key in ("two stages", "new items")
        if key in r[0]
    ]
    return (
        table(["", *head, f"Full NDCG less {best}'s", "Verdict for each seed", "CPU time to fit"], rows)
        + f"\n\nBaselines: {seconds:.0f} s in all; peak memory so far {peak / 2**20:.1f} GiB."
        + "".join(f"\n{extra}" for extra in extras)
    )


def main(
    data: Annotated[Path, typer.Option(help="The folder of data sets; see docs/benchmarks.md.")],
    out: Annotated[Path, typer.Option(help="Where results are kept.")] = Path("runs/quality"),
    only: Annotated[str, typer.Option(help="Run only what matches this, as in 'Beauty,history,0'.")] = "",
) -> None:
    ncf_tf.import_tensorflow()
    for name, what, seed in RUNS:
        if re.search(only, f"{name},{what},{seed}"):
            _results(data, out, name, what, seed)
    for name, source in SOURCES.items():
        done = [run for run in RUNS if run[0] == name and (out / "{},{},{}.json".format(*run)).exists()]
        found: dict[str, list[Result]] = {}
        for run in done:
            for scorer, result in _results(data, out, *run).items():
                found.setdefault(scorer, []).append(result)
        if done and done[0][1] == "baselines":
            typer.echo(f"### {name}\n\n{_table(source, found, _results(data, out, *done[0]))}\n")


if __name__ == "__main__":
    typer.run(main)

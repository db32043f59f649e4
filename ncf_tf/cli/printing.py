"""Results for standard output, and the summary of the data for standard error."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from ncf_tf.progress import logger

if TYPE_CHECKING:
    import pandas as pd

    from ncf_tf.data import Interactions
    from ncf_tf.runs.gate import Check

PROTOCOLS = {
    "full": "Full ranking: among all items that could be recommended",
    "sampled": "Sampled, as in the papers: among 99 negatives, so the figures are far higher",
}


def plain(text: object) -> str:
    """Users' text must not reach a terminal as control codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", str(text))


def _show(*things: Table | str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # Nothing is cut or wrapped in a pipe.
    for thing in things:
        console.print(plain(thing) if isinstance(thing, str) else thing)


def _table(columns: list[str], numbers: set[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="right" if name in numbers else "left", overflow="fold")
    return table


def data_summary(log: "Interactions") -> None:
    from ncf_tf.data.interactions import summary_lines

    logger.info("%s", "\n".join(summary_lines(log.summary())))


def checks(found: "Iterable[Check]") -> None:
    """A line for each of the gate's checks, with its figures."""
    for check in found:
        numbers = {name: value for name, value in check.figures.items() if value is not None}
        shown = ", ".join(f"{name.replace('_', ' ')} {round(value, 4):,}" for name, value in numbers.items())
        _show(f"{'passed' if check.passed else 'FAILED'}  {check.name:19} {shown}".rstrip())


def results(metrics: Mapping[str, Any]) -> None:
    evaluated = metrics["evaluated"]
    sample = f", a seeded sample of {evaluated['users_available']:,}" if evaluated["sample"] else ""
    split = f", {metrics['split']} split" if "split" in metrics else ""
    _show("", f"Test on {metrics['data']['name']}{split}: {evaluated['users']:,} users{sample}")
    for reason, count in evaluated["skipped"].items():
        _show(f"  Left out: {count:,} {reason}")
    if evaluated["unknown_targets"]:
        _show(f"  Misses for everyone: {evaluated['unknown_targets']:,} test items that are not in training")
    for protocol, figures in metrics["test"].items() if evaluated["users"] else ():
        ks = [int(key.removeprefix("hr@")) for key in figures if key.startswith("hr@")]
        _show("", PROTOCOLS[protocol], *(_figures(metrics, protocol, k) for k in ks))
        if "seeds" in metrics:
            _spread(metrics["seeds"], protocol, ks)
    _show(
        "", *(f"{name}: {note}" for name, result in metrics["baselines"].items() for note in result["notes"])
    )
    _new_items(metrics)
    if len(metrics["models"]) > 1:
        _comparison(metrics)
    _show(metrics["verdict"]["text"])


def _new_items(metrics: Mapping[str, Any]) -> None:
    evaluated, found = metrics["evaluated"], metrics["models"][metrics["verdict"]["model"]].get("new_items")
    if found:
        _show(
            f"New items: {evaluated['new_items']:,} had no event in training. They fill "
            f"{found['share_of_lists']:.1%} of the lists, and hit {found['hits']:,} of their "
            f"{evaluated['new_targets']:,} test events."
        )


def _figures(metrics: Mapping[str, Any], protocol: str, k: int) -> Table:
    keys = [f"{name}@{k}" for name in ("HR", "NDCG", "Recall", "Precision", "MRR")]
    coverage = protocol == "full" and k == metrics["k"]
    columns = keys + ["Coverage"] * coverage
    table = _table(["", *columns], set(columns))
    models = metrics["models"]
    baselines = {
        f"{name}, baseline" if name in models else name: b for name, b in metrics["baselines"].items()
    }
    for name, result in (models | baselines).items():
        cells = [f"{result[protocol][key.lower()]:.4f}" for key in keys]
        cells += [f"{result['catalogue'].get('coverage', 0):.0%}"] * coverage
        table.add_row(name, *cells, style="bold" if name in models else None)
    return table


def _spread(seeds: Mapping[str, Any], protocol: str, ks: list[int]) -> None:
    columns = [f"{name}@{k}" for k in ks for name in ("HR", "NDCG")]
    table = _table(["", *columns], set(columns))
    for name, result in seeds["models"].items():
        table.add_row(
            name, *("{mean:.4f} +- {std:.4f}".format(**result[protocol][c.lower()]) for c in columns)
        )
    first, *_, last = seeds["seeds"]
    _show("", f"That was seed {first}. The mean and standard deviation over seeds {first} to {last}:", table)


def _comparison(metrics: Mapping[str, Any]) -> None:
    ndcg, models, baseline = f"ndcg@{metrics['k']}", metrics["models"], metrics["verdict"]["baseline"]
    scores = ", ".join(f"{name} {result['validation'][ndcg]:.4f}" for name, result in models.items())
    _show(f"Kept {metrics['model']}, the best by full NDCG@{metrics['k']} on validation: {scores}.")
    if metrics["baselines"][baseline]["full"].get(ndcg, 0) > max(
        m["full"].get(ndcg, 0) for m in models.values()
    ):
        _show(f"The baseline {baseline} beat every model on the test rows.")


def places(run: Path, version: Path | None) -> None:
    _show(
        "",
        f"Run:     {run}",
        f"Report:  {run / 'report.html'}",
        f"Curves:  tensorboard --logdir {shlex.quote(str(run / 'tensorboard'))}",
        f"Export:  {version or 'not published'}",
    )


def items(frame: "pd.DataFrame", log: "Interactions") -> None:
    titles = log.labels([*frame["item_id"], *(item for own in frame.get("because", ()) for item in own)])
    frame = frame.assign(score=[f"{score:.4f}" for score in frame["score"]])
    if titles:
        frame["title"] = [titles.get(item, "") for item in frame["item_id"]]
    if "because" in frame:
        frame["because"] = ["; ".join(titles.get(item, item) for item in own) for own in frame.pop("because")]
    table = _table(list(frame.columns), {"rank", "score"})
    for row in frame.itertuples(index=False):
        table.add_row(*map(plain, row))
    _show(table)

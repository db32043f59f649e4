"""What commands put out: results for a terminal, and tables streamed to CSV, Parquet or JSON Lines."""

from __future__ import annotations

import csv
import io
import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from ncf_tf.errors import SettingsError
from ncf_tf.files import replacing
from ncf_tf.progress import logger

if TYPE_CHECKING:
    import pandas as pd

    from ncf_tf.data import Interactions
    from ncf_tf.runs.gate import Check

PROTOCOLS = {
    "full": "Full ranking: among all items that could be recommended",
    "sampled": "Sampled ranking: among {count} negatives ({sampling}), so figures are far higher",
}
FORMULA = r"[=+\-@\t\r]"
NEGATIVE_NUMBER = r"-[0-9]+(?:\.[0-9]+)?"


def plain(text: object) -> str:
    """Users' text must not reach a terminal as control codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", str(text))


# For a terminal


def _print(*things: Table | str) -> None:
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


def log_summary(log: Interactions) -> None:
    """What was read, on standard error."""
    from ncf_tf.data.interactions import summary_lines

    logger.info("%s", "\n".join(summary_lines(log.summary())))


def print_json(result: Mapping[str, Any]) -> None:
    """One object on one line, in ASCII, so that it suits any terminal and any encoding."""
    print(json.dumps(result, default=str, allow_nan=False))


def print_checks(found: Iterable[Check]) -> None:
    """A line for each of the gate's checks, with its figures."""
    for check in found:
        numbers = {name: value for name, value in check.figures.items() if value is not None}
        shown = ", ".join(f"{name.replace('_', ' ')} {round(value, 4):,}" for name, value in numbers.items())
        _print(f"{'passed' if check.passed else 'FAILED'}  {check.name:19} {shown}".rstrip())


def print_results(metrics: Mapping[str, Any]) -> None:
    """The test's figures and its verdict, from what metrics.json holds."""
    evaluated = metrics["evaluated"]
    sample = f", a seeded sample of {evaluated['users_available']:,}" if evaluated["sample"] else ""
    split = f", {metrics['split']} split" if "split" in metrics else ""
    _print("", f"Test on {metrics['data']['name']}{split}: {evaluated['users']:,} users{sample}")
    for reason, count in evaluated["skipped"].items():
        _print(f"  Left out: {count:,} {reason}")
    if evaluated["unknown_targets"]:
        _print(f"  Misses for everyone: {evaluated['unknown_targets']:,} test items that are not in training")
    protocols = metrics["test"] if evaluated["users"] else {}
    for protocol, figures in protocols.items():
        ks = [int(key.removeprefix("hr@")) for key in figures if key.startswith("hr@")]
        heading = PROTOCOLS[protocol].format(**evaluated["negatives"] or {})
        _print("", heading, *(_figures(metrics, protocol, k) for k in ks))
        if "seeds" in metrics:
            _print_spread(metrics["seeds"], protocol, ks)
    notes = [f"{name}: {note}" for name, result in metrics["baselines"].items() for note in result["notes"]]
    _print("", *notes)
    _print_new_items(metrics)
    _print_paper(metrics)
    if len(metrics["models"]) > 1:
        _print_comparison(metrics)
    _print(metrics["verdict"]["text"])


def _figures(metrics: Mapping[str, Any], protocol: str, k: int) -> Table:
    """A row for each model and baseline."""
    from ncf_tf.evaluation.assessment import side_by_side

    keys = [f"{name}@{k}" for name in ("HR", "NDCG", "Recall", "Precision", "MRR")]
    with_coverage = protocol == "full" and k == metrics["k"]
    columns = [*keys, "Coverage"] if with_coverage else keys
    table = _table(["", *columns], set(columns))
    models = metrics["models"]
    for name, result in side_by_side(models, metrics["baselines"]).items():
        cells = [f"{result[protocol][key.lower()]:.4f}" for key in keys]
        if with_coverage:
            cells.append(f"{result['catalogue'].get('coverage', 0):.0%}")
        table.add_row(name, *cells, style="bold" if name in models else None)
    return table


def _print_spread(seeds: Mapping[str, Any], protocol: str, ks: list[int]) -> None:
    columns = [f"{name}@{k}" for k in ks for name in ("HR", "NDCG")]
    table = _table(["", *columns], set(columns))
    for name, result in seeds["models"].items():
        cells = ["{mean:.4f} +- {std:.4f}".format(**result[protocol][key.lower()]) for key in columns]
        table.add_row(name, *cells)
    first, *_, last = seeds["seeds"]
    _print("", f"That was seed {first}. The mean and standard deviation over seeds {first} to {last}:", table)


def _print_new_items(metrics: Mapping[str, Any]) -> None:
    evaluated, best = metrics["evaluated"], metrics["verdict"]["model"]
    found = metrics["models"][best].get("new_items")
    if found:
        _print(
            f"New items: {evaluated['new_items']:,} had no event in training. They fill "
            f"{found['share_of_lists']:.1%} of the lists, and hit {found['hits']:,} of their "
            f"{evaluated['new_targets']:,} test events."
        )


def _print_paper(metrics: Mapping[str, Any]) -> None:
    if not (paper := metrics.get("paper")):
        return
    if paper["fusion"]:
        _print(paper["fusion"])
    entries = ["{what}: {ours} ({paper})".format(**each) for each in paper["departures"]]
    listed = ";\n  ".join("; ".join(entries[first : first + 4]) for first in range(0, len(entries), 4))
    if listed:
        _print(f"Departures from {paper['source']}, with the paper's choices in brackets:\n  {listed}.", "")
    else:
        _print(f"The settings and the split are those of {paper['source']}.", "")


def _print_comparison(metrics: Mapping[str, Any]) -> None:
    ndcg, models, baseline = f"ndcg@{metrics['k']}", metrics["models"], metrics["verdict"]["baseline"]
    scores = ", ".join(f"{name} {result['validation'][ndcg]:.4f}" for name, result in models.items())
    _print(f"Kept {metrics['model']}, the best by full NDCG@{metrics['k']} on validation: {scores}.")
    best_on_test = max(result["full"].get(ndcg, 0) for result in models.values())
    if metrics["baselines"][baseline]["full"].get(ndcg, 0) > best_on_test:
        _print(f"The baseline {baseline} beat every model on the test rows.")


def print_paths(run: Path, version: Path | None) -> None:
    """Where a training has left its results."""
    _print(
        "",
        f"Run:     {run}",
        f"Report:  {run / 'report.html'}",
        f"Curves:  tensorboard --logdir {shlex.quote(str(run / 'tensorboard'))}",
        f"Export:  {version or 'not published'}",
    )


def show_lists(frame: pd.DataFrame, log: Interactions, path: Path | None) -> None:
    """Write what `recommend` or `similar` returned to `path`, or else print it with the items' titles."""
    if path:
        write_tables([frame], path)
        return
    titles = log.labels([*frame["item_id"], *(item for own in frame.get("because", ()) for item in own)])
    frame = frame.assign(score=[f"{score:.4f}" for score in frame["score"]])
    if titles:
        frame["title"] = [titles.get(item, "") for item in frame["item_id"]]
    if "because" in frame:
        frame["because"] = ["; ".join(titles.get(item, item) for item in own) for own in frame.pop("because")]
    table = _table(list(frame.columns), {"rank", "score"})
    for row in frame.itertuples(index=False):
        table.add_row(*map(plain, row))
    _print(table)


# For a file or a pipe


def check_output(path: Path | None) -> None:
    """Refuse a file of no known format, before any work is done for it."""
    if path and path.suffix.lower() not in WRITERS:
        raise SettingsError(f"Cannot tell the format of {path.name}. End its name with {', '.join(WRITERS)}.")


def write_tables(tables: Iterable[pd.DataFrame], path: Path | None) -> None:
    """Write tables one after another, holding one at a time. The file appears only when it is whole.

    With no path, they go to standard output as CSV.
    """
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may not hold every id.
        stream_csv(tables, sys.stdout)
        return
    check_output(path)
    with replacing(path) as partial:
        WRITERS[path.suffix.lower()](tables, partial)


def stream_csv(tables: Iterable[pd.DataFrame], file: TextIO) -> None:
    """Write CSV that is safe to open in a spreadsheet, or to show in a terminal."""
    for number, table in enumerate(tables):
        if "because" in table:
            table = table.assign(because=[json.dumps(own, ensure_ascii=False) for own in table["because"]])
        if "vector" in table:
            table = table.assign(vector=[f"[{','.join(map(str, vector))}]" for vector in table["vector"]])
        text = {name: _as_text(table[name]) for name in table.columns if table[name].dtype == "str"}
        if file.isatty():
            text = {name: cells.map(plain) for name, cells in text.items()}
        # Some Pythons leave a lone carriage return unquoted, and what follows it would begin a row.
        has_return = any(cells.str.contains("\r", regex=False).any() for cells in text.values())
        table.assign(**text).to_csv(
            file,
            header=number == 0,
            index=False,
            lineterminator="\n",
            quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL,
        )
        # A closed pipe is then met here, and not as the interpreter exits.
        file.flush()


def _as_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    return cells.mask(cells.str.match(FORMULA) & ~cells.str.fullmatch(NEGATIVE_NUMBER), "'" + cells)


def _csv(tables: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        stream_csv(tables, file)


def _json_lines(tables: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for table in tables:
            if len(table):
                table.to_json(file, orient="records", lines=True, force_ascii=False)


def _parquet(tables: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    blocks = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    first = next(blocks)
    with pq.ParquetWriter(path, first.schema) as writer:
        for block in chain([first], blocks):
            writer.write_table(block)


WRITERS = {".csv": _csv, ".parquet": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines}

"""Times every command and its Python call, with the blend, on a small and a large log.

Each runs in a process of its own, and the time to import TensorFlow is left out.
"""

import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks.generate import generated
from benchmarks.processes import SCRIPTS, hardware, run
from benchmarks.tables import table

TIMED = """
import gc, os, runpy, sys, time
sys.path.insert(0, sys.argv.pop(1))
from ncf_tf.backend import import_tensorflow
gc.set_threshold(100_000)
import_tensorflow()
import ncf_tf
started = time.perf_counter()
try:
    {}
except SystemExit as end:
    assert not end.code
print(time.perf_counter() - started, flush=True)
os._exit(0)
"""
COMMAND = TIMED.format("runpy.run_module('ncf_tf', run_name='__main__')")
LOG, MODEL, RUN = "ncf_tf.load('log.csv')", "ncf_tf.Recommender.load('run')", "ncf_tf.Run('run', force=True)"
JOBS = {
    "inspect log.csv": f"{LOG}.summary()",
    "train --data log.csv --model blend --out run": (
        f"m = ncf_tf.Recommender(ncf_tf.Blend()).fit({LOG}); m.save('run'); m.export('saved_models/blend')"
    ),
    "compare --data log.csv --models gmf,ease": (
        f"ncf_tf.compare([ncf_tf.GMF(), ncf_tf.EASE()], *ncf_tf.split({LOG}))"
    ),
    "evaluate run --data next.csv": f"ncf_tf.evaluate({MODEL}, ncf_tf.load('next.csv'))",
    "recommend run --user {user}": f"{MODEL}.recommend('{{user}}')",
    "recommend run --all --output lists.parquet": f"list({MODEL}.recommend_all())",
    "similar run --item {item}": f"{MODEL}.similar('{{item}}')",
    "embeddings run --output vectors.parquet": f"{MODEL}.embeddings()",
    "export run --exclude never.txt": f"{RUN}.export(exclude=['{{item}}'])",
    "update run --items stock.csv": f"{RUN}.update(items='stock.csv')",
    "update run --data next.csv --force": f"{RUN}.update('next.csv')",
    "rollback run": f"{RUN}.rollback()",
    "forget run --user {user}": f"{RUN}.forget('{{user}}')",
}
"""In an order in which each finds what it needs."""


def _prepare(events: pd.DataFrame, user: str, item: str, folder: Path) -> dict[str, str]:
    """Write the files that the jobs read. The events are in order of time."""
    folder.mkdir()
    cut, items = len(events) * 49 // 50, events[item].drop_duplicates()
    events[:cut].to_csv(folder / "log.csv", index=False)
    events[cut:].to_csv(folder / "next.csv", index=False)
    items.to_frame().assign(in_stock=items.index % 10 > 0).to_csv(folder / "stock.csv", index=False)
    (folder / "never.txt").write_text(items.iloc[0])
    return {"user": events[user].iloc[0].removesuffix(".0"), "item": items.iloc[0]}


def _seconds(code: str, words: list[str], checkout: Path, folder: Path) -> float:
    return float(run([sys.executable, "-c", code, checkout, *words], folder).output.split()[-1])


def main(
    data: Annotated[Path, typer.Option(help="Online Retail, which is the large log.")],
    against: Annotated[Path | None, typer.Option(help="Time another checkout's commands in turn.")] = None,
    only: Annotated[str, typer.Option(help="Beside train, only the commands that match this.")] = "",
    turns: Annotated[int, typer.Option(help="For the median of each job that can be repeated.")] = 1,
) -> None:
    logs = {
        "Small": (generated(10_000, 500)[0].astype("str"), "user_id", "item_id"),
        "Large": (pd.read_csv(data, dtype="str"), "CustomerID", "StockCode"),
    }
    sides = {
        "command": SCRIPTS.parent,
        **({"earlier": against.resolve()} if against else {"Python": SCRIPTS.parent}),
    }
    jobs = {words: call for words, call in JOBS.items() if re.search(f"^train|{only}", words)}
    found: dict[str, list[str]] = {words: [] for words in jobs}
    with tempfile.TemporaryDirectory() as scratch:
        for size, log in logs.items():
            for side in sides:
                ids = _prepare(*log, Path(scratch, size + side))
            for words, call in jobs.items():
                repeats = turns if words.startswith(("recommend", "similar", "export")) else 1
                seconds: dict[str, list[float]] = {side: [] for side in sides}
                for side, checkout in [*sides.items()] * repeats:
                    code = TIMED.format(call.format(**ids)) if side == "Python" else COMMAND
                    seconds[side].append(
                        _seconds(code, words.format(**ids).split(), checkout, Path(scratch, size + side))
                    )
                found[words] += [f"{statistics.median(each):.1f}" for each in seconds.values()]
                typer.echo(f"{size}: {words} {found[words]}", err=True)
    head = [f"{size}, {side}" for size in logs for side in sides]
    typer.echo(table(["Seconds", *head], [[f"`{words}`", *cells] for words, cells in found.items()]))
    typer.echo(f"\n{hardware()}")


if __name__ == "__main__":
    typer.run(main)

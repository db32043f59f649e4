"""Takes generated logs from CSV to export, and reports the time and the memory of each job.

Options that are not listed here go to `ncf-tf train`, for example --model blend.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.processes import Usage, hardware, run
from benchmarks.tables import table

ROWS_PER_ITEM = {"shop": 10, "movielens": 423.7}
JOBS = {"update": "update copy --data next.csv --force", "all": "recommend run --all --output lists.parquet"}


def _options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rows", type=int, nargs="+", default=[10**5, 10**6], help="The sizes to generate.")
    add(
        "--shape",
        choices=ROWS_PER_ITEM,
        default="shop",
        help="A shop's log, or ratings like MovieLens-25M's.",
    )
    add("--then", nargs="*", default=[], choices=JOBS, help="Also time an update, or lists for all users.")
    add("--keep", type=Path, help="Leave each size's files in this folder, for `benchmark.py retrieval`.")
    return parser.parse_known_args()


def _cell(usage: Usage) -> str:
    return f"{usage.seconds:,.0f} s, {usage.peak_gib:.1f} GiB"


def _row(folder: Path, rows: int, shape: str, options: Sequence[str], then: Sequence[str]) -> list[str]:
    folder.mkdir(parents=True)
    # Under MovieLens's name, it is read and split as MovieLens is.
    name, items = "ratings.csv" if shape == "movielens" else "log.csv", round(rows / ROWS_PER_ITEM[shape])
    run([sys.executable, "-m", "benchmarks.generate", shape, str(rows), str(items), name, "next.csv"], folder)
    command = [sys.executable, "-m", "ncf_tf"]
    trained = run([*command, "train", "--data", name, "--out", "run", *options], folder)
    (folder / "train.txt").write_text(trained.output, encoding="utf-8")
    metrics = json.loads((folder / "run" / "metrics.json").read_bytes())
    counts = [rows, metrics["data"]["users"], metrics["data"]["items"], len(metrics["epochs"])]
    if "update" in then:
        shutil.copytree(folder / "run", folder / "copy")
    later = [run([*command, *JOBS[job].split()], folder) for job in then]
    return [*(f"{count:,}" for count in counts), *map(_cell, [trained, *later])]


def main() -> None:
    options, passed = _options()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        rows = [_row(root / str(n), n, options.shape, passed, options.then) for n in options.rows]
    print(table(["Rows", "Users", "Items", "Epochs", "train", *options.then], rows))
    print(f"\n{hardware()}. `{shlex.join(['ncf-tf', 'train', *passed])}`")


if __name__ == "__main__":
    main()

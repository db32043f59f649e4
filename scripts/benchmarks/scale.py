"""Takes generated logs of growing size from CSV to export, and reports time, memory and training rate.

Options that are not listed here go to `ncf-tf train`, for example --epochs 2.
"""

import argparse
import json
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.processes import Usage, hardware, run
from benchmarks.tables import table

HEAD = ["Log", "Rows", "Users", "Items", "Epochs", "Wall time", "Peak memory", "Examples a second"]


class Trial(NamedTuple):
    name: str
    usage: Usage
    metrics: dict[str, Any]

    @property
    def rate(self) -> float:
        """Over all stages, without the first epoch of each, which compiles, unless it is the only one."""
        epochs = [epoch for epoch in self.metrics["epochs"] if epoch["epoch"] > 1] or self.metrics["epochs"]
        return sum(epoch["examples"] for epoch in epochs) / sum(epoch["seconds"] for epoch in epochs)

    def cells(self) -> list[str]:
        data = self.metrics["data"]
        counts = [data["rows_read"], data["users"], data["items"], len(self.metrics["epochs"])]
        usage = [f"{self.usage.seconds:,.0f} s", f"{self.usage.peak_gib:.2f} GiB"]
        return [self.name, *(f"{count:,}" for count in counts), *usage, f"{self.rate:,.0f}"]


def _options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rows", type=int, nargs="*", default=[10**6, 10**7], help="The sizes to generate; may be none.")
    add("--reference", metavar="SOURCE", help="Data whose rate the others are set against: MovieLens-1M.")
    add(
        "--also",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "OPTIONS"),
        help="Another run, with only these options of `ncf-tf train`, quoted as one. Repeatable.",
    )
    return parser.parse_known_args()


def _train(name: str, options: Sequence[str]) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        out, export = Path(folder, "run"), Path(folder, "export")
        usage = run([sys.executable, "-m", "ncf_tf", "train", *options, "--out", out, "--export-dir", export])
        trial = Trial(name, usage, json.loads((out / "metrics.json").read_bytes()))
    print(*trial.cells(), sep="; ", file=sys.stderr)
    return trial


def _generated(rows: int, options: Sequence[str]) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "log.csv"))
        run([sys.executable, "-m", "benchmarks.generate", str(rows), path])
        return _train("Generated", ["--data", path, *options])


def main() -> None:
    options, passed = _options()
    source = options.reference
    trials = [_train(Path(source).name, ["--data", source, *passed])] if source else []
    trials += [_generated(rows, passed) for rows in options.rows]
    rows = [[*trial.cells(), f"{trial.rate / trials[0].rate:.0%}"] for trial in trials]
    rows += [[*_train(name, shlex.split(own)).cells(), ""] for name, own in options.also]
    print(table([*HEAD, "Of the first rate"], rows))
    print(f"\n{hardware()}. Rates leave out each stage's first epoch, which compiles.")
    if trials:
        print(f"The rates compared are those of `{shlex.join(['ncf-tf', 'train', *passed])}`.")


if __name__ == "__main__":
    main()

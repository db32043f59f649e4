"""Times whole jobs, from the command to the export, in turn with another checkout, on an idle machine."""

import json
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.processes import SCRIPTS, hardware, run
from benchmarks.tables import table

JOBS = {
    "The README's demo": ("", 3),
    "MovieLens-1M, HistoryMF": ("--data {data} --model history", 1),
    "MovieLens-1M, the default NeuMF": ("--data {data}", 1),
}
"""Options, and how many turns each side takes. A short job feels the machine's drift most."""


def _job(checkout: Path, options: list[str]) -> tuple[float, str]:
    """The seconds, and the test's figures."""
    with tempfile.TemporaryDirectory() as folder:
        places = ["--out", f"{folder}/run", "--export-dir", f"{folder}/export"]
        usage = run([sys.executable, "-m", "ncf_tf", "train", *options, *places], checkout)
        test = json.loads(Path(folder, "run", "metrics.json").read_bytes())["test"]
    return usage.seconds, "; ".join(
        f"{name} {of['hr@10']:.3f}/{of['ndcg@10']:.3f}" for name, of in test.items()
    )


def main(
    data: Annotated[Path, typer.Option(help="The prefix of the NCF authors' files for MovieLens-1M.")],
    against: Annotated[Path, typer.Option(help="Another checkout, such as an earlier release.")],
    only: Annotated[str, typer.Option(help="Run only the jobs whose names match this.")] = "",
) -> None:
    rows = []
    for name, (template, turns) in JOBS.items():
        if not re.search(only, name):
            continue
        options = [word.format(data=data.resolve()) for word in template.split()]
        timed = [[_job(checkout, options) for checkout in (against, SCRIPTS.parent)] for _ in range(turns)]
        (old, before), (new, now) = map(statistics.median_low, zip(*timed, strict=True))
        rows.append([name, f"{old:.1f} s", f"{new:.1f} s", f"{old / new:.2f}", before, now])
        typer.echo(" | ".join(rows[-1]), err=True)
    typer.echo(table(["Job", "Earlier", "Now", "Times as fast", "HR/NDCG@10, earlier", "Now"], rows))
    typer.echo(f"\n{hardware()}")


if __name__ == "__main__":
    typer.run(main)

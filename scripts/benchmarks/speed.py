"""Times ncf-tf, stock Keras, RecBole and Cornac on the same data, networks, negatives and batch sizes.

Each measurement has a process of its own and all the cores, so run it on an idle Linux or macOS machine.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import tables
from benchmarks.peers import python_for
from benchmarks.processes import hardware, run
from benchmarks.side import Rows
from benchmarks.timing import Limits, Result
from benchmarks.work import DMF_BATCHES, ROWS, K


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", required=True, metavar="PREFIX", help="The prefix of the NCF authors' three files.")
    add("--peers", type=Path, default=Path(".venv-peers"), help="Where the peers are, or will be, installed.")
    add("--only", nargs="+", default=[], choices=[*ROWS, *tables.SIDES], help="These rows, or these sides.")
    add("--window", type=float, default=4, help="Seconds for which a rate is timed.")
    add("--target", type=float, default=0.38, help=f"The sampled NDCG@{K} to reach on validation rows.")
    add("--cap", type=float, default=75, help="Seconds in which to reach it.")
    options = parser.parse_args()
    if options.window <= 0:
        parser.error("--window must be above 0.")
    return options


def _measure(python: Path, side: str, row: str, folder: Path, limits: Limits) -> Result:
    usage = run([python, "-m", "benchmarks.runner", side, row, folder, json.dumps(asdict(limits))], folder)
    result = json.loads((folder / "result.json").read_text()) | {"peak_gib": usage.peak_gib}
    print(f"{row}, {side}, in {usage.seconds:.0f} s: {result}", file=sys.stderr)
    return result


def _notes(results: tables.Results, rows: Rows, limits: Limits) -> str:
    versions = dict.fromkeys(result["version"] for sides in results.values() for result in sides.values())
    return (
        f"{hardware()}. {'; '.join(versions)}.\n\n"
        f"{len(rows.users):,} training rows, {rows.shape[0]:,} users and {rows.shape[1]:,} items. "
        f"All sides use Adam. Rates are examples a second, sampling included, over {limits.window:g} s "
        "after a warm-up; a longer epoch is projected from its start. The best batch size is sought among "
        f"{', '.join(map(str, DMF_BATCHES))}, going up until the rate stops rising. The target is a sampled "
        f"NDCG@{K} of {limits.target:g} on validation rows, checked after each epoch, at a learning rate of "
        f"{ROWS['quality'].learning_rate:g}; that time includes compiling and leaves out the checks. "
        "Cornac has no DMF, and RecBole's has a dot product in place of the cosine."
    )


def main() -> None:
    options = _options()
    rows, sides = ([n for n in names if n in options.only] or list(names) for names in (ROWS, tables.SIDES))
    limits = Limits(options.window, options.target, options.cap)
    pythons = {side: python_for(side, options.peers) for side in sides}
    results: dict[str, dict[str, Result]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run([sys.executable, "-m", "benchmarks.prepare", options.data, folder])
        data = Rows.load(folder)
        # Sides take turns within a row, so that a drift in the machine's speed spoils no ratio.
        for row in rows:
            able = [side for side in sides if (side, ROWS[row].model) != ("cornac", "dmf")]
            results[row] = {side: _measure(pythons[side], side, row, folder, limits) for side in able}
    parts = [tables.speed(results, sides), tables.memory(results, sides)]
    if any("rate" in of.get("ours", {}) for of in results.values()):
        parts.append(tables.start_up(results))
    print(*parts, _notes(results, data, limits), sep="\n\n")


if __name__ == "__main__":
    main()

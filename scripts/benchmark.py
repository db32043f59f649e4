"""Runs one of the benchmarks in docs/benchmarks.md: python scripts/benchmark.py NAME --help."""

import runpy
import sys

BENCHMARKS = {
    "speed": "Training and ranking, beside stock Keras, RecBole and Cornac. The default.",
    "jobs": "Whole jobs, in turn with another checkout",
    "commands": "Every command and its Python call, on a small and a large log",
    "frontier": "A plot of quality against time, with implicit's ALS and RecBole's NeuMF",
    "quality": "Every model and baseline on public data",
    "cold": "Quality on a clickstream, on items with no sale and on users with no event",
    "scale": "Time and memory from a large CSV to an export",
    "serving": "The latency and size of exports",
    "retrieval": "Two-stage ranking of a large catalogue, against exact ranking",
    "updates": "Weekly updates against a retrain",
    "nights": "What the gate publishes and refuses, night by night",
    "catalogue": "Time and memory as a catalogue with descriptions grows",
}


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["-h"], ["--help"]):
        print(__doc__, "", *(f"  {name:10} {what}" for name, what in BENCHMARKS.items()), sep="\n")
        return
    name = "speed" if arguments[0].startswith("-") else arguments.pop(0)
    if name not in BENCHMARKS:
        sys.exit(f"There is no benchmark {name!r}; choose from {', '.join(BENCHMARKS)}.")
    sys.argv = [f"{sys.argv[0]} {name}", *arguments]
    runpy.run_module(f"benchmarks.{name}", run_name="__main__")


if __name__ == "__main__":
    main()

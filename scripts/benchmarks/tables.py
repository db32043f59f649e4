"""The results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.timing import Result
from benchmarks.work import ROWS

Results = Mapping[str, Mapping[str, Result]]
"""By row, then by side."""

SIDES = {"ours": "ncf-tf", "keras": "Keras `fit`", "recbole": "RecBole", "cornac": "Cornac"}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(measure: str, result: Result) -> str:
    seconds = f"{result['seconds']:,.1f} s"
    if measure == "rate":
        return f"{result['rate'] / 1000:,.{0 if result['rate'] >= 100_000 else 1}f}k/s"
    if measure == "best_batch":
        return f"{seconds} at {result['batch']:,}"
    if measure == "ranking":
        return seconds
    progress = f" ({result['ndcg']:.3f} at epoch {result['epochs']})" if result["epochs"] else ""
    return f"{'' if result['reached'] else 'over '}{seconds}{progress}"


def _ratio(sides: Mapping[str, Result]) -> str:
    if not {"ours", "recbole"} <= set(sides) or not sides["ours"].get("reached", True):
        return ""
    ratio = sides["recbole"]["seconds"] / sides["ours"]["seconds"]
    return f"{'' if sides['recbole'].get('reached', True) else 'over '}{ratio:.1f}\N{MULTIPLICATION SIGN}"


def speed(results: Results, sides: Sequence[str]) -> str:
    rows = [
        [ROWS[row].title, *(_cell(ROWS[row].measure, of[s]) if s in of else "" for s in sides), _ratio(of)]
        for row, of in results.items()
    ]
    return table(["Work", *(SIDES[side] for side in sides), "Against RecBole"], rows)


def memory(results: Results, sides: Sequence[str]) -> str:
    rows = [
        [ROWS[row].title, *(f"{of[side]['peak_gib']:.2f}" if side in of else "" for side in sides)]
        for row, of in results.items()
    ]
    return table(["Peak memory, GiB", *(SIDES[side] for side in sides)], rows)


def start_up(results: Results) -> str:
    rows = [
        [ROWS[row].title, f"{of['ours']['start_up']:.1f} s"]
        for row, of in results.items()
        if "start_up" in of.get("ours", {})
    ]
    return table(["ncf-tf", "Building and compiling"], rows)

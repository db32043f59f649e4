"""Trains item-kNN on one generated log, with catalogues of growing size whose items have descriptions."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from benchmarks.processes import hardware, run
from benchmarks.tables import table

WORDS, WORDS_EACH, USERS, SOLD, EVENTS = 30_000, 60, 5_000, 5_000, 60_000


def _zipf(rng: np.random.Generator, count: int, size: int | tuple[int, int]) -> np.ndarray:
    shares = 1 / np.arange(1, count + 1)
    return rng.choice(count, size, p=shares / shares.sum())


def main(items: Annotated[list[int] | None, typer.Option(min=SOLD, help="Repeatable.")] = None) -> None:
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events = {"user_id": rng.integers(USERS, size=EVENTS), "item_id": _zipf(rng, SOLD, EVENTS)}
        pd.DataFrame(events).assign(timestamp=1_700_000_000 + 100 * np.arange(EVENTS)).to_csv(
            folder / "log.csv", index=False
        )
        for size in items or [20_000, 200_000]:
            texts = [" ".join(f"w{word}" for word in row) for row in _zipf(rng, WORDS, (size, WORDS_EACH))]
            catalogue: dict[str, Any] = {
                "item_id": range(size),
                "title": [text[:24] for text in texts],
                "description": texts,
            }
            catalogue |= {
                "brand_id": rng.integers(500, size=size),
                "price": rng.integers(9_999, size=size) / 100,
            }
            pd.DataFrame(catalogue).to_csv(folder / "items.csv", index=False)
            options = f"train --data log.csv --items items.csv --model item-knn --export-dir served-{size}"
            usage = run([sys.executable, "-m", "ncf_tf", *options.split()], folder)
            rows.append([f"{size:,}", f"{usage.seconds:.0f} s", f"{usage.peak_gib:.1f} GiB"])
    typer.echo(f"{table(['Items', 'Time', 'Memory'], rows)}\n\n{hardware()}.")


if __name__ == "__main__":
    typer.run(main)

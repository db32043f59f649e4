"""Replays a log's last weeks as updates, and sets them against a full retrain and a scrambled extract.

The final week is kept for the test. The four weeks before it arrive as updates.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import ncf_tf
from benchmarks.tables import table
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import rank_full
from ncf_tf.evaluation.verdict import paired_difference

DAY, TEST_DAYS, REPLAYED_DAYS, SCRAMBLED = 24 * 3600, 7, 28, 4


def _command(folder: Path, *arguments: str) -> tuple[int, float]:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "ncf_tf", *arguments], cwd=folder, capture_output=True, text=True
    )
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return done.returncode, time.perf_counter() - started


def _ndcg(run: Path, test: ncf_tf.Interactions) -> pd.Series:
    model = ncf_tf.Recommender.load(run)
    holdout = Holdout.build(model.interactions, test)
    ndcg = rank_full(model.scores, holdout, 10)["ndcg@10"]
    return pd.Series(ndcg, model.interactions.user_ids[holdout.users])


def main(
    data: Annotated[Path, typer.Option(help="A log with dates.")],
    model: Annotated[str, typer.Option(help="The model to train.")] = "neumf",
    seed: Annotated[int, typer.Option(help="For both trainings.")] = 0,
    days: Annotated[int, typer.Option(min=1, help="The days in each update.")] = 7,
    quality_only: Annotated[bool, typer.Option(help="No baselines and no scrambled extracts.")] = False,
) -> None:
    log = ncf_tf.load(data)
    events = log.to_frame().rename(columns={"rating": "quantity"} if log.quantities else {})
    day = TEST_DAYS + REPLAYED_DAYS - 1 - (events["time"].max() - events["time"]) // DAY
    replayed, held = (day >= 0) & (day < REPLAYED_DAYS), day >= REPLAYED_DAYS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events[day < 0].to_parquet(folder / "start.parquet")
        events[~held].to_parquet(folder / "all.parquet")
        train = (
            "train",
            "--model",
            model,
            "--seed",
            str(seed),
            *["--baselines", "popularity"] * quality_only,
        )
        _command(folder, *train, "--data", "start.parquet", "--out", "updated")
        _, retrain = _command(folder, *train, "--data", "all.parquet", "--out", "retrained")
        rows = [["Full retrain", "published", f"{retrain:.0f} s", ""]]

        def update(label: str, run: str) -> None:
            status, seconds = _command(folder, "update", run, "--data", "new.parquet")
            rows.append(
                [label, "refused" if status else "published", f"{seconds:.0f} s", f"{seconds / retrain:.0%}"]
            )

        for number, (_, extract) in enumerate(events[replayed].groupby(day // days), 1):
            if number <= SCRAMBLED and not quality_only:
                shutil.copytree(folder / "updated", folder / f"copy-{number}")
                scrambled = np.random.default_rng(number).permutation(extract["item_id"])
                extract.assign(item_id=scrambled).to_parquet(folder / "new.parquet")
                update(f"Update {number}, items shuffled among users", f"copy-{number}")
            extract.to_parquet(folder / "new.parquet")
            update(f"Update {number}", "updated")
        typer.echo(table(["Job", "Outcome", "Time", "Of the retrain's"], rows))
        test = ncf_tf.load(events[held])
        updated, retrained = (_ndcg(folder / run, test) for run in ("updated", "retrained"))
        # A refused update leaves users whom the updated run does not know. They count as its misses.
        updated = updated.reindex(retrained.index, fill_value=0)
        gap = paired_difference(updated.to_numpy(), retrained.to_numpy())
        typer.echo(
            f"\nNDCG@10 on {len(updated)} users: updated {updated.mean():.4f}, "
            f"retrained {retrained.mean():.4f}; "
            f"95% interval of the difference {gap.low:+.4f} to {gap.high:+.4f}"
        )


if __name__ == "__main__":
    typer.run(main)

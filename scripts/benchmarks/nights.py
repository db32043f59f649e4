"""Replays a log's last days night by night, and offers the gate each extract both true and broken."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import ncf_tf
from benchmarks.tables import table
from ncf_tf.models import model_class

DAY = 24 * 3600


def replay(data: Path, model: str, days: int) -> pd.DataFrame:
    """For each night that has events, whether each form of its extract was published."""
    log = ncf_tf.load(data)
    events = log.to_frame().rename(columns={"rating": "quantity"} if log.quantities else {})
    day = events["time"] // DAY - events["time"].max() // DAY + days
    nights: list[dict[str, bool]] = []
    with tempfile.TemporaryDirectory() as name:
        run = ncf_tf.Run(Path(name, "run"), Path(name, "served"), keep=1)
        ncf_tf.Recommender(model_class(model)()).fit(ncf_tf.load(events[day < 1])).save(run.folder)
        run.export()

        def published(extract: pd.DataFrame) -> bool:
            try:
                return bool(run.update(extract).versions)
            except ncf_tf.RefusedError:
                return False

        for number, (_, night) in enumerate(events[day >= 1].groupby(day)):
            broken = {
                "users respelled": night.assign(user_id="web-" + night["user_id"]),
                "items respelled": night.assign(item_id="web-" + night["item_id"]),
                "shuffled": night.assign(item_id=np.random.default_rng(number).permutation(night["item_id"])),
            }
            nights.append({})
            for form, extract in broken.items():
                nights[-1][form] = published(extract)
                if nights[-1][form]:
                    run.rollback()
            nights[-1]["true"] = published(night)
    return pd.DataFrame(nights)


def main(
    data: Annotated[Path, typer.Option(help="A log with dates.")],
    model: Annotated[str, typer.Option(help="The model to train.")] = "blend",
    days: Annotated[int, typer.Option(min=1, help="How many to replay.")] = 30,
) -> None:
    nights = replay(data, model, days)
    rows = [[str(form), f"{published.sum()} of {len(nights)}"] for form, published in nights.items()]
    typer.echo(table(["Extract", "Published"], rows))


if __name__ == "__main__":
    typer.run(main)

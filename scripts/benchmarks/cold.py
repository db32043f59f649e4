"""Test quality with default settings on a clickstream, on items with no sale and on users with no event."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import ncf_tf
from benchmarks.tables import table
from ncf_tf.arrays import Floats
from ncf_tf.evaluation.verdict import paired_difference
from ncf_tf.experiment import baselines_named

CUTS = (1.0, 0.95, 0.9)
"""The shares of Tmall that are kept. The last tenth of each is its test."""
K = 10


def _per_user(
    train: ncf_tf.Interactions, test: ncf_tf.Interactions, *others: ncf_tf.Model
) -> dict[str, Floats]:
    """NDCG for the blend, its members, every baseline that suits the log, and `others`."""
    blend = ncf_tf.Blend()
    rivals = [
        *blend.members_for(train, False),
        *(b for b in baselines_named(None) if not b.lacks(train, False)),
    ]
    found = {}
    for name, model in {model.name: model for model in (*rivals, blend, *others)}.items():
        figures = ncf_tf.evaluate(ncf_tf.Recommender(model).fit(train), test, per_user=True)
        found[name] = figures["per_user"][f"ndcg@{K}"].to_numpy()
    return found


def _row(name: str, ndcg: dict[str, Floats], ours: str = "blend") -> list[str]:
    best = max(ndcg.keys() - {ours}, key=lambda rival: ndcg[rival].mean())
    gap = paired_difference(ndcg[ours], ndcg[best])
    means = [f"{ndcg[best].mean():.4f}, {best}", f"{ndcg[ours].mean():.4f}"]
    return [name, f"{len(ndcg[ours]):,}", *means, f"{gap.low:+.4f} to {gap.high:+.4f}"]


def _clickstream(data: Path) -> list[list[str]]:
    log = ncf_tf.load(data / "logs/tmall.csv.gz")
    assert log.times is not None
    cuts = [_per_user(*ncf_tf.split(log.take(log.times <= np.quantile(log.times, cut)))) for cut in CUTS]
    together = {name: np.concatenate([cut[name] for cut in cuts]) for name in cuts[0]}
    return [
        *(_row(f"Tmall, {cut:.0%}", each) for cut, each in zip(CUTS, cuts, strict=True)),
        _row("All three", together),
    ]


def _unsold_items(data: Path, name: str) -> list[list[str]]:
    log = ncf_tf.load(data / f"logs/{name}.csv.gz", items=data / f"logs/{name}.items.csv.gz")
    train, test = ncf_tf.split(log.take(log.users % 10 == 0))
    unsold = 1 - test.item_ids.isin(train.item_ids)[test.items].mean()
    networks = {
        label: ncf_tf.evaluate(ncf_tf.Recommender(model).fit(train), test, per_user=True)["per_user"][
            f"ndcg@{K}"
        ].to_numpy()
        for label, model in (("ids alone", ncf_tf.NeuMF(features=False)), ("neumf", ncf_tf.NeuMF()))
    }
    title = f"{name.title()}, a tenth of the users; {unsold:.0%} of test rows are unsold items"
    return [_row(title, _per_user(train, test)), _row("The same, NeuMF", networks, "neumf")]


def _new_users(data: Path) -> list[list[str]]:
    """Each fifth of the users is removed in turn, and all of their items are targets."""
    log, found = ncf_tf.load(data / "ml-100k"), {"popularity": list[float](), "attributes": list[float]()}
    gains = 1 / np.log2(np.arange(2, K + 2))
    for fifth in range(5):
        model = ncf_tf.Recommender(ncf_tf.ItemKNN()).fit(log.take(log.users % 5 != fifth))
        removed = log.take(log.users % 5 == fifth).to_frame().groupby("user_id")["item_id"].agg(set)
        lists, popular = model.recommend(removed.index).groupby("user_id")["item_id"], model.recommend("")
        for user, items in removed.items():
            for name, listed in (("attributes", lists.get_group(user)), ("popularity", popular["item_id"])):
                found[name].append(pd.Index(listed).isin(items) @ gains / gains[: len(items)].sum())
    return [_row("MovieLens-100K, removed users", {n: np.array(x) for n, x in found.items()}, "attributes")]


def main(
    data: Annotated[Path, typer.Option(help="The folder of data sets; see docs/benchmarks.md.")],
) -> None:
    ncf_tf.import_tensorflow()
    rows = [
        *_new_users(data),
        *_clickstream(data),
        *_unsold_items(data, "grocery"),
        *_unsold_items(data, "beauty"),
    ]
    typer.echo(table(["Data", "Users", "Best rival", "Ours", "95% interval of the lead"], rows))


if __name__ == "__main__":
    typer.run(main)

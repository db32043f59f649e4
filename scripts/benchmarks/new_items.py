"""How well items with no event are ranked: a tenth of them are removed from training.

Each user's removed items are ranked among all the removed ones. The rival is nearest neighbours on the same
TF-IDF features, which is the `content` model, both plain and with its settings tuned on validation rows.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import ncf_tf
from benchmarks.tables import table
from ncf_tf.evaluation import Holdout, paired_difference, rank_full

SOURCES = {
    "MovieLens-100K": ("ml-100k/u.data", None),
    "Beauty": ("logs/beauty.csv.gz", "logs/beauty.items.csv.gz"),
}


def removed(log: ncf_tf.Interactions, seed: int) -> tuple[ncf_tf.Interactions, Holdout]:
    gone = (np.random.default_rng(seed).permutation(len(log.item_ids)) < len(log.item_ids) / 10)[log.items]
    train = log.take(~gone)
    return train, Holdout.build(train, log.take(gone)).cold


def _ndcg(model: "ncf_tf.Model", train: ncf_tf.Interactions, holdout: Holdout, seed: int) -> np.ndarray:
    fitted, rng = ncf_tf.Recommender(model).fit(train, seed), np.random.default_rng(0)

    def scores(users: np.ndarray) -> np.ndarray:
        # Many items have the very same features. Ties would count against both sides, so lots decide them.
        cold = fitted.scores(users)[:, len(train.item_ids) :].astype(float)
        return cold + 1e-12 * rng.random(cold.shape)

    return rank_full(scores, holdout, 10, len(train.all_item_ids)).per_user["ndcg@10"]


def main(
    data: Annotated[Path, typer.Option(help="The folder of data sets; see docs/benchmarks.md.")],
    seed: Annotated[int, typer.Option(help="For the items that are removed, and for training.")] = 0,
) -> None:
    rows = []
    for name, (events, items) in SOURCES.items():
        train, holdout = removed(ncf_tf.load(data / events, items=items and data / items), seed)
        models = ncf_tf.Content(half_life=1e9, floor=0, popularity_power=0), ncf_tf.Content(), ncf_tf.Blend()
        plain, tuned, blend = (_ndcg(model, train, holdout, seed) for model in models)
        rival = max(plain, tuned, key=np.mean)
        gap = paired_difference(blend, rival)
        figures = [f"{ndcg.mean():.4f}" for ndcg in (plain, tuned, blend)]
        rows.append(
            [name, *figures, f"{blend.mean() / rival.mean():.2f}", f"{gap.low:+.4f} to {gap.high:+.4f}"]
        )
    typer.echo(table(["NDCG@10", "Plain", "Tuned", "Blend", "Over the better", "95% interval"], rows))


if __name__ == "__main__":
    typer.run(main)

"""What each of training's tuned constants and rules is worth. Stop and continue it at will.

Each log is split twice: by time or, for Beauty, which has no dates, by leaving one out. The test rows are
never looked at. Models are fitted on the oldest rows and scored on those that follow.
"""

import copy
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from unittest import mock

import numpy as np
import typer

import ncf_tf
from benchmarks.tables import table
from ncf_tf import constants, files
from ncf_tf.evaluation import Holdout, paired_difference, rank_full
from ncf_tf.evaluation.validation import ValidationSplit

if TYPE_CHECKING:
    from ncf_tf import Recommender

LOGS = {
    "Online Retail": "logs/online_retail.csv.xz",
    "Grocery": "logs/grocery.csv.gz",
    "MovieLens-100K": "ml-100k/u.data",
    "Beauty": "logs/beauty.csv.gz",
}
NIGHTS = 8
RATE_CUTS = {"average": False, "rate_cuts": 2, "patience": 2, "least_gain": 0.001}


class Variant(NamedTuple):
    model: str
    changes: Mapping[str, Any] = {}
    """Constants or settings; or `seed`, `is_future` or `together`."""
    nightly: bool = False
    """Whether the newest rows are learned in several small updates, and not in one."""


VARIANTS = {
    "GMF": Variant("gmf"),
    "GMF, another seed": Variant("gmf", {"seed": 1}),
    "One epoch of continuation": Variant("gmf", {"CONTINUATION_SHARE": 0}),
    "Continuation at the full rate": Variant("gmf", {"CONTINUATION_RATE": 1}),
    "The newest pairs count as other new ones": Variant("gmf", {"RECENT_CATCH_UP": constants.CATCH_UP}),
    "New pairs count as old ones": Variant("gmf", {"CATCH_UP": 0, "RECENT_CATCH_UP": 0}),
    "Cuts of the rate, and no average": Variant("gmf", RATE_CUTS),
    "Any gain keeps a stage going": Variant("gmf", {"least_gain": 0}),
    "No grace steps": Variant("gmf", {"GRACE_STEPS": 0}),
    "GMF in small updates": Variant("gmf", nightly=True),
    "A small update keeps its full rate": Variant("gmf", {"SLOWEST_PACE": 1}, True),
    "A small update favours only its own pairs": Variant("gmf", {"is_future": False}, True),
    "HistoryMF": Variant("history"),
    "HistoryMF, another seed": Variant("history", {"seed": 1}),
    "Cuts of the rate in place of the average": Variant("history", RATE_CUTS),
    "No features": Variant("history", {"features": False}),
    "No dropout of the past": Variant("history", {"HISTORY_DROPOUT": 0}),
    "Baskets are cut in two": Variant("history", {"is_future": False}),
    "Look ten times as far ahead": Variant("history", {"LOOK_AHEAD": 30}),
    "Half the targets": Variant("history", {"TARGETS_PER_USER": 3}),
    "Half the draws in an epoch": Variant("history", {"PAIRS_PER_DRAW": 32}),
    "DMF": Variant("dmf"),
    "Half as much is hidden": Variant("dmf", {"HIDDEN_SHARE": 0.2}),
    "NeuMF": Variant("neumf"),
    "Its halves have no grace steps": Variant("neumf", {"GRACE_STEPS": 0}),
    "Its halves always go on together": Variant("neumf", {"together": True}),
}
AFTER_THE_SEARCH = {"CONTINUATION_SHARE", "CONTINUATION_RATE", "CATCH_UP", "RECENT_CATCH_UP", "SLOWEST_PACE"}
SETTINGS: Mapping[str, Mapping[str, Any]] = {"history": {"factors": 64}, "neumf": {"factors": 8}}
"""Smaller than the defaults, to keep the time down."""


@cache
def _rows(path: Path) -> tuple[ncf_tf.Interactions, ncf_tf.Interactions]:
    return ncf_tf.split(ncf_tf.split(ncf_tf.load(path), None if "beauty" in path.name else "time")[0])


@cache
def _searched(path: Path, name: str, changes: tuple[tuple[str, Any], ...]) -> "Recommender":
    from ncf_tf.models import model_named

    asked = dict(changes)
    split = ValidationSplit.from_log(_rows(path)[0], 0, False)
    if "is_future" in asked:
        split = replace(split, horizon=split.horizon._replace(is_future=asked["is_future"]))
    training = {key: asked[key] for key in asked.keys() & RATE_CUTS.keys()}
    settings = {
        **SETTINGS.get(name, {}),
        **{key: asked[key] for key in asked.keys() & {"features"} if name == "history"},
    }
    model = ncf_tf.Recommender(model_named(name, **settings), **training)
    return model.search(split, asked.get("seed", 0))


def _run(path: Path, variant: Variant) -> list[float]:
    from ncf_tf.models.neural import FittedNetwork

    train, held = _rows(path)
    with mock.patch.dict(vars(constants), {k: v for k, v in variant.changes.items() if k.isupper()}):
        early = {k: v for k, v in variant.changes.items() if k not in (*AFTER_THE_SEARCH, "together")}
        model = copy.copy(_searched(path, variant.model, tuple(early.items())))
        if "together" in variant.changes:
            assert isinstance(model.fitted, FittedNetwork)
            model.fitted = model.fitted.grown(model.interactions, model.context())
        assert train.times is not None
        ends = np.linspace(len(model.interactions), len(train), 1 + (NIGHTS if variant.nightly else 1))
        for night, last in enumerate(np.sort(train.times)[ends[1:].astype(int) - 1]):
            model.continue_training(train.take(train.times <= last), f"update-{night}")
    return rank_full(model.scores, Holdout.build(train, held), 10).per_user["ndcg@10"].tolist()


def _cell(ndcg: np.ndarray, usual: np.ndarray) -> str:
    """A star marks a difference whose 95% interval over users leaves out 0."""
    if ndcg is usual:
        return f"{ndcg.mean():.4f}".removeprefix("0")
    gap = paired_difference(ndcg, usual)
    return f"{gap.mean / usual.mean():+.0%}" + ("*" if gap.low > 0 or gap.high < 0 else "")


def main(
    data: Annotated[Path, typer.Option(help="The folder of data sets; see docs/benchmarks.md.")],
    out: Annotated[Path, typer.Option(help="Where results are kept.")] = Path("runs/constants"),
    only: Annotated[str, typer.Option(help="Run only what matches this, as in 'Grocery, GMF'.")] = "",
    rate_cuts: Annotated[bool, typer.Option(help="Cut the rate, and use no features, in every row.")] = False,
) -> None:
    ncf_tf.import_tensorflow()
    rows, usual, common = [], {}, {**RATE_CUTS, "features": False} if rate_cuts else {}
    for name, variant in VARIANTS.items():
        rows.append([name if variant.changes else f"**{name}**"])
        for log, source in LOGS.items():
            path = out / f"{log}, {name}.json"
            if re.search(only, path.stem) and not path.exists():
                files.write_text(
                    path,
                    json.dumps(_run(data / source, variant._replace(changes={**common, **variant.changes}))),
                )
            ndcg = np.array(json.loads(path.read_bytes()) if path.exists() else [np.nan])
            if not variant.changes:
                usual[log] = ndcg
            rows[-1].append(
                "not run" if np.isnan([ndcg[0], usual[log][0]]).any() else _cell(ndcg, usual[log])
            )
        typer.echo(" | ".join(rows[-1]), err=True)
    typer.echo(table(["", *LOGS], rows))


if __name__ == "__main__":
    typer.run(main)

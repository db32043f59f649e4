"""Runs a cell, and keeps each test user's result so that cells can be compared in pairs."""

import json
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import ncf_tf
from ncf_tf import files
from ncf_tf.data import Interactions
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import PairScore, rank_sampled
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models import MODELS
from ncf_tf.training.callbacks import Checkpoints
from reproduction.cells import BASELINES, SOURCES, Cell


@cache
def _data(path: Path) -> tuple[Interactions, Interactions, Holdout]:
    train, test = ncf_tf.split(ncf_tf.load(path), "leave-one-out")
    return train, test, Holdout.build(train, test, sampled=True)


def _fit(
    cell: Cell, train: Interactions, test: Interactions, folder: Path
) -> tuple[PairScore, list[dict[str, Any]]]:
    if cell.model in BASELINES:
        split = replace(ValidationSplit.from_log(train, cell.seed, False), tunes_on_negatives=True)
        baseline = ncf_tf.Recommender(MODELS[cell.model]()).fit_split(split, cell.seed)
        return baseline.fit_more(train, "with-validation").pair_scores, []
    kind, options = MODELS[cell.model], dict(cell.options)
    model = kind(**{key: options.pop(key) for key in list(options) if key in kind.model_fields})
    checkpoints = Checkpoints(folder / "checkpoints" / cell.group)
    validation = test if options.pop("chosen_on_test", False) else None
    recommender = ncf_tf.Recommender(model, "paper", **options)
    recommender.fit(train, cell.seed, validation=validation, callbacks=[checkpoints])
    return recommender.pair_scores, list(recommender.records)


def run(cell: Cell, data: Path, folder: Path) -> dict[str, Any]:
    train, test, holdout = _data(data / SOURCES[cell.data])
    started = time.perf_counter()
    scorer, epochs = _fit(cell, train, test, folder)
    per_user = rank_sampled(scorer, holdout, 10)
    result = {name: per_user[f"{name}@10"].tolist() for name in ("hr", "ndcg")}
    result |= {"epochs": epochs, "seconds": time.perf_counter() - started}
    files.write_text(folder / f"{cell.key}.json", json.dumps(result))
    return result

"""Runs cells, and keeps each test user's result so that cells can be compared in pairs."""

import json
import time
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import ncf_tf
from ncf_tf import files
from ncf_tf.evaluation.holdout import Holdout, Negatives
from ncf_tf.evaluation.protocol import rank_sampled
from ncf_tf.evaluation.validation import ValidationSplit
from reproduction.cells import SOURCES, Cell


@cache
def _data(path: Path) -> tuple[ncf_tf.Interactions, ValidationSplit, Holdout]:
    train, test = ncf_tf.split(ncf_tf.load(path).for_papers(), "leave-one-out")
    split = replace(ValidationSplit.from_log(train, 0, False), tunes_on_negatives=True)
    return train, split, Holdout.build(train, test, negatives=Negatives())


def _trained(cell: Cell, split: ValidationSplit, folder: Path, **rate: float) -> "ncf_tf.Recommender":
    """It has learned all but the validation rows."""
    from ncf_tf.models import MODELS
    from ncf_tf.training.callbacks import Checkpoints
    from ncf_tf.training.session import Session

    options: dict[str, Any] = dict(cell.options) | rate
    kind = MODELS[cell.model]
    model = kind(**{key: options.pop(key) for key in list(options) if key in kind.model_fields})
    recommender = ncf_tf.Recommender(model, options.pop("preset", None), **options)
    # Named by what a half of NeuMF depends on, so that NeuMF finds the GMF and the MLP of its row.
    training = {k: v for k, v in recommender.training.model_dump().items() if not k.startswith("finetune")}
    name = zlib.crc32(json.dumps([cell.data, cell.options, training]).encode())
    checkpoints = Checkpoints(folder / "checkpoints" / f"{name:08x}")
    return recommender.fit_split(split, 0, Session(callbacks=[checkpoints]))


def _run(cell: Cell, data: Path, folder: Path) -> dict[str, Any]:
    train, split, test = _data(data / SOURCES[cell.data])
    assert split.holdout
    started = time.process_time()
    tried = {rate: _trained(cell, split, folder, base_rate=rate) for rate in cell.rates}
    ndcg = {
        rate: rank_sampled(m.pair_scores, split.holdout, 10)["ndcg@10"].mean() for rate, m in tried.items()
    }
    rate = max(cell.rates, key=ndcg.__getitem__, default=None)
    model = (tried[rate] if rate else _trained(cell, split, folder)).fit_more(train, "with-validation")
    per_user = rank_sampled(model.pair_scores, test, 10)
    return {
        "hr": per_user["hr@10"].tolist(),
        "ndcg": per_user["ndcg@10"].tolist(),
        "rate": rate,
        "validation": list(ndcg.items()),
        "epochs": len(model.records),
        "seconds": time.process_time() - started,
    }


def run_all(cells: Iterable[Cell], data: Path, folder: Path) -> None:
    """Run those that have no result yet."""
    ncf_tf.import_tensorflow()
    for cell in cells:
        if not (path := folder / f"{cell.key}.json").exists():
            result = _run(cell, data, folder)
            files.write_text(path, json.dumps(result))
            print(f"{cell.key}: {result['epochs']} epochs, {result['seconds']:.0f} s", flush=True)

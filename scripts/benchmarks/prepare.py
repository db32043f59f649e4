"""Divides the data once for all sides: PREFIX FOLDER."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.side import Rows
from ncf_tf import data, load
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.validation import ValidationSplit


def rows_of(log: data.Interactions, holdout: Holdout) -> Rows:
    histories, rankable = log.histories, np.diff(holdout.targets.indptr) == 1
    candidates = np.column_stack([holdout.targets.indices, np.asarray(holdout.negatives)[rankable]])
    ratings = histories.strengths * histories.top_rating
    return Rows(histories.users, histories.items, ratings, holdout.users[rankable], candidates)


def main(prefix: str, folder: Path) -> None:
    train, _ = data.split(load(prefix))
    split = ValidationSplit.from_log(train, seed=0, allow_repeats=False)
    if split.holdout is None or train.split != "leave-one-out":
        sys.exit(f"{prefix} is not the prefix of the NCF authors' three files.")
    rows_of(split.rows, split.holdout).save(folder)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

"""Turn a source into Interactions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ncf_tf.data.interactions import Interactions, Origin, SplitName
from ncf_tf.data.synthetic import demo
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.errors import DataError


def load(source: str | Path | pd.DataFrame = "demo", **options: Any) -> Interactions:
    """Read a log whose columns are user, item and, optionally, rating and time."""
    if isinstance(source, pd.DataFrame):
        return _build(source, "DataFrame", None)
    if source == "demo":
        return demo()
    path = Path(source)
    if Path(f"{path}.train.rating").exists():
        train, test = (
            _build(pd.read_csv(f"{path}.{part}.rating", sep="\t", header=None), path.name, "leave-one-out")
            for part in ("train", "test")
        )
        lines = [line.split() for line in Path(f"{path}.test.negative").read_text().splitlines()]
        negatives = {line[0][1:].split(",")[0]: tuple(line[1:]) for line in lines}
        return replace(train, given_test=replace(test, negatives=negatives))
    if path.name == "u.data":
        return _build(pd.read_csv(path, sep="\t", header=None), path.name, "leave-one-out")
    return _build(pd.read_csv(path, dtype=str), path.name, None)


def check_trainable(log: Interactions) -> None:
    """Refuse a log that is too small to learn from."""
    if len(log.user_ids) < 2:
        raise DataError(f"{log.origin.name} has only one user.")


def _build(frame: pd.DataFrame, name: str, how: SplitName | None) -> Interactions:
    user_ids, users = sort_ids(frame.iloc[:, 0].astype("str"), np.arange(len(frame)))
    item_ids, items = sort_ids(frame.iloc[:, 1].astype("str"), np.arange(len(frame)))
    ratings = frame.iloc[:, 2].to_numpy(np.float32) if frame.shape[1] > 2 else None
    times = frame.iloc[:, 3].to_numpy(np.float64) if frame.shape[1] > 3 else None
    how = how or ("random" if times is None else "time")
    log = Interactions(user_ids, item_ids, users, items, ratings, times, Origin(name), how)
    return log.take(log.order())

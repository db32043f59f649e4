from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ncf_tf.data.interactions import Interactions, Origin


def _log(users, items, times=None, split="random"):
    user_rows, user_ids = pd.factorize(pd.Index([str(user) for user in users]), sort=True)
    item_rows, item_ids = pd.factorize(pd.Index([str(item) for item in items]), sort=True)
    return Interactions(
        user_ids=user_ids,
        item_ids=item_ids,
        users=user_rows.astype(np.int32),
        items=item_rows.astype(np.int32),
        ratings=None,
        times=None if times is None else np.asarray(times, float),
        origin=Origin("made up", rows_read=len(user_rows)),
        split=split,
    )


@pytest.fixture(scope="session")
def written():
    """written(ann="ab", bob="c"): each letter is an item, and they happen in the order written."""

    def build(negatives=None, **histories):
        users = [user for user, items in histories.items() for _ in items]
        log = _log(users, "".join(histories.values()), range(len(users)), "leave-one-out")
        return replace(log, negatives=negatives)

    return build


@pytest.fixture(scope="session")
def generated():
    """A log in which a user likes one of `tastes` groups of items. One taste means no personal signal."""

    def build(seed=0, users=300, items=60, each=10, tastes=1, timed=True):
        rng = np.random.default_rng(seed)
        user = np.repeat(np.arange(users), each)
        item = (items // tastes * rng.random(len(user)) ** 1.5).astype(int) * tastes + user % tastes
        if timed:
            return _log(user, item, rng.permutation(len(user)), "time")
        return _log(user, item)

    return build


@pytest.fixture(scope="session")
def table_scorer():
    return lambda table: lambda users: np.asarray(table, np.float32)[users]

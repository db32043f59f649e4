"""The user's own items that each recommendation rests on, for scorers that read histories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.arrays import Floats, Ints
from ncf_tf.networks.inputs import history_inputs
from ncf_tf.scoring import Scorer, Users
from ncf_tf.serving.blocks import VALUES_PER_BLOCK
from ncf_tf.serving.ranker import HISTORY_COST, Ranker

SHOWN = 3
FEWEST_TRIED, MOST_TRIED = 20, 500
MOST_ENTRIES = 5_000_000
"""Each try reads the whole history, so a very long one gets fewer."""


def reasons(ranker: Ranker, item_ids: pd.Index, table: pd.DataFrame, history: Sequence[str]) -> pd.Series:
    """For each row of `table`, the items whose removal from the history lowers its score most."""
    found: list[list[str]] = [[] for _ in range(len(table))]
    for user_id, rows in table[table["source"] != "popular"].groupby("user_id"):
        user, items = ranker.user(str(user_id), history), item_ids.get_indexer(pd.Index(rows["item_id"]))
        own, falls = _falls(ranker.scorer, user, items)
        for row, fall in zip(rows.index, falls.T, strict=True):
            found[row] = [item_ids[own[i]] for i in np.argsort(-fall, kind="stable")[:SHOWN] if fall[i] > 0]
    return pd.Series(found, dtype=object)


def _falls(scorer: Scorer, user: Users, items: Ints) -> tuple[Ints, Floats]:
    """Take each of one user's newest items out of the history in turn.

    Return those items [H], and how far the score of each of `items` falls without them [H, len(items)].
    """
    own = user.history.indices.numpy()[:, 1]
    tried = np.argsort(user.age.values.numpy(), kind="stable")
    tried = tried[: np.clip(MOST_ENTRIES // len(own), FEWEST_TRIED, MOST_TRIED)]
    size = max(1, VALUES_PER_BLOCK // (scorer.row_cost + HISTORY_COST * len(own)) - 1)
    falls = []
    for start in range(0, len(tried), size):
        # The first row lacks nothing. It is scored with the others, so that it is rounded as they are.
        variants = _without(user, np.append(-1, tried[start : start + size]))
        scores = tf.gather(scorer.scores(scorer.query(variants)), items, axis=1).numpy()
        falls.append(scores[0] - scores[1:])
    return own[tried], np.vstack(falls)


def _without(user: Users, left_out: Ints) -> Users:
    """A copy of one user for each of `left_out`, which lacks that entry."""
    rows, entries = np.nonzero(np.arange(len(user.history.values)) != left_out[:, None])
    indices = np.stack([rows, user.history.indices.numpy()[entries, 1]], 1)
    strengths, ages, counts = (tf.gather(x.values, entries) for x in (user.history, user.age, user.count))
    history = tf.SparseTensor(indices, strengths, (len(left_out), user.history.shape[1]))
    requested = None if user.requested is None else tf.gather(user.requested, entries)
    return Users(
        tf.repeat(user.rows, len(left_out)), **history_inputs(history, ages, counts), requested=requested
    )

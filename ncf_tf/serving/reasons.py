"""The user's own items that each recommendation rests on, for models that read histories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.models.graph import run
from ncf_tf.models.scoring import Scoring
from ncf_tf.serving.ranker import Ranker

MOST_TRIED, SHOWN = 500, 3


def reasons(
    ranker: Ranker, scoring: Scoring, item_ids: pd.Index, table: pd.DataFrame, history: Sequence[str]
) -> pd.Series:
    """For each row of `table`, the items whose removal from the history lowers its score most."""
    found: list[list[str]] = [[] for _ in range(len(table))]
    for user, rows in table[table["source"] != "popular"].groupby("user_id"):
        inputs = ranker.tower_inputs(str(user), history)
        own, falls = _falls(scoring, inputs, item_ids.get_indexer(pd.Index(rows["item_id"])))
        for row, fall in zip(rows.index, falls.T, strict=True):
            found[row] = [item_ids[own[i]] for i in np.argsort(-fall, kind="stable")[:SHOWN] if fall[i] > 0]
    return pd.Series(found, dtype=object)


def _falls(scoring: Scoring, inputs: dict[str, tf.SparseTensor], items: Ints) -> tuple[Ints, Floats]:
    """Take each item out of one user's history in turn, the newest MOST_TRIED of them.

    Return those items [H], and how far the score of each of `items` falls without them [H, len(items)].
    """
    own = inputs["history"].indices.numpy()[:, 1]
    tried = np.argsort(inputs["age"].values.numpy(), kind="stable")[:MOST_TRIED]
    present = np.ones((len(tried) + 1, len(own)), bool)
    present[np.arange(1, len(present)), tried] = False
    rows, entries = np.nonzero(present)
    shape = (len(present), scoring.histories.n_items)
    histories = tf.SparseTensor(np.stack([rows, own[entries]], 1), np.zeros(len(rows)), shape)
    variants = {
        name: histories.with_values(tf.gather(whole.values, entries)) for name, whole in inputs.items()
    }
    graph = scoring.graph
    scores = graph.head(
        [*run(graph.user_tower, variants), *(tf.gather(v, items[None]) for v in scoring.items)]
    )
    scores = scores.numpy()
    if graph.bonus:
        scores += scoring.bonus_matrix(variants)[:, items].toarray()
    return own[tried], scores[0] - scores[1:]

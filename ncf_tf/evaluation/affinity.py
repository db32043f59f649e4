"""Whether new events belong to the users that they are listed under. It needs no model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.data import Interactions
from ncf_tf.data.splitting import newest_rows
from ncf_tf.evaluation.verdict import Interval, mean_interval

MOST_EVENTS, MOST_NEIGHBOURS = 2_000, 100
FEWEST = 10
"""Users, and items."""
USUAL_SHARE, REPEATS = 0.05, 0.01


def affinity(log: Interactions, fresh: Interactions) -> Interval | None:
    """How often an item suits the user who took it better than it suits another user of the new events.

    An item suits a user whose history is like those of its earlier users. One who has it already suits it
    best or, if nobody takes an item twice, least. Each item counts once, so a sale of a few changes little.
    Where items were dealt out at random, the figure is 0.5.
    """
    rng, histories = np.random.default_rng(0), log.histories
    users = log.user_ids.get_indexer(fresh.user_ids)[fresh.users]
    items = log.item_ids.get_indexer(fresh.item_ids)[fresh.items]
    rows = rng.permutation(np.flatnonzero((users >= 0) & (items >= 0)))[:MOST_EVENTS]
    (users, user_of), (items, item_of) = (
        np.unique(each[rows], return_inverse=True) for each in (users, items)
    )
    if min(len(users), len(items)) < FEWEST:
        return None

    lengths = np.maximum(histories.lengths, 1).astype(np.float32)
    matrix = histories.matrix(np.repeat(lengths**-0.5, histories.lengths))
    takers = sparse.csr_array(matrix[:, items].T)
    has = takers[:, users].toarray() > 0
    # A sample of a popular item's users says as much as all of them.
    counts = np.diff(takers.indptr)
    takers.data *= rng.random(takers.nnz) * np.repeat(counts, counts) < MOST_NEIGHBOURS
    takers.eliminate_zeros()
    suits = (takers @ matrix @ matrix[users].T).toarray()
    suits += has * (suits.max() + 1) * (1 if (histories.counts > 1).mean() > REPEATS else -1)

    # Every item would suit a heavy user.
    suits = pd.DataFrame(suits).rank(axis=1).to_numpy()
    suits = suits - suits.mean(0)

    wins = np.sign(suits[item_of, user_of][:, None] - suits[item_of])
    # The rival is the user of another event, so that heavy users count alike on both sides.
    share = (1 + wins @ np.bincount(user_of) / len(rows)) / 2
    by_item, by_user = (mean_interval(np.bincount(of, share) / np.bincount(of)) for of in (item_of, user_of))
    # One user's events are alike, so a few users say little however many items they take.
    margin = max(by_item.high - by_item.low, by_user.high - by_user.low) / 2
    return Interval(by_item.mean, by_item.mean - margin, by_item.mean + margin)


def usual_affinity(log: Interactions) -> Interval | None:
    """That of the log's own newest events."""
    share = min(0.2, max(USUAL_SHARE, MOST_EVENTS / len(log)))
    newest = newest_rows(log, share, seed=0, whole_users=False)
    earlier = replace(log.take(~newest), catalogue=None)
    return affinity(earlier, log.take(newest)) if len(earlier) else None

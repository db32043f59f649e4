"""Baselines that multiply a user's row by an item-to-item matrix: item-kNN and EASE."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.evaluation.baselines.counting import RECENCY, tie_breaker, users_per_item, weighted_rows
from ncf_tf.evaluation.baselines.recipe import Grid, Recipe, Rows
from ncf_tf.evaluation.ranking import Scorer


def item_knn(rows: Rows) -> Recipe:
    """The user's items vote for their nearest neighbours, by cosine * popularity^popularity_power."""
    pairs, n_items = rows.pairs, rows.histories.n_items
    counts = users_per_item(rows.histories)
    width = pairs.neighbours.shape[1]

    def build(neighbours: int, popularity_power: float, own_weight: float = 0) -> Scorer:
        items = pairs.neighbours[:, :neighbours].flatten()
        votes = pairs.similarities[:, :neighbours].flatten()
        votes *= ((np.maximum(counts, 1) / counts.mean()) ** popularity_power)[items]
        indptr = np.arange(n_items + 1, dtype=np.int32) * min(neighbours, width)
        matrix = sparse.csr_array((votes, items, indptr), shape=(n_items, n_items))
        matrix.eliminate_zeros()
        return _scorer(rows, lambda own: (own @ matrix).toarray(), own_weight)

    grid = {
        "neighbours": sorted({min(n, width) for n in (5, 10, 20, 40, 80, 160, 320, 640)}),
        "popularity_power": (-0.75, -0.5, -0.3, -0.15, 0, 0.15, 0.3, 0.5, 0.75),
    }
    return Recipe(build, {**grid, **_repeats_grid(rows)}, pairs.notes)


def ease(rows: Rows) -> Recipe:
    """A linear model of each item given the others (Steck 2019), over the most popular items."""
    pairs, n_items = rows.pairs, rows.histories.n_items
    head = pairs.head

    def build(l2: float, own_weight: float = 0, half_life: float | None = None, floor: float = 0) -> Scorer:
        weights = pairs.ease_weights(l2)

        def multiply(own: sparse.csr_array) -> Floats:
            if len(head) == n_items:
                return own @ weights
            scores = np.zeros(own.shape, np.float32)
            scores[:, head] = own[:, head] @ weights
            return scores

        return _scorer(rows, multiply, own_weight, half_life, floor)

    # The penalty competes with the diagonal, so the grid follows its size.
    scale = float(pairs.gram.diagonal().mean())
    grid = {"l2": [float(f"{scale * 3.0**power:.2g}") for power in range(-3, 6)]}
    notes = pairs.notes
    if len(head) < n_items:
        notes += (f"Limited to the {len(head):,} most popular of {n_items:,} items.",)
    return Recipe(build, {**grid, **_repeats_grid(rows)}, notes)


def ease_recency(rows: Rows) -> Recipe:
    """EASE, with the user's row weighted by floor + 2^(-age / half_life)."""
    recipe = ease(rows)
    return replace(recipe, grid={**recipe.grid, **RECENCY})


def _repeats_grid(rows: Rows) -> Grid:
    # Neither matrix lets an item vote for itself, which would be a handicap where people buy again.
    return {"own_weight": (0, 0.03, 0.1, 0.3, 1, 3, 10, 30)} if rows.allow_repeats else {}


def _scorer(
    rows: Rows,
    multiply: Callable[[sparse.csr_array], Floats],
    own_weight: float,
    half_life: float | None = None,
    floor: float = 0,
) -> Scorer:
    # The scorer outlives `rows`, and must not keep its counts of pairs in memory.
    histories, backfill = rows.histories, tie_breaker(rows.histories)
    count_power = 1 if rows.allow_repeats else 0

    def score(users: Ints) -> Floats:
        own = weighted_rows(histories, users, half_life, floor, count_power)
        scores = multiply(own)
        scores[own.tocoo().coords] += own_weight * own.data
        scores += backfill
        return scores

    return score

"""EASE (Steck, WWW 2019): a ridge regression of each item on the user's other items.

Solving for all items at once takes items^3 steps and items^2 values. But an item's large weights all come
from related items, so a large catalogue is solved in overlapping blocks of those.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy import linalg, sparse

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.baseline import RECENCY, Baseline, Counts, Grid, middle
from ncf_tf.models.item_knn import gram, longest_counted, nearest_neighbours, ones, sampling_notes
from ncf_tf.models.item_to_item import ItemToItem, ItemWeights, row_width
from ncf_tf.training.session import Session

MOST_EXACT = 6_000
MOST_PREDICTED = 100_000
RAREST_SHARE = 0.005
"""Of the users of the most popular item."""
CORE, HALO = 1_000, 2_000
MOST_KEPT = 400
TRIAL_BLOCKS = 3

Block = tuple[Ints, Ints]
"""A halo of items that only predict, and a core of items that are also predicted."""


class EASE(ItemToItem):
    """scores = x B, where x is the user's row of X and B minimises |X - X B|² + l2 |B|² with a zero diagonal.

    The solution is B = I - P / diag(P), with P = (X'X + l2 I)^-1. Beyond 6,000 items it is found in
    overlapping blocks of related items. Settings left at None are chosen on validation rows.

    Args:
        l2: The higher, the more it leans on plain co-occurrence, and so on popular items.
        own_weight: With repeats allowed, an item's vote for itself.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.EASE(l2=500)).fit(train)
    """

    l2: float | None = Field(default=None, ge=0.01)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        # The penalty competes with the diagonal of X'X, so the grid follows its size.
        scale = max(len(histories.items) / histories.n_items, 1)
        line = [float(f"{scale * 3.0**power:.2g}") for power in range(-3, 6)]
        return {"l2": line, **super().grid(histories, allow_repeats)}

    def weights(self, counts: Counts) -> ItemWeights:
        assert self.l2 is not None
        return counts.of(_solution, self.l2)

    def tuned(self, split: ValidationSplit, session: Session) -> Self:
        """Each `l2` costs a solution, so it is chosen first and alone, in the same way for every EASE."""
        if self.l2 is not None:
            return super().tuned(split, session)
        histories = split.rows.histories
        plain = EASE() if histories.n_items <= MOST_EXACT else _FewBlocks()
        others = middle(plain.grid(histories, split.rows.lists_own(session.allow_repeats))) | {"l2": None}
        l2 = Baseline.tuned(plain.changed(**others), split, session).l2
        return self.changed(l2=l2).tuned(split, session)

    def limits(self, histories: Histories) -> tuple[str, ...]:
        most, items = n_predicted(histories), histories.n_items
        left_out = (f"Limited to the {most:,} most popular of {items:,} items.",) if items > most else ()
        return sampling_notes(histories) + left_out


class _FewBlocks(EASE):
    """Enough of a large catalogue to judge `l2` by."""

    def weights(self, counts: Counts) -> ItemWeights:
        assert self.l2 is not None
        # They are spread out, since the first hold the popular items, which want a higher `l2`.
        every = counts.of(related_blocks)
        chosen = np.unique(np.arange(TRIAL_BLOCKS) * len(every) // TRIAL_BLOCKS)
        return blockwise(counts.of(ones).tocsc(), [every[number] for number in chosen], self.l2)


class RecencyEASE(EASE):
    """scores = x B with EASE's B, where each of the user's items counts floor + 2^(-age / half_life) in x.

    An item's age is how many of the user's items are newer. Settings left at None are chosen on validation
    rows.

    Args:
        half_life: In items.
        floor: What the oldest item still counts.
        l2, own_weight: As for `EASE`.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.RecencyEASE(half_life=5)).fit(train)
    """

    name: ClassVar[str] = "ease-recency"
    needs_times: ClassVar[bool] = True

    half_life: float | None = Field(default=None, gt=0)
    floor: float | None = Field(default=None, ge=0)

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        return {**RECENCY, **super().grid(histories, allow_repeats)}


def n_predicted(histories: Histories) -> int:
    """How many of the most popular items get weights. In a very long log, each further block is costly."""
    if histories.n_items <= MOST_EXACT or not longest_counted(histories):
        return MOST_PREDICTED
    popularity = histories.popularity
    return int(np.clip((popularity > RAREST_SHARE * popularity.max()).sum(), MOST_EXACT, MOST_PREDICTED))


def _solution(counts: Counts, l2: float) -> ItemWeights:
    if counts.histories.n_items <= MOST_EXACT:
        return ItemWeights(regressions(counts.of(gram).copy(), l2, counts.histories.n_items))
    return blockwise(counts.of(ones).tocsc(), counts.of(related_blocks), l2)


def regressions(gram: Floats, l2: float, predicted: int) -> Floats:
    """The last columns of B = I - P / diag(P), with P = (gram + l2 I)^-1. Overwrites `gram`."""
    gram[np.diag_indices_from(gram)] += l2
    halo = len(gram) - predicted
    # The transpose is the same matrix in LAPACK's order, so it is factored in place.
    factor, _ = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    core = linalg.lapack.spotri(factor[halo:, halo:], overwrite_c=True)[0].T
    for row in range(predicted):
        core[row, row + 1 :] = core[row + 1 :, row]
    core /= -core.diagonal()
    weights = core
    if halo:
        # With the factor [[A, C], [0, D]], P has (D'D)^-1 for the core, and -A^-1 C times that above it.
        through = linalg.solve_triangular(factor[:halo, :halo], factor[:halo, halo:], check_finite=False)
        weights = np.vstack([-through @ core, core])
    np.fill_diagonal(weights[halo:], 0)
    return weights


def related_blocks(counts: Counts) -> list[Block]:
    """Divide the items into cores of related ones, each with the outside items that are nearest to it."""
    (values, columns), popularity = counts.of(nearest_neighbours), counts.histories.popularity
    assert columns is not None
    n_items, shares = len(values), values / np.maximum(values.sum(1, keepdims=True), 1e-12)

    def step(arrivals: Floats, items: Ints) -> None:
        """Add where one step from each of these items, to a neighbour, is likely to end."""
        np.add.at(arrivals, columns[items].ravel(), shares[items].ravel().astype(float))

    whole = np.full(n_items, 1e-9)
    step(whole, np.arange(n_items))
    prior = 1e-9 * popularity / popularity.max()
    free = np.argsort(-popularity, kind="stable")[: n_predicted(counts.histories)]
    found: list[Block] = []
    while len(free):
        core, near = np.empty(0, int), np.zeros(n_items)
        # A core starts from the most popular item that is left, and grows by taking the closest.
        while size := min(max(len(core), 1), CORE // 8 + 1, CORE - len(core), len(free)):
            closest = np.argpartition(-near[free] / whole[free] - prior[free], size - 1)[:size]
            step(near, free[closest])
            core, free = np.append(core, free[closest]), np.delete(free, closest)
        near += prior
        near[core] = -np.inf
        size = min(HALO, n_items - len(core))
        found.append((np.argpartition(-near, size)[:size], core))
    return found


def blockwise(matrix: sparse.csc_array, blocks: Sequence[Block], l2: float) -> ItemWeights:
    """Solve each block by itself, and keep each item's largest weights."""
    n_items = matrix.shape[1]
    width = row_width(MOST_KEPT, n_items)
    values, columns = np.zeros((n_items, width), np.float32), np.zeros((n_items, width), np.int32)
    for halo, core in blocks:
        items = np.concatenate([halo, core])
        part = matrix[:, items]
        weights = np.hstack([values[items], regressions((part.T @ part.tocsr()).toarray(), l2, len(core))])
        targets = np.hstack([columns[items], np.broadcast_to(core.astype(np.int32), (len(items), len(core)))])
        best = np.argpartition(-np.abs(weights), width)[:, :width]
        values[items], columns[items] = (np.take_along_axis(a, best, 1) for a in (weights, targets))
    return ItemWeights(values, columns)

"""EASE's weights: a ridge regression of each item on the others (Steck 2019).

Solving for all items at once takes items^3 steps and items^2 values. But an item's large weights all come
from related items, so a large catalogue is solved in overlapping blocks of those.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg, sparse

from ncf_tf.arrays import Floats, Ints
from ncf_tf.counting.weights import ItemWeights, row_width

MOST_EXACT = 6_000
MOST_PREDICTED = 100_000
CORE, HALO = 1_000, 2_000
MOST_KEPT = 400

Block = tuple[Ints, Ints]
"""A halo of items that only predict, and a core of items that are also predicted."""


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


def related_blocks(neighbours: ItemWeights, popularity: Ints) -> Iterator[Block]:
    """Divide the items into cores of related ones, each with the outside items that are nearest to it."""
    values, columns = neighbours
    assert columns is not None
    n_items, shares = len(values), values / np.maximum(values.sum(1, keepdims=True), 1e-12)

    def step(arrivals: Floats, items: Ints) -> None:
        """Add where one step from each of these items, to a neighbour, is likely to end."""
        np.add.at(arrivals, columns[items].ravel(), shares[items].ravel().astype(float))

    whole = np.full(n_items, 1e-9)
    step(whole, np.arange(n_items))
    prior = 1e-9 * popularity / popularity.max()
    free = np.argsort(-popularity, kind="stable")[:MOST_PREDICTED]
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
        yield np.argpartition(-near, size)[:size], core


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

"""Divides item vectors into pages of near ones."""

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Floats, Ints

PAGE = 32
PAGES_PER_CLUSTER, ROWS_PER_CLUSTER, ROUNDS = 16, 40, 6


def paged(vectors: Floats) -> Ints:
    """[pages, PAGE]: item numbers. A cluster's last page is filled up with -1.

    k-means finds large clusters. Each is then halved again and again, across its longest axis.
    """
    rng = np.random.default_rng(0)
    clusters = -(-len(vectors) // (PAGE * PAGES_PER_CLUSTER))
    # Long vectors are the ones that win dot products, so they get more of the clusters.
    lots = rng.exponential(size=len(vectors)) / (np.einsum("nd,nd->n", vectors, vectors) + 1e-12)
    sample = vectors[np.argsort(lots)[: clusters * ROWS_PER_CLUSTER]]
    centres = sample[:clusters]
    for _ in range(ROUNDS):
        members = _members(_nearest(sample, centres), len(centres))
        centres = (members @ sample)[members.sum(1) > 0] / members.sum(1)[members.sum(1) > 0, None]
    members = _members(_nearest(vectors, centres), len(centres))
    groups = np.split(members.indices, members.indptr[1:-1])
    pages = [page for items in groups for page in _halved(items, vectors[items])]
    return np.array([np.append(page, [-1] * (PAGE - len(page))) for page in pages], np.int32)


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    half, blocks = (centres * centres).sum(1) / 2, np.array_split(vectors, len(vectors) // 512 + 1)
    return np.concatenate([(block @ centres.T - half).argmax(1) for block in blocks])


def _members(nearest: Ints, clusters: int) -> sparse.csr_array:
    ones = np.ones(len(nearest), np.float32)
    return sparse.csr_array((ones, (nearest, np.arange(len(nearest)))), (clusters, len(nearest)))


def _halved(items: Ints, vectors: Floats) -> list[Ints]:
    if len(items) <= PAGE:
        return [items] if len(items) else []
    centred = vectors - vectors.mean(0)
    along = centred @ centred[0]
    for _ in range(3):
        along = centred @ ((along / (np.abs(along).max() + 1e-30)) @ centred)
    first, second = np.split(np.argsort(along), [-(-len(items) // PAGE) // 2 * PAGE])
    return _halved(items[first], vectors[first]) + _halved(items[second], vectors[second])

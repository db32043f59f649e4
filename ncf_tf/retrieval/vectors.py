"""Candidates from a clustered index over item vectors."""

import numpy as np
import tensorflow as tf

from ncf_tf.data import Histories
from ncf_tf.retrieval.base import Effort, Retriever, Search
from ncf_tf.retrieval.clustering import PAGE, paged
from ncf_tf.retrieval.stand_in import ANCHORS, StandIn
from ncf_tf.scoring import Scorer, Users, frozen, rows_of
from ncf_tf.scoring.pairs import padded

REACH = 3.0
"""How many standard deviations above its mean a page may well have its best item."""
LENGTH_POWER = 6
"""A page is read for its long vectors, which win dot products. So they count most in its mean and spread."""


class VectorRetriever(Retriever):
    """The most promising pages -> their best items by the stand-in's dot product -> the scorer's scores."""

    def __init__(self, scorer: Scorer, histories: Histories, allow_repeats: bool) -> None:
        self._scorer, self._allow_repeats = scorer, allow_repeats
        anchors, to_user, vectors = StandIn.of(scorer, histories)
        places = paged(vectors)
        # The shortest vector fills the gaps. Copies of a good item would crowd out other candidates.
        pages = np.where(places >= 0, places, np.einsum("nd,nd->n", vectors, vectors).argmin())
        self._pages, self._width = frozen(pages, tf.int32), vectors.shape[1]
        self._anchors, self._to_user = frozen(anchors[None], tf.int32), frozen(to_user)
        self._variances = frozen(np.einsum("nd,nd->d", vectors, vectors) / len(vectors))
        blocks = np.array_split(np.arange(len(pages)), len(pages) // 1024 + 1)
        parts = [_encoded(vectors[pages[block]], places[block] >= 0) for block in blocks]
        centres, spreads, units, codes = map(np.concatenate, zip(*parts, strict=True))
        self._centres, self._spreads, self._units = map(frozen, (centres, spreads, units))
        self._codes = frozen(codes, tf.int8)

    def row_cost(self, effort: Effort, longest: tf.Tensor) -> tf.Tensor:
        pairs = (ANCHORS + effort.spare + 2 * longest) * self._scorer.pair_cost
        return pairs + self._pages.shape[0] + effort.pages * PAGE * self._width

    def search(self, users: Users, count: tf.Tensor, effort: Effort) -> Search:
        query, size = self._scorer.query(users), tf.size(users.rows)
        user = self._scorer.scores_of(query, tf.tile(self._anchors, [size, 1])) @ self._to_user
        user, mean = user[:, :-1], user[:, -1]

        usual = tf.matmul(user, self._centres, transpose_b=True)
        promise = usual + tf.norm(user, axis=1, keepdims=True) * self._spreads
        n_pages = tf.minimum(effort.pages + count // PAGE, self._pages.shape[0])
        pages = tf.math.top_k(promise, n_pages, sorted=False).indices
        codes = tf.reshape(
            tf.cast(rows_of(self._codes, pages), tf.float32), [size, n_pages * PAGE, self._width]
        )
        rough = tf.reshape(tf.matmul(codes, user[:, :, None]), [size, n_pages, PAGE])
        rough = (
            rough * rows_of(self._units, pages)[..., None] + tf.gather(usual, pages, batch_dims=1)[..., None]
        )

        best = tf.math.top_k(
            tf.reshape(rough, [size, n_pages * PAGE]),
            tf.minimum(count + effort.spare, n_pages * PAGE),
            sorted=False,
        )
        items = tf.gather(
            tf.reshape(rows_of(self._pages, pages), [size, n_pages * PAGE]), best.indices, batch_dims=1
        )
        if self._allow_repeats:
            # A bonus for the user's own items is no part of any vector.
            rows, own = tf.unstack(tf.cast(users.history.indices, tf.int32), 2, axis=1)
            order = tf.argsort(rows)
            items = tf.concat([items, padded(tf.gather(rows, order), tf.gather(own, order), size, 0)], 1)
        return Search(
            items,
            self._scorer.scores_of(query, items),
            lambda others: self._scorer.scores_of(query, others),
            lambda: (mean, tf.reduce_sum(user * user * self._variances, 1)),
        )


def _encoded(pages: np.ndarray, is_used: np.ndarray) -> tuple[np.ndarray, ...]:
    """Vectors [pages, PAGE, D] as each page's centre and spread, and 8-bit steps from that centre."""
    lengths = (np.linalg.norm(pages, axis=2) + 1e-12) * is_used
    weights = (lengths / lengths.max(1, keepdims=True)) ** LENGTH_POWER
    centres = (pages * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)
    steps = pages - centres[:, None]
    units = np.maximum(np.abs(steps).max((1, 2)), 1e-12) / 127
    spreads = REACH * np.sqrt(np.average((steps * steps).mean(2), 1, weights))
    return centres, spreads, units, np.rint(steps / units[:, None, None]).astype(np.int8)

"""Candidates of the counted models, which give most items no vote at all. These searches are exact."""

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.retrieval.base import Effort, Retriever, Search
from ncf_tf.scoring import Scorer, Users, frozen, rows_of
from ncf_tf.scoring.item_to_item import ItemToItemScorer
from ncf_tf.scoring.pairs import padded, pair_keys


class ConstantRetriever(Retriever):
    """For scores that are the same for everyone."""

    def __init__(self, scores: Floats) -> None:
        self._scores, self._order = frozen(scores), frozen(np.argsort(-scores, kind="stable"), tf.int32)
        self._mean, self._variance = float(scores.mean(dtype=float)), float(scores.var(dtype=float))

    def row_cost(self, effort: Effort, longest: tf.Tensor) -> tf.Tensor:
        return 4 * longest

    def search(self, users: Users, count: tf.Tensor, effort: Effort) -> Search:
        ones = tf.ones_like(users.rows, tf.float32)
        items = tf.tile(self._order[None, :count], [tf.size(ones), 1])
        return Search(items, self._of(items), self._of, lambda: (self._mean * ones, self._variance * ones))

    def _of(self, items: tf.Tensor) -> tf.Tensor:
        return rows_of(self._scores, items)


class VoteRetriever(Retriever):
    """The items that get a vote, and the most popular ones, which come next."""

    def __init__(self, scorer: ItemToItemScorer) -> None:
        self._scorer, self._unvoted = scorer, ConstantRetriever(scorer.tie_break.numpy())

    def row_cost(self, effort: Effort, longest: tf.Tensor) -> tf.Tensor:
        return 16 * longest * self._scorer.votes_per_item

    def search(self, users: Users, count: tf.Tensor, effort: Effort) -> Search:
        size, n_items = tf.size(users.rows), self._scorer.n_items
        unvoted = self._unvoted.search(users, count, effort)
        rows, voted, votes = self._scorer.each_vote(self._scorer.query(users))
        popular = pair_keys(unvoted.items, n_items)
        keys, slots = tf.unique(tf.concat([rows * n_items + tf.cast(voted, tf.int64), popular], 0))
        sums = tf.math.unsorted_segment_sum(votes, slots[: tf.size(votes)], tf.size(keys))
        rows, items = tf.cast(keys // n_items, tf.int32), tf.cast(keys % n_items, tf.int32)
        rest = unvoted.scores_of(items)

        order = tf.cond(size > 1, lambda: tf.argsort(rows), lambda: tf.range(tf.size(rows)))
        places = padded(tf.gather(rows, order), order, size, -1) + 1
        scores = tf.gather(tf.concat([[-np.inf], sums + rest], 0), places)
        best = tf.math.top_k(scores, tf.minimum(tf.shape(unvoted.items)[1], tf.shape(scores)[1]))
        found = tf.gather(items, tf.gather(places, best.indices, batch_dims=1) - 1)

        def scores_of(others: tf.Tensor) -> tf.Tensor:
            slots = tf.unique(tf.concat([keys, pair_keys(others, n_items)], 0)).idx[tf.size(keys) :]
            votes = tf.gather(tf.pad(sums, [[0, 1]]), tf.minimum(slots, tf.size(keys)))
            return tf.reshape(votes, tf.shape(others)) + unvoted.scores_of(others)

        def moments() -> tuple[tf.Tensor, tf.Tensor]:
            mean, variance = unvoted.moments()
            totals = tf.math.unsorted_segment_sum(tf.stack([sums, sums * (sums + 2 * rest)], 1), rows, size)
            more, squares = tf.unstack(totals / n_items, 2, axis=1)
            return mean + more, tf.nn.relu(variance + squares - more * (more + 2 * mean))

        return Search(found, best.values, scores_of, moments)


class ExhaustiveRetriever(Retriever):
    """For a member of a blend that has no quicker way."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def row_cost(self, effort: Effort, longest: tf.Tensor) -> tf.Tensor:
        return tf.constant(self._scorer.row_cost)

    def search(self, users: Users, count: tf.Tensor, effort: Effort) -> Search:
        scores = self._scorer.scores(self._scorer.query(users))[:, : users.history.dense_shape[1]]
        best = tf.math.top_k(scores, tf.minimum(count, tf.shape(scores)[1]))
        return Search(
            best.indices,
            best.values,
            lambda items: tf.gather(scores, items, batch_dims=1),
            lambda: tf.nn.moments(scores, 1),
        )

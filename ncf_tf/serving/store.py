"""What a ranker knows of the log, as TensorFlow state: ids, histories, dislikes, tags and what is popular."""

import numpy as np
import tensorflow as tf

from ncf_tf.data import Histories
from ncf_tf.data.rules import tags
from ncf_tf.models.attributes import ByAttributes
from ncf_tf.models.item_knn import BoughtTogether
from ncf_tf.models.popularity import popular_shares
from ncf_tf.models.scorer import Scorer, Users
from ncf_tf.networks.ops import CompressedRows, Lists, frozen, rows_of
from ncf_tf.networks.rows import history_inputs
from ncf_tf.serving.requests import FilterReader, Vocabulary


class Store:
    """One copy serves all the rankers of a model, whatever their rules.

    Args:
        scorer: It says which of the histories' values are read.
        half_life: That of the popularity which users with no history get.
        l2: With one, those of them who are in the table of users get `ByAttributes`.
    """

    def __init__(self, scorer: Scorer, half_life: float | None, l2: float | None = None) -> None:
        log = scorer.log
        self.users, self.items = Vocabulary(log.all_user_ids), Vocabulary(log.all_item_ids)
        self.item_ids = frozen(np.append(log.all_item_ids.to_numpy(object), ""), tf.string)
        """By row, and then the padding."""
        self.filters = FilterReader(self.items, tags(log))
        self.histories = StoredHistories(log.histories, scorer.reads, scorer.n_items)
        self.disliked = (
            CompressedRows(log.disliked.indptr, log.disliked.indices) if log.disliked.nnz else None
        )
        self.popularity = frozen(popular_shares(log, half_life))
        self.by_attributes = ByAttributes(log, half_life, l2) if l2 and log.user_features else None
        self.together = BoughtTogether(log, scorer.n_items)

    def fallback(self, users: Users) -> tf.Tensor:
        """[B or 1, items]: the scores for users with no history."""
        popular = self.popularity.read_value()[None]
        return self.by_attributes.scores(users.listed, popular) if self.by_attributes else popular

    def is_described(self, users: Users) -> tf.Tensor:
        """[B]: whether that goes by their attributes."""
        return (
            self.by_attributes.knows(users.listed)
            if self.by_attributes
            else tf.zeros_like(users.rows, tf.bool)
        )

    @property
    def vocabularies(self) -> list[Vocabulary]:
        return list(filter(None, [self.users, self.items, self.filters.tags]))


class StoredHistories:
    """Holds the liked items, and of their strengths, ages and counts only those that a scorer `reads`."""

    def __init__(self, histories: Histories, reads: frozenset[str], n_items: int) -> None:
        self._n_items, self._usual_strength = n_items, float(histories.strengths.mean())
        self._liked = CompressedRows(histories.indptr, histories.items)
        columns = {"history": histories.strengths, "age": histories.ages, "count": histories.counts}
        self._columns = {n: frozen(v) for n, v in columns.items() if n in reads and v is not None}
        details = {name: x for name, x in histories.details.items() if name != "looks" or name in reads}
        self._details, self._n_users = {name: frozen(x) for name, x in details.items()}, histories.n_users
        self._usual_weight = float(np.median(details.get("weights", 1)))

    def longest(self, rows: tf.Tensor) -> tf.Tensor:
        """The most items that any of these users has."""
        return tf.maximum(tf.reduce_max(self._liked.lengths(self._learned(rows))), 0)

    def _learned(self, rows: tf.Tensor) -> tf.Tensor:
        """To a model, a user who is only in the table of users is a visitor."""
        return tf.where(rows < self._n_users, rows, -1)

    def users(self, listed: tf.Tensor, request: Lists | None = None) -> Users:
        """Users with their stored items, followed by those of `request`, which come oldest first."""
        stored, entries = self._liked.of(rows := self._learned(listed))
        details = {name: rows_of(values, entries) for name, values in self._details.items()}
        # A model that learned from a log with no times has seen no age but 0.
        strengths, ages, counts = (
            rows_of(self._columns[name], entries)
            if name in self._columns
            else tf.fill(tf.shape(entries), usual)
            for name, usual in (("history", 1.0), ("age", 0.0), ("count", 1.0))
        )
        indices, requested = tf.cast(stored.pairs, tf.int64), tf.zeros_like(entries, tf.bool)
        if request is not None:
            indices = tf.concat([indices, tf.cast(request.pairs, tf.int64)], 0)
            keys, entry = tf.unique(indices[:, 0] * self._n_items + indices[:, 1])
            indices, size = tf.stack([keys // self._n_items, keys % self._n_items], 1), tf.size(keys)
            requested = tf.range(size) >= tf.size(entries)
            strengths = tf.concat([strengths, tf.fill([size - tf.size(entries)], self._usual_strength)], 0)
            occasions = tf.concat([counts, tf.ones_like(request.items, tf.float32)], 0)
            counts = tf.math.unsorted_segment_sum(occasions, entry, size)
            details = {name: self._with_views(name, x, entry, size) for name, x in details.items()}
            timed = "age" in self._columns
            ages = (
                self._ages(stored, ages, request, entry, size, tf.size(rows)) if timed else tf.zeros([size])
            )
        shape = tf.stack([tf.size(rows, tf.int64), self._n_items])
        return Users(
            rows,
            **history_inputs(tf.SparseTensor(indices, strengths, shape), ages, counts),
            requested=requested,
            details=details,
            listed=listed,
        )

    def _with_views(self, name: str, stored: tf.Tensor, entry: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """One of the details, where each item of the request is a view that has just happened."""
        view = {"weights": self._usual_weight, "taken": 0.0, "looks": 1.0}[name]
        views = tf.fill([tf.size(entry) - tf.shape(stored)[0], *stored.shape[1:]], view)
        merge = tf.math.unsorted_segment_max if name == "weights" else tf.math.unsorted_segment_sum
        return merge(tf.concat([stored, views], 0), entry, size)

    def _ages(
        self,
        stored: Lists,
        ages: tf.Tensor,
        request: Lists,
        entry: tf.Tensor,
        size: tf.Tensor,
        users: tf.Tensor,
    ) -> tf.Tensor:
        """How many distinct items come after each entry. `entry` gives each event's, stored first."""
        n_stored, order = tf.size(stored.items), tf.range(tf.size(request.items))
        latest = tf.math.unsorted_segment_max(order, entry[n_stored:], size)
        is_last = tf.cast(tf.equal(tf.gather(latest, entry[n_stored:]), order), tf.int32)
        distinct = tf.math.unsorted_segment_sum(is_last, request.rows, users)
        requested = tf.gather(tf.cumsum(distinct), request.rows) - tf.cumsum(is_last)

        # A stored item that the request repeats is already counted in the age of older ones; a tie, by half.
        row_keys = tf.cast(stored.rows, tf.float64) * self._n_items
        keys = row_keys + tf.cast(ages, tf.float64)
        repeated = tf.sort(tf.boolean_mask(keys, latest[:n_stored] >= 0))
        ranks = tf.searchsorted(repeated, keys, "left") + tf.searchsorted(repeated, keys, "right")
        counted = tf.cast(ranks - 2 * tf.searchsorted(repeated, row_keys), tf.float32) / 2
        ages += tf.cast(tf.gather(distinct, stored.rows), tf.float32) - counted
        return tf.math.unsorted_segment_min(tf.concat([ages, tf.cast(requested, tf.float32)], 0), entry, size)

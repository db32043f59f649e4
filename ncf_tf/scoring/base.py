"""The contract between a fitted model and everything that ranks with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.errors import TrainingError
from ncf_tf.networks.inputs import history_inputs, history_rows


class Users(NamedTuple):
    """A batch of B users. The three sparse [B, items] have the same entries, distinct and in no order."""

    rows: tf.Tensor
    """[B], int32: row numbers in the training log, and -1 for a visitor."""
    history: tf.SparseTensor
    """The strength of each item that a user likes."""
    age: tf.SparseTensor
    """How many of the user's items are newer; 0 for a log with no times."""
    count: tf.SparseTensor
    """On how many occasions the user took the item."""
    requested: tf.Tensor | None = None
    """For each entry, whether it came with a request and is not in the log. None if none can have."""

    @classmethod
    def of(cls, histories: Histories, rows: Ints) -> "Users":
        """Known users, with the histories that they have in the log."""
        strengths, ages, counts = history_rows(histories, rows)
        return cls(tf.constant(rows, tf.int32), **history_inputs(tf.SparseTensor(*strengths), ages, counts))

    @property
    def lengths(self) -> tf.Tensor:
        """[B], float32: how many items each has."""
        ones = tf.ones_like(self.history.values)
        return tf.math.unsorted_segment_sum(ones, self.history.indices[:, 0], tf.size(self.rows))

    def recency(self, half_life: float) -> tf.Tensor:
        """For each entry, 2^(-age / half_life)."""
        rows, ages = self.history.indices[:, 0], self.age.values
        # Items with one time share their mean age, which for a large last basket is far from 0.
        ages -= tf.gather(tf.math.unsorted_segment_min(ages, rows, tf.size(self.rows)), rows)
        return 2.0 ** (-ages / half_life)

    def among(self, n_items: int) -> "Users":
        """The same users, with only their entries for the first `n_items` items."""
        return self.where(self.history.indices[:, 1] < n_items, n_items)

    def where(self, keep: tf.Tensor, n_items: int | None = None) -> "Users":
        """The same users, with only the chosen entries."""
        kept = tf.where(keep)[:, 0]
        strengths, ages, counts = (tf.gather(x.values, kept) for x in (self.history, self.age, self.count))
        shape = tf.stack([self.history.dense_shape[0], n_items or self.history.dense_shape[1]])
        history = tf.SparseTensor(tf.gather(self.history.indices, kept), strengths, shape)
        requested = None if self.requested is None else tf.gather(self.requested, kept)
        return Users(self.rows, **history_inputs(history, ages, counts), requested=requested)


class DotProduct(NamedTuple):
    """Vectors whose dot product orders a user's items as a scorer does, or nearly."""

    users: Callable[[Users], tf.Tensor]
    """-> [B, D]."""
    items: Floats
    """[items, D]. The first columns are the scorer's `item_vectors`."""


class Scorer(ABC):
    """Users -> a query; a query and items -> scores.

    The methods use only stock TensorFlow operations, with no XLA, and must work both eagerly and when traced
    for a batch of unknown size, which may be empty. An export saves whichever variables they read. Seen
    items, filters and users with no history are the ranker's business.
    """

    n_items: int
    """Those of the log, or else all, with the catalogue's cold items after them."""
    reads: frozenset[str] = frozenset({"history", "age", "count"})
    """The values of `Users` that matter to it. An export stores no others, and passes 1 for them."""
    explains = True
    """Whether scores follow from the history alone, so that taking an item out shows what it adds."""
    serves_visitors = True

    @abstractmethod
    def query(self, users: Users) -> Any:
        """Whatever depends on the users alone, as any structure of tensors."""

    @abstractmethod
    def scores(self, query: Any) -> tf.Tensor:
        """Finite float32 scores [B, items], the best highest."""

    def scores_of(self, query: Any, items: tf.Tensor) -> tf.Tensor:
        """The scores of each user's own `items` [B, G]."""
        return tf.gather(self.scores(query), items, batch_dims=1)

    @property
    def row_cost(self) -> int:
        """About how many values `scores` holds for a user, which decides how many are taken at once."""
        return self.n_items

    @property
    def pair_cost(self) -> int:
        """The same for `scores_of`."""
        return self.row_cost

    @abstractmethod
    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map each score into [0, 1], keeping their order."""

    @abstractmethod
    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        """Item rows [B] -> how alike each is to every item, [B, items] in [-1, 1]."""

    def item_vectors(self) -> Floats | None:
        """[items, D], if similarity is the cosine of vectors."""
        return None

    def dot_product(self) -> DotProduct | None:
        return None


def check_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise TrainingError("The model has weights that are not finite. Train with a lower --learning-rate.")


def frozen(values: np.ndarray, dtype: tf.DType = tf.float32) -> tf.Variable:
    """A scorer's array as a variable. Constants would live in the export's graph, which cannot pass 2 GiB."""
    check_finite(np.asarray(values))
    with tf.init_scope():
        return tf.Variable(values, dtype=dtype, trainable=False)


def rows_of(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    # Once a variable has been gathered from directly, every whole read of it makes a copy.
    return tf.gather(variable.read_value(), rows)


class Lists(NamedTuple):
    """A list of items for each row of a batch, laid end to end."""

    rows: tf.Tensor
    items: tf.Tensor

    @property
    def pairs(self) -> tf.Tensor:
        return tf.stack([self.rows, self.items], 1)

    def between(self, start: tf.Tensor, stop: tf.Tensor) -> "Lists":
        """The lists of some rows, which are numbered from 0 again."""
        first, last = tf.unstack(tf.searchsorted(self.rows, tf.stack([start, stop])), 2)
        return Lists(self.rows[first:last] - start, self.items[first:last])


class CompressedRows:
    """The column numbers of a sparse matrix, such as each user's items."""

    def __init__(self, indptr: Ints, columns: Ints) -> None:
        # Shifted by one, so that an unknown row, -1, is empty.
        self._starts = frozen(np.concatenate([[0], indptr]), tf.int32)
        self._columns = frozen(columns, tf.int32)

    def lengths(self, rows: tf.Tensor) -> tf.Tensor:
        return rows_of(self._starts, rows + 2) - rows_of(self._starts, rows + 1)

    def of(self, rows: tf.Tensor) -> tuple[Lists, tf.Tensor]:
        """These rows' columns, and where each is stored."""
        starts, ends = rows_of(self._starts, rows + 1), rows_of(self._starts, rows + 2)
        splits, entries = tf.raw_ops.RaggedRange(starts=starts, limits=ends, deltas=1, Tsplits=tf.int32)
        places = tf.searchsorted(splits[1:], tf.range(tf.size(entries)), side="right")
        return Lists(places, rows_of(self._columns, entries)), entries


def inverse_lengths(vectors: Floats) -> Floats:
    return 1 / np.maximum(np.linalg.norm(vectors, axis=1), 1e-12)


def cosines(vectors: tf.Tensor, inverse_lengths: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The cosine of the chosen `rows` [B] of `vectors` [N, D] with all of them: [B, N]."""
    chosen = tf.gather(vectors, rows) * tf.gather(inverse_lengths, rows)[:, None]
    return tf.matmul(chosen, vectors, transpose_b=True) * inverse_lengths

"""What the networks, ALS and BPR share, since each has a vector for every user and every item."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.models.index import Index
from ncf_tf.models.scorer import Budget, Candidates, Scorer, Users
from ncf_tf.networks.ops import frozen
from ncf_tf.networks.sparse import unit_rows

RIDGE = 1.0
MOST_PAIRS = 2_000_000
ITERATIONS = 12


class VectorScorer(Scorer):
    """Items are alike by the cosine of their vectors, and a large catalogue is searched through an index."""

    has_index = True

    @abstractmethod
    def vectors(self) -> tf.Variable:
        """[items, D]."""

    def item_vectors(self) -> Floats:
        return self._unit[0].numpy()

    def similarities(self, items: tf.Tensor) -> tf.Tensor:
        vectors, scales = (variable.read_value() for variable in self._unit)
        chosen = tf.gather(vectors, items) * tf.gather(scales, items)[:, None]
        return tf.matmul(chosen, vectors, transpose_b=True) * scales

    def candidates(self, users: Users, count: tf.Tensor, budget: Budget) -> Candidates:
        return self._index.candidates(users, count, budget)

    def candidates_cost(self, budget: Budget, longest: tf.Tensor) -> tf.Tensor:
        return self._index.cost(budget, longest)

    @cached_property
    def _unit(self) -> tuple[tf.Variable, tf.Variable]:
        """The vectors, and what gives each length 1."""
        with tf.init_scope():
            vectors = self.vectors()
            return vectors, frozen(1 / np.maximum(np.linalg.norm(vectors.numpy(), axis=1), 1e-12))

    @cached_property
    def _index(self) -> Index:
        with tf.init_scope():
            return Index(self)


class Visitors:
    """Lets a model with a vector for each known user serve a history as well.

        vector = the 0/1 history at unit length @ `table` [items, D] + `bias` [D]

    It is a ridge regression from the items that a user has to the vector that training gave that user.
    Random parts of each history are examples too, so that it also suits a visitor with a few items.
    """

    def __init__(self, table: Floats, bias: Floats) -> None:
        self._table, self._bias = frozen(table), frozen(bias)

    def arrays(self) -> dict[str, Floats]:
        """The constructor's arguments."""
        return {"table": self._table.numpy(), "bias": self._bias.numpy()}

    @classmethod
    def fit(cls, histories: Histories, vectors_of: Callable[[Ints], Floats]) -> "Visitors":
        """`vectors_of` gives the learned vectors [B, D] of user rows [B]."""
        rng = np.random.default_rng(0)
        drawn = rng.random(histories.n_users) < MOST_PAIRS / len(histories.items)
        users = np.flatnonzero(drawn & (histories.lengths > 0))
        vectors, whole = vectors_of(users), histories.matrix()[users]
        parts = (whole, _thinned(whole, rng), _thinned(whole, rng))
        rows = sparse.vstack([_unit(part) for part in parts], "csr")
        bias = vectors.mean(0)
        return cls(ridge(rows, np.tile(vectors - bias, (len(parts), 1)), RIDGE), bias)

    def moved(self, learned: tf.Tensor, users: Users) -> tf.Tensor:
        """A visitor gets the estimate. A known user's `learned` vector moves as the request moves theirs."""
        if users.requested is None:
            return learned
        requested = users.requested

        def estimate(counted: tf.Tensor) -> tf.Tensor:
            rows = unit_rows(users.history.with_values(tf.cast(counted, tf.float32)))
            return tf.sparse.sparse_dense_matmul(rows, self._table) + self._bias

        def with_request() -> tf.Tensor:
            now, before = estimate(tf.ones_like(requested)), estimate(~requested)
            stored = tf.math.unsorted_segment_sum(
                tf.cast(~requested, tf.int32), users.history.indices[:, 0], tf.size(users.rows)
            )
            return tf.where(stored[:, None] > 0, learned + (now - before), now)

        return tf.ensure_shape(
            tf.cond(tf.reduce_any(requested), with_request, lambda: learned), learned.shape
        )


def ridge(rows: sparse.csr_array, targets: Floats, l2: float) -> Floats:
    """About the table that minimises |rows @ table - targets|² + l2 |table|², by conjugate gradients."""
    right, diagonal = rows.T @ targets, (rows * rows).sum(0)[:, None] + np.float32(l2)

    def operator(apply: Callable[[Floats], Floats]) -> LinearOperator:
        return LinearOperator((right.size,) * 2, lambda x: apply(x.reshape(right.shape)).ravel(), dtype="f4")

    normal = operator(lambda table: rows.T @ (rows @ table) + l2 * table)
    table, _ = cg(normal, right.ravel(), rtol=0.01, maxiter=ITERATIONS, M=operator(lambda t: t / diagonal))
    return table.reshape(right.shape)


def _thinned(rows: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """Keep between about one entry of each row and all of it, evenly on a log scale."""
    lengths = np.diff(rows.indptr)
    kept = rows.copy()
    kept.data *= rng.random(rows.nnz) < np.repeat(
        np.maximum(lengths, 1) ** -rng.random(len(lengths)), lengths
    )
    kept.eliminate_zeros()
    return kept


def _unit(rows: sparse.csr_array) -> sparse.csr_array:
    lengths = np.diff(rows.indptr)
    values = np.repeat(np.maximum(lengths, 1) ** -0.5, lengths).astype(np.float32)
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)

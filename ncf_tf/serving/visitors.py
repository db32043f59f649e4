"""A user tower that reads histories, for models whose own tower reads a user's id.

It is a ridge regression from the items that a user has to the vectors that training gave that user.
Random parts of each history are examples too, so that it also suits a visitor with a few items.
"""

from collections.abc import Callable, Mapping, Sequence

import keras
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ncf_tf.common.arrays import Floats
from ncf_tf.models.layers import SparseLinear
from ncf_tf.models.scoring import Scoring

RIDGE = 1.0
MOST_PAIRS = 2_000_000
ITERATIONS = 12


def fit_visitors(scoring: Scoring) -> dict[str, Floats]:
    """Return the `table` [items, D] and `bias` [D] of the regression."""
    histories, rng = scoring.histories, np.random.default_rng(0)
    users = np.flatnonzero(rng.random(histories.n_users) < MOST_PAIRS / len(histories.items))
    vectors = np.hstack(scoring.user_vectors(users))
    whole = histories.matrix()[users]
    rows = sparse.vstack([_unit(part) for part in (whole, _thinned(whole, rng), _thinned(whole, rng))], "csr")
    bias = vectors.mean(0)
    right = rows.T @ np.tile(vectors - bias, (3, 1))
    diagonal = (rows * rows).sum(0)[:, None] + np.float32(RIDGE)

    def operator(apply: Callable[[Floats], Floats]) -> LinearOperator:
        return LinearOperator((right.size,) * 2, lambda x: apply(x.reshape(right.shape)).ravel(), dtype="f4")

    normal = operator(lambda table: rows.T @ (rows @ table) + RIDGE * table)
    table, _ = cg(normal, right.ravel(), rtol=0.01, maxiter=ITERATIONS, M=operator(lambda t: t / diagonal))
    return {"table": table.reshape(right.shape), "bias": bias}


def _thinned(rows: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """Keep between about one entry of each row and all of it, evenly on a log scale."""
    lengths = np.diff(rows.indptr)
    kept = rows.copy()
    kept.data *= rng.random(rows.nnz) < np.repeat(lengths ** -rng.random(len(lengths)), lengths)
    kept.eliminate_zeros()
    return kept


def _unit(rows: sparse.csr_array) -> sparse.csr_array:
    lengths = np.diff(rows.indptr)
    values = np.repeat(np.maximum(lengths, 1) ** -0.5, lengths).astype(np.float32)
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def visitor_tower(weights: Mapping[str, Floats], widths: Sequence[int]) -> keras.Model:
    history = keras.Input((len(weights["table"]),), sparse=True, name="history")
    layer = SparseLinear(sum(widths), use_bias=True, scale=None, unit_length=True, name="visitor")
    vectors = layer(history)
    layer.set_weights([weights["table"], weights["bias"]])
    ends = np.cumsum(widths).tolist()
    return keras.Model(
        {"history": history}, [vectors[:, end - w : end] for w, end in zip(widths, ends, strict=True)]
    )

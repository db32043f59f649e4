"""Feature vectors as a network's input (He et al. 2017, section 3.1), for users and for items alike.

A network is called with ids. These layers hold each id's strongest features, so training, ranking and a
`.keras` file need no further input. Features are hashed into BUCKETS, which lets the tables change.
"""

import zlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats
from ncf_tf.data.features import Features
from ncf_tf.networks.layers import Shape, lookup, serializable

BUCKETS, FEATURES_PER_ROW = 4096, 16
TABLES = ("buckets", "strengths")
"""Weights of these names hold facts of the log. `Network` fills them, and nothing trains them."""


def add_tables(layer: keras.Layer, rows: int) -> list[keras.Variable]:
    """Give a layer the `TABLES` for this many users or items."""
    return [
        layer.add_weight((rows, FEATURES_PER_ROW), "zeros", trainable=False, name=name) for name in TABLES
    ]


def feature_tables(features: Features, n_rows: int) -> dict[str, Floats]:
    """The values of the `TABLES` for the first rows."""
    matrix = features.matrix[:n_rows].tocoo()
    order = np.lexsort((-abs(matrix.data), matrix.row))
    rows, places = matrix.row[order], np.arange(matrix.nnz) - np.searchsorted(matrix.row, matrix.row)
    kept = places < FEATURES_PER_ROW
    hashes = np.array([zlib.crc32(name.encode()) for name in features.names], np.int64)
    hashes = np.append(hashes, np.arange(matrix.shape[1] - len(hashes)))  # The numbers of a vector
    tables = {name: np.zeros((n_rows, FEATURES_PER_ROW), np.float32) for name in TABLES}
    tables["buckets"][rows[kept], places[kept]] = hashes[matrix.col[order][kept]] % BUCKETS
    tables["strengths"][rows[kept], places[kept]] = matrix.data[order][kept]
    return tables


@serializable
class FeatureVectors(keras.Layer):
    """Ids [...] -> their feature vectors v [..., width]. Features that share a place add up."""

    def __init__(self, rows: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rows, self.width = rows, width

    def build(self, shape: Shape) -> None:
        self.buckets, self.strengths = add_tables(self, self.rows)

    def call(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        buckets, strengths = (tf.gather(table.value, ids) for table in (self.buckets, self.strengths))
        return tf.reduce_sum(self.vectors(tf.cast(buckets, tf.int32), training) * strengths[..., None], -2)

    def vectors(self, buckets: tf.Tensor, training: bool) -> tf.Tensor:
        """What each feature adds."""
        return tf.one_hot(buckets % self.width, self.width)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape, self.width)


@serializable
class FeatureEmbedding(FeatureVectors):
    """Ids -> Pᵀv, where P has a learned row for each feature. So a rare id starts from what its kind has."""

    def build(self, shape: Shape) -> None:
        super().build(shape)
        self.embeddings = self.add_weight((BUCKETS, self.width), "zeros", name="embeddings")

    def vectors(self, buckets: tf.Tensor, training: bool) -> tf.Tensor:
        return lookup(self.embeddings, buckets, training)


def with_feature_inputs(graph: keras.Model, users: int, items: int) -> keras.Model:
    """The same graph, with its inputs `user_features` and `item_features` looked up from the ids."""
    inputs = dict(graph.input)
    given = dict(inputs)
    for side, rows in (("user", users), ("item", items)):
        if (wanted := inputs.pop(f"{side}_features", None)) is None:
            continue
        ids = inputs.setdefault(side, keras.Input(wanted.shape[1:-1], dtype="int32", name=side))
        vectors = FeatureVectors(rows, wanted.shape[-1], name=f"{side}_feature_vectors")(ids)
        given[f"{side}_features"] = vectors if vectors.ndim == wanted.ndim else vectors[:, 0]
    return keras.Model(inputs, graph.call(given), name=graph.name)

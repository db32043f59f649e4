"""LightGCN (He et al. 2020) as a model of your own: it reads the log, and has sparse products.

Run this file, or from its folder: ncf-tf compare --models lightgcn:LightGCN,gmf
"""

import keras
import numpy as np
import tensorflow as tf

import ncf_tf


class Propagation(keras.Layer):
    """Each vector becomes the mean of itself and of what reaches it over 1 to `hops` edges of the graph."""

    def __init__(self, users, items, factors, hops, edges, **kwargs):
        super().__init__(**kwargs)
        self.hops, self.edges = hops, edges
        self.users = self.add_weight((users, factors), "random_normal", name="users")
        self.items = self.add_weight((items, factors), "random_normal", name="items")

    def call(self, user, item):
        p, q = [self.users.value], [self.items.value]
        for _ in range(self.hops):
            from_items = tf.sparse.sparse_dense_matmul(self.edges, q[-1])
            q.append(tf.sparse.sparse_dense_matmul(self.edges, p[-1], adjoint_a=True))
            p.append(from_items)
        p, q = tf.gather(tf.add_n(p) / len(p), user), tf.gather(tf.add_n(q) / len(q), item)
        return tf.reduce_sum(p[:, None] * q, -1)

    def compute_output_spec(self, user, item):
        return keras.KerasTensor(item.shape)


class LightGCN(ncf_tf.NeuralModel):
    factors: int = 32
    hops: int = 2

    def build_options(self, log, training):
        """Further keywords for `build`: an edge for each pair, weighted by 1 / √(its two ends' degrees)."""
        histories = log.histories
        users, items = histories.users, histories.items
        weights = 1 / np.sqrt(histories.lengths[users] * histories.popularity[items], dtype=np.float32)
        shape = (histories.n_users, histories.n_items)
        return {"edges": tf.SparseTensor(np.stack([users, items], 1), weights, shape)}

    def build(self, users, items, edges=None):
        user = keras.Input((), dtype="int32", name="user")
        item = keras.Input((None,), dtype="int32", name="item")
        logits = Propagation(users, items, self.factors, self.hops, edges, name="graph")(user, item)
        return keras.Model({"user": user, "item": item}, logits)


if __name__ == "__main__":
    train, test = ncf_tf.split(ncf_tf.load("demo"))
    model = ncf_tf.Recommender(LightGCN(), epochs=5, batch_size=4096, base_rate=0.005).fit(train)
    print(ncf_tf.evaluate(model, test)["full"])
    print(model.export("saved_models/lightgcn"))

"""The multi-layer perceptron (He et al. 2017, section 3.3)."""

import keras

from ncf_tf.models.ncf import TowerModel
from ncf_tf.networks.layers import ConcatDense, Dense, Embedding


class MLP(TowerModel):
    """logit = h · relu(... relu(W [p ; q] + b) ...) + b, where p is the user's embedding and q the item's.

    The graph takes `user` [B] and `item` [B, G], and gives logits [B, G].

    Args:
        factors: The width of the last hidden layer.
        layers: How many hidden layers there are. Each is half as wide as the one before.
        widths: The hidden layers' widths, in place of those two. p and q are as wide as the first.
        dropout: The share of each hidden layer's outputs that is dropped in training.
        loss: "binary" cross-entropy, as in the paper, or "bpr".
        l2: The weight of |p|² + |q|² in each example's loss.
        weight_l2: The same for the layers' weights, which could otherwise grow to undo `l2`.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.MLP(widths=[64, 16], dropout=0.1)).fit(train)
    """

    def build(self, users: int, items: int) -> keras.Model:
        width, hidden = self.tower
        user = keras.Input((), dtype="int32", name="user")
        item = keras.Input((None,), dtype="int32", name="item")
        p = Embedding(users, width, name="user_embedding")(user)
        q = Embedding(items, width, name="item_embedding")(item)

        x = [p, q]
        for depth, units in enumerate(hidden):
            x = (Dense if depth else ConcatDense)(units, activation="relu", name=f"mlp_{depth}")(x)
            x = keras.layers.Dropout(self.dropout)(x) if self.dropout else x
        h = (Dense if hidden else ConcatDense)(
            1, kernel_initializer="lecun_uniform", name=f"mlp_{len(hidden)}"
        )

        return keras.Model({"user": user, "item": item}, keras.ops.squeeze(h(x), -1), name=self.name)

"""Generalised matrix factorisation (He et al. 2017, section 3.2)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
from pydantic import Field

from ncf_tf.models.ncf import NCF_PAPER, NcfModel
from ncf_tf.networks.layers import Embedding, WeightedDot


class GMF(NcfModel):
    """logit = h · (p ⊙ q) + b, where p is the user's embedding and q the item's.

    The graph takes `user` [B] and `item` [B, G], and gives logits [B, G].

    Args:
        factors: The width of p and q.
        learn_h: Whether h is learned, as in the paper. Held at 1, it cannot grow to undo `l2`.
        loss: "binary" cross-entropy, as in the paper, or "bpr".
        l2: The weight of |p|² + |q|² in each example's loss.
        weight_l2: The same for h.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.GMF(factors=32)).fit(train)
    """

    paper: ClassVar[Mapping[str, Any]] = {**NCF_PAPER, "learn_h": True}

    factors: int = Field(default=64, ge=1, le=1024)
    learn_h: bool = False

    def build(self, users: int, items: int) -> keras.Model:
        user = keras.Input((), dtype="int32", name="user")
        item = keras.Input((None,), dtype="int32", name="item")
        p = Embedding(users, self.factors, name="user_embedding")(user)
        q = Embedding(items, self.factors, name="item_embedding")(item)
        logit = WeightedDot(self.learn_h, name="gmf")([p, q])
        return keras.Model({"user": user, "item": item}, logit, name=self.name)

    @property
    def usual_negatives(self) -> int:
        return 8  # They cost little here, where they would double the time of an MLP.

"""Neural matrix factorisation: GMF and MLP side by side (He et al. 2017, section 3.4)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
from pydantic import Field

from ncf_tf.data import Interactions
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.base import State
from ncf_tf.models.gmf import GMF
from ncf_tf.models.mlp import MLP
from ncf_tf.models.ncf import NCF_PAPER, NcfModel, TowerModel
from ncf_tf.models.neural import FittedNetwork
from ncf_tf.models.pretraining import Fused, pretrain_fuse_and_fine_tune
from ncf_tf.networks.layers import ConcatDense, Dense, Embedding, SplitEmbedding, WeightedDot
from ncf_tf.training.loop import Context
from ncf_tf.training.settings import Training

ALPHAS = (0.5, 0.25, 0.75, 0.0, 1.0)


class NeuMF(TowerModel):
    """logit = h · [p ⊙ q ; mlp([p' ; q'])] + b. Each half has its own embeddings of the user and the item.

    The graph takes `user` [B] and `item` [B, G], and gives logits [B, G].

    Args:
        factors: The width of p and q, and of the MLP's last hidden layer. If it is not given, they are
            32 and 16: a wider MLP takes four times as long, and adds nothing to the fusion.
        gmf_factors: Another width for p and q.
        learn_h: Whether GMF's part of h is learned, as in the paper.
        alpha: GMF's share when pre-trained halves are fused. None chooses it on validation.
        shared_embeddings: The paper's simpler fusion, h · relu(p ⊙ q + W [p ; q] + b). It has no halves.
        layers, widths, dropout, loss, l2, weight_l2: As for `MLP`.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.NeuMF(factors=8), preset="paper").fit(train)
    """

    paper: ClassVar[Mapping[str, Any]] = {
        **NCF_PAPER,
        "learn_h": True,
        "alpha": 0.5,
        "finetune_optimizer": "sgd",
        "finetune_rate": 1.0,
        "finetune_epochs": 2,
    }

    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {
        **TowerModel.search_space,
        "gmf_factors": (8, 96),
    }

    factors: int = Field(default=16, ge=1, le=1024)
    gmf_factors: int | None = Field(default=None, ge=1, le=1024)
    learn_h: bool = False
    alpha: float | None = Field(default=None, ge=0, le=1)
    shared_embeddings: bool = False

    def model_post_init(self, context: Any) -> None:
        if not self.model_fields_set & {"factors", "gmf_factors"}:
            # It stays unset, so that a preset can still decide it.
            vars(self)["gmf_factors"] = 32

    def build(self, users: int, items: int) -> keras.Model:
        user = keras.Input((), dtype="int32", name="user")
        item = keras.Input((None,), dtype="int32", name="item")
        logit = (self._shared if self.shared_embeddings else self._separate)(users, items, user, item)
        return keras.Model({"user": user, "item": item}, logit, name=self.name)

    def _separate(self, users: int, items: int, user: Any, item: Any) -> keras.KerasTensor:
        factors, (width, hidden) = self.gmf_factors or self.factors, self.tower
        p, p_mlp = SplitEmbedding(users, [factors, width], name="user_embedding")(user)
        q, q_mlp = SplitEmbedding(items, [factors, width], name="item_embedding")(item)

        mlp = [p_mlp, q_mlp]
        for depth, units in enumerate(hidden):
            mlp = (Dense if depth else ConcatDense)(units, activation="relu", name=f"mlp_{depth}")(mlp)
            mlp = keras.layers.Dropout(self.dropout)(mlp) if self.dropout else mlp

        # h · [p ⊙ q ; mlp] = h_gmf · (p ⊙ q) + h_mlp · mlp. In two parts, GMF's can be held fixed.
        h_gmf = WeightedDot(self.learn_h, use_bias=False, name="gmf")
        h_mlp = (Dense if hidden else ConcatDense)(
            1, kernel_initializer="lecun_uniform", name=f"mlp_{len(hidden)}"
        )
        return h_gmf([p, q]) + keras.ops.squeeze(h_mlp(mlp), -1)

    def _shared(self, users: int, items: int, user: Any, item: Any) -> keras.KerasTensor:
        p = Embedding(users, self.factors, name="user_embedding")(user)
        q = Embedding(items, self.factors, name="item_embedding")(item)
        hidden = keras.ops.expand_dims(p, 1) * q + ConcatDense(self.factors, name="mlp_0")([p, q])
        h = Dense(1, kernel_initializer="lecun_uniform", name="mlp_1")
        return keras.ops.squeeze(h(keras.ops.relu(hidden)), -1)

    @property
    def training_settings(self) -> set[str]:
        return set(Training.model_fields)

    @property
    def halves(self) -> tuple[GMF, MLP]:
        """The models that are pre-trained."""
        common = self.model_dump(include=set(NcfModel.model_fields))
        common["factors"] = self.gmf_factors or self.factors
        return GMF(**common, learn_h=self.learn_h), MLP(**self.model_dump(include=set(MLP.model_fields)))

    def fit(self, split: ValidationSplit, context: Context) -> FittedNetwork:
        # A subclass with a graph of its own is not made of these halves.
        if not context.training.pretrain or self.shared_embeddings or type(self).build is not NeuMF.build:
            return super().fit(split, context)
        alphas = ALPHAS if self.alpha is None else [self.alpha]
        return pretrain_fuse_and_fine_tune(self, self.halves, alphas, self.affordable(split), context)

    def restore(self, state: State, interactions: Interactions, context: Context) -> FittedNetwork:
        whole = super().restore(state, interactions, context)
        return Fused.restore(whole, self.halves, state, context) if "fusion" in state.about else whole

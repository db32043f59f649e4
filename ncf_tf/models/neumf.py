"""Neural matrix factorisation: GMF and MLP fused (He et al. 2017, section 3.4)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from pydantic import Field

from ncf_tf.models.base import Model
from ncf_tf.models.gmf import GMF
from ncf_tf.models.graph import Graph, Sizes
from ncf_tf.models.layers import FlatDense, next_seed
from ncf_tf.models.mlp import MLP
from ncf_tf.models.ncf import NCF_PAPER, NcfModel, embed, gmf_output, split_layer, tower, tower_width

ALPHAS = (0.5, 0.25, 0.75, 0.0, 1.0)


class NeuMF(NcfModel):
    """logit = h · [p ⊙ q ; tower([p' ; q'])] + b.

    A row of each table holds GMF's embedding and then the MLP's: separate weights, one look-up.
    """

    name: ClassVar[str] = "neumf"
    paper: ClassVar[Mapping[str, Any]] = {
        **NCF_PAPER,
        "learn_h": True,
        "alpha": 0.5,
        "finetune_optimizer": "sgd",
        "finetune_rate": 1.0,
        "finetune_epochs": 2,
    }

    layers: int = Field(3, ge=0, le=8)
    learn_h: bool = False
    """Whether GMF's part of h is learned, as in the paper."""
    alpha: float | None = Field(None, ge=0, le=1)
    """GMF's share when pre-trained halves are fused. None chooses it on validation."""
    shared_embeddings: bool = False
    """The paper's simpler fusion, h · relu(p ⊙ q + W [p ; q] + b). It has one layer and no halves."""

    def build(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        if self.shared_embeddings:
            return self._build_shared(sizes, rng)
        ids = embed(sizes, self.factors + tower_width(self.factors, self.layers), rng)
        p, p_mlp = keras.ops.split(ids.p, [self.factors], axis=-1)
        q, q_mlp = keras.ops.split(ids.q, [self.factors], axis=-1)
        user_half, item_half, mlp_logits = tower(p_mlp, q_mlp, self.factors, self.layers, rng)
        logits = gmf_output(self.learn_h, False, rng)(p, q) + mlp_logits
        return ids.graph(self.name, [p, user_half], [q, item_half], logits)

    def _build_shared(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        ids = embed(sizes, self.factors, rng)
        # Copies, because a cut through the graph may not have one of its tensors feed another.
        p, q = keras.layers.Identity()(ids.p), keras.layers.Identity()(ids.q)
        user_half, item_half = split_layer(ids.p, ids.q, self.factors, rng)
        hidden = keras.ops.expand_dims(p, 1) * q + keras.ops.expand_dims(user_half, 1) + item_half
        output = FlatDense(
            1, kernel_initializer=keras.initializers.LecunUniform(next_seed(rng)), name="mlp_1"
        )
        logits = keras.ops.squeeze(output(keras.ops.relu(hidden)), -1)
        return ids.graph(self.name, [p, user_half], [q, item_half], logits)

    @property
    def parts(self) -> Sequence[Model]:
        if self.shared_embeddings:
            return ()
        common = self.model_dump(include={"factors", "l2", "weight_l2"})
        return GMF(**common, learn_h=self.learn_h), MLP(**common, layers=self.layers)

    @property
    def mixes(self) -> Sequence[Sequence[float]]:
        return [(alpha, 1 - alpha) for alpha in (ALPHAS if self.alpha is None else [self.alpha])]

    def fuse(self, parts: Sequence[Graph], shares: Sequence[float]) -> dict[str, np.ndarray]:
        """Return NeuMF weights whose logit is alpha * gmf + (1 - alpha) * mlp (section 3.4.1)."""
        (gmf, mlp), (alpha, _) = parts, shares
        halves, fused = gmf.values(), mlp.values()
        for table in gmf.table_sides:
            fused[table] = np.hstack([halves[table], fused[table]])
        for name in fused:
            if name.startswith(f"mlp_{self.layers}"):
                fused[name] = (1 - alpha) * fused[name]
                if name.endswith("/bias"):
                    fused[name] += alpha * halves["gmf/bias"]
        return {**fused, "gmf/h": alpha * halves["gmf/h"]}

"""The multi-layer perceptron (He et al. 2017, section 3.3)."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from ncf_tf.models.graph import Graph, Sizes
from ncf_tf.models.ncf import NcfModel, embed, tower, tower_width


class MLP(NcfModel):
    """logit = h · tower([p ; q]) + b: `layers` ReLU layers, each half the last, ending at `factors`."""

    name: ClassVar[str] = "mlp"

    layers: int = Field(3, ge=0, le=8)

    def build(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        ids = embed(sizes, tower_width(self.factors, self.layers), rng)
        user_half, item_half, logits = tower(ids.p, ids.q, self.factors, self.layers, rng)
        return ids.graph(self.name, [user_half], [item_half], logits)

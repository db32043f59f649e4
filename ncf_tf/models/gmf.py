"""Generalised matrix factorisation (He et al. 2017, section 3.2)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ncf_tf.models.graph import Graph, Sizes
from ncf_tf.models.ncf import NCF_PAPER, NcfModel, embed, gmf_output


class GMF(NcfModel):
    """logit = h · (p ⊙ q) + b."""

    name: ClassVar[str] = "gmf"
    paper: ClassVar[Mapping[str, Any]] = {**NCF_PAPER, "learn_h": True}

    factors: int = Field(64, ge=1, le=1024)
    learn_h: bool = False
    """The paper learns h. Held at 1, it cannot grow to undo `l2` (Rendle et al. 2020)."""

    @property
    def usual_negatives(self) -> int:
        return 8  # They cost little here, where they would double the time of an MLP.

    def build(self, sizes: Sizes, rng: np.random.Generator) -> Graph:
        ids = embed(sizes, self.factors, rng)
        logits = gmf_output(self.learn_h, True, rng)(ids.p, ids.q)
        return ids.graph(self.name, [ids.p], [ids.q], logits)

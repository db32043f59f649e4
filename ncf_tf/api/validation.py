"""Joins training to evaluation: which rows a model is fitted on, and how its epochs are judged."""

from dataclasses import dataclass

import numpy as np

from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions
from ncf_tf.evaluation import Holdout, rank_full, rank_sampled, validation_holdout
from ncf_tf.evaluation.affinity import affinity
from ncf_tf.models import Model
from ncf_tf.models.graph import Sizes
from ncf_tf.models.scoring import Scoring, pair_width
from ncf_tf.training.trainer import Validation

WIDE_HEAD, MANY_ITEMS = 32, 4_000
"""Beyond both, ranking every item would cost more than the epoch that is being judged."""
RIVALS = 499
"""What is ranked in their place."""


def papers_protocol(train: Interactions) -> bool:
    """Whether held-out items are also ranked among sampled negatives."""
    return train.split == "leave-one-out"


def _has_wide_head(model: Model) -> bool:
    """Asked of the whole model, so that its parts are judged as it is."""
    return pair_width(model.build(Sizes(1, 1), np.random.default_rng(0)).head) > WIDE_HEAD


@dataclass(frozen=True)
class ValidationSplit:
    """A training log, less its validation rows."""

    rows: Interactions
    holdout: Holdout | None

    @classmethod
    def from_log(cls, train: Interactions, seed: int, allow_repeats: bool) -> "ValidationSplit":
        sampled = papers_protocol(train)
        carved = validation_holdout(train, seed=seed, allow_repeats=allow_repeats, sampled=sampled)
        if carved is None:
            logger.info("The log is too small to spare validation rows, so there is no early stopping.")
            return cls(train, None)
        return cls(*carved)

    def validation(self, model: Model, k: int) -> Validation | None:
        holdout = self.holdout
        if holdout is None:
            return None
        if holdout.negatives is None and holdout.n_items > MANY_ITEMS and _has_wide_head(model):
            holdout = holdout.with_negatives(RIVALS)

        def measure(scoring: Scoring) -> dict[str, float]:
            if holdout.negatives is None:
                ranking = rank_full(scoring.scores, holdout, k)
            else:
                ranking = rank_sampled(scoring.pair_scores, holdout, k)
            return {name: ranking.means()[name] for name in (f"hr@{k}", f"ndcg@{k}")}

        return Validation("full" if holdout.negatives is None else "sampled", measure)

    def full_ndcg(self, scoring: Scoring, k: int) -> float:
        """What models are compared by, with each other and with baselines."""
        return rank_full(scoring.scores, self.holdout, k).means()[f"ndcg@{k}"] if self.holdout else 0.0

    def affinity(self, scoring: Scoring) -> list[float] | None:
        """How personal true events look to this model, for judging a later extract."""
        return list(affinity(scoring.pair_scores, self.holdout)) if self.holdout else None

"""Joins training to evaluation: which rows a model is fitted on, and how its epochs are judged."""

from dataclasses import dataclass

from ncf_tf.data import Interactions
from ncf_tf.evaluation import Holdout, Ranking, rank_full, rank_sampled, validation_holdout
from ncf_tf.evaluation.affinity import affinity
from ncf_tf.models.scoring import Scoring
from ncf_tf.progress import log as notes
from ncf_tf.training.trainer import Validation


def papers_protocol(train: Interactions) -> bool:
    """Whether held-out items are also ranked among sampled negatives."""
    return train.split == "leave-one-out"


@dataclass(frozen=True)
class Carved:
    """A training log, less its validation rows."""

    rows: Interactions
    holdout: Holdout | None

    @classmethod
    def from_log(cls, train: Interactions, seed: int, allow_repeats: bool) -> "Carved":
        sampled = papers_protocol(train)
        carved = validation_holdout(train, seed=seed, allow_repeats=allow_repeats, sampled=sampled)
        if carved is None:
            notes.info("The log is too small to spare validation rows, so there is no early stopping.")
            return cls(train, None)
        return cls(*carved)

    def validation(self, k: int) -> Validation | None:
        holdout = self.holdout
        if holdout is None:
            return None
        if holdout.negatives is None:
            return Validation(
                "full", lambda scoring: self._headline(rank_full(scoring.scores, holdout, k), k)
            )
        return Validation("sampled", lambda s: self._headline(rank_sampled(s.pair_scores, holdout, k), k))

    def full_ndcg(self, scoring: Scoring, k: int) -> float:
        """What models are compared by, with each other and with baselines."""
        return rank_full(scoring.scores, self.holdout, k).means()[f"ndcg@{k}"] if self.holdout else 0.0

    def affinity(self, scoring: Scoring) -> list[float] | None:
        """How personal true events look to this model, for judging a later extract."""
        return list(affinity(scoring.pair_scores, self.holdout)) if self.holdout else None

    @staticmethod
    def _headline(ranking: Ranking, k: int) -> dict[str, float]:
        means = ranking.means()
        return {name: means[name] for name in (f"hr@{k}", f"ndcg@{k}")}

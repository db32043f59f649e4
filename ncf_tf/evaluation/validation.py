"""The rows on which models choose their epochs and settings."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ncf_tf import data
from ncf_tf.arrays import sample_size
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import basket_times, times_differ
from ncf_tf.errors import DataError
from ncf_tf.evaluation.holdout import Holdout, Negatives
from ncf_tf.evaluation.protocol import Score, rank_full, rank_sampled

FEWEST_USERS, MOST_USERS = 1_000, 10_000
MOST_TUNING_USERS = 4_000
"""Dozens of settings are tried, and a few thousand users tell them apart."""


def most_validation_users(log: Interactions) -> int:
    """A holdout is ranked many times, so it is a seeded sample where users or items are many."""
    return sample_size(len(log.all_item_ids), FEWEST_USERS, MOST_USERS)


class ValidationStats(NamedTuple):
    """What the validation rows are like. Training follows this, however they were chosen."""

    events: int = 1
    """How many there are."""
    is_future: bool = False
    """Whether they all come after the rows that are learned."""


@dataclass(frozen=True, eq=False)
class ValidationSplit:
    """Rows to fit on, and a holdout to choose by. A log that is too small has none."""

    rows: Interactions
    holdout: Holdout | None = None
    validation_stats: ValidationStats = field(default_factory=ValidationStats)
    tunes_on_negatives: bool = False
    """Whether baselines choose their settings for the sampled protocol, as in the papers."""
    trials: dict[Any, float] = field(default_factory=dict, init=False)
    """NDCG by the settings that were tried. A job's baselines and a blend's members try the same ones."""

    @classmethod
    def from_log(cls, train: Interactions, seed: int, allow_repeats: bool) -> "ValidationSplit":
        """Split `train` once more, as its test rows were split off."""
        train = train.for_training()
        try:
            rows, held = data.split(train, seed=seed, allow_repeats=allow_repeats)
        except DataError:
            return cls(train)
        split = cls.of(rows, held, seed, allow_repeats)
        return split if split.holdout else cls(train)

    @classmethod
    def of(cls, rows: Interactions, held: Interactions, seed: int, allow_repeats: bool) -> "ValidationSplit":
        """Learn `rows`, and choose on `held`."""
        holdout = Holdout.build(
            rows,
            held,
            allow_repeats=allow_repeats,
            negatives=Negatives() if rows.split == "leave-one-out" else None,
            max_users=most_validation_users(rows),
            seed=seed,
        )
        if not holdout.warm.targets.nnz:  # Every epoch and every setting would score 0.
            return cls(rows)
        is_future = (
            rows.times is not None and held.times is not None and basket_times(held).min() >= rows.times.max()
        )
        return cls(rows, holdout, ValidationStats(len(held), bool(is_future and times_differ(rows.times))))

    def ndcg(self, score: Score, k: int, tuning: bool = False) -> float:
        """Full NDCG@k, by which models are compared. For `tuning`, over fewer users."""
        if not (holdout := self.holdout):
            return 0.0
        if tuning and self.tunes_on_negatives:
            metrics = rank_sampled(
                lambda users, items: np.take_along_axis(score(users), items, 1), holdout.warm, k
            )
            return float(metrics[f"ndcg@{k}"].mean())
        if tuning:
            holdout = holdout.sample(sample_size(len(self.rows.item_ids), FEWEST_USERS, MOST_TUNING_USERS))
        return float(rank_full(score, holdout, k)[f"ndcg@{k}"].mean())

"""The rows on which models choose their epochs and settings."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ncf_tf import data
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import DataError
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.ranking import PairScorer, Scorer, as_pair_scorer, rank_full, rank_sampled

_MOST_USERS, _MOST_TUNING_USERS = 10_000, 4_000
_FEWEST_USERS = 1_000
_MOST_SCORES = 200_000_000


def most_validation_users(log: Interactions) -> int:
    return min(_MOST_USERS, max(_FEWEST_USERS, _MOST_SCORES // len(log.all_item_ids)))


def papers_protocol(train: Interactions) -> bool:
    """Whether held-out items are also ranked among sampled negatives."""
    return train.split == "leave-one-out"


class Horizon(NamedTuple):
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
    horizon: Horizon = field(default_factory=Horizon)
    tunes_on_negatives: bool = False
    """Whether counted models choose their settings for the sampled protocol, as in the papers."""
    with_cold: Holdout | None = None
    """The holdout with the catalogue's cold items too."""

    @classmethod
    def from_log(
        cls, train: Interactions, seed: int, allow_repeats: bool, sampled: bool | None = None
    ) -> "ValidationSplit":
        """Split `train` once more, as its test rows were split off."""
        train = train.for_training()
        try:
            rows, held = data.split(train, seed=seed, allow_repeats=allow_repeats)
        except DataError:
            return cls(train)
        split = cls.of(rows, held, seed, allow_repeats, sampled)
        return split if split.holdout else cls(train)

    @classmethod
    def of(
        cls,
        rows: Interactions,
        held: Interactions,
        seed: int,
        allow_repeats: bool,
        sampled: bool | None = None,
    ) -> "ValidationSplit":
        """The holdout is ranked many times, so it is a seeded sample where users or items are many."""
        sampled = papers_protocol(rows) if sampled is None else sampled
        holdout = Holdout.build(
            rows,
            held,
            allow_repeats=allow_repeats,
            sampled=sampled,
            max_users=most_validation_users(rows),
            seed=seed,
        )
        if not holdout.warm.targets.nnz:  # Every epoch and every setting would score 0.
            return cls(rows)
        is_future = rows.times is not None and held.times is not None and held.times.min() >= rows.times.max()
        horizon = Horizon(len(held), bool(is_future and times_differ(rows.times)))
        return cls(rows, holdout.warm, horizon, with_cold=holdout)

    def full_ndcg(self, scorer: Scorer, k: int) -> float:
        """What models are compared by, with each other and with baselines."""
        holdout = self.with_cold or self.holdout
        return rank_full(scorer, holdout, k).means()[f"ndcg@{k}"] if holdout else 0.0

    def ndcg(self, scorer: Scorer, k: int) -> float:
        """What counted models choose their settings by."""
        if self.tunes_on_negatives:
            return self.metrics(scorer, as_pair_scorer(scorer), k)[f"ndcg@{k}"]
        return rank_full(scorer, self._for_tuning, k).means()[f"ndcg@{k}"]

    @cached_property
    def _for_tuning(self) -> Holdout:
        """Dozens of settings are tried, and a few thousand users tell them apart."""
        holdout = self.with_cold or self.holdout
        assert holdout is not None
        return holdout.sample(
            min(_MOST_TUNING_USERS, max(_FEWEST_USERS, _MOST_SCORES // 4 // len(self.rows.item_ids)))
        )

    def metrics(self, scorer: Scorer, pair_scorer: PairScorer, k: int) -> dict[str, float]:
        """HR@k and NDCG@k: among the holdout's negatives if it has any, or else among all items."""
        assert self.holdout is not None
        full = self.holdout.negatives is None
        ranking = rank_full(scorer, self.holdout, k) if full else rank_sampled(pair_scorer, self.holdout, k)
        return {name: ranking.means()[name] for name in (f"hr@{k}", f"ndcg@{k}")}


def validation_holdout(
    train: Interactions, *, seed: int, allow_repeats: bool, sampled: bool = False
) -> tuple[Interactions, Holdout] | None:
    split = ValidationSplit.from_log(train, seed, allow_repeats, sampled)
    return (split.rows, split.holdout) if split.holdout else None

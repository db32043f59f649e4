"""Models that are computed from a log in one go: how they are tuned, refitted, saved and restored."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from ncf_tf.counting.counts import Counts
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.base import Fitted, Model, State
from ncf_tf.scoring import Scorer
from ncf_tf.training.loop import Context
from ncf_tf.training.settings import Training

Arrays = Mapping[str, np.ndarray]
Grid = Mapping[str, Sequence[float]]
"""Each setting's values in ascending order, with the likeliest in the middle."""

PLATEAU = 0.005
"""A trial can take seconds, so a step that gains less than this share is the last in its direction."""

_TRIALS: WeakKeyDictionary[ValidationSplit, dict[Any, float]] = WeakKeyDictionary()
"""A job's baselines and a blend's members try the same settings on the same split."""


class CountedModel(Model):
    """Settings that are left at None are chosen on validation rows. An update computes it afresh."""

    needs_times: ClassVar[bool] = False
    needs_repeats: ClassVar[bool] = False

    @property
    def training_settings(self) -> set[str]:
        return {"k", "allow_repeats", "exact"}

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        """The values to try for each setting that matters on this log."""
        return {}

    def learn(self, counts: Counts, seed: int) -> Arrays:
        """What is too costly to compute again when a run is opened: a row an item, or in `users` a user."""
        return {}

    @abstractmethod
    def scorer(self, arrays: Arrays, interactions: Interactions, allow_repeats: bool) -> Scorer:
        """Score with what `learn` returned."""

    def limits(self, histories: Histories) -> tuple[str, ...]:
        """What it leaves out of a log this large, to stay quick."""
        return ()

    def lacks(self, interactions: Interactions, allow_repeats: bool) -> str | None:
        """What it needs and this job does not have."""
        if self.needs_times and not times_differ(interactions.times):
            return "a log with times"
        return "--allow-repeats" if self.needs_repeats and not allow_repeats else None

    def require_packages(self) -> None:
        """Raise if fitting needs a package that is not installed."""

    def check(self, interactions: Interactions, training: Training) -> None:
        self.require_packages()
        if need := self.lacks(interactions, training.allow_repeats):
            raise SettingsError(f"The {self.name} model needs {need}.")

    def fit(self, split: ValidationSplit, context: Context) -> "FittedCounts":
        self.check(split.rows, context.training)
        with Counts.shared(split.rows.histories):
            return self.tuned(split, context).computed(split.rows, context)

    def tuned(self, split: ValidationSplit, context: Context) -> Self:
        """A copy with no setting left open."""
        return self.climbed(split, context)

    def climbed(self, split: ValidationSplit, context: Context) -> Self:
        grid = self.grid(split.rows.histories, context.training.allow_repeats)
        grid = {name: values for name, values in grid.items() if getattr(self, name) is None}
        if split.holdout is None or not grid:
            return self.changed(**middle(grid))
        return self.changed(
            **climb(grid, lambda trial: self.changed(**trial).validation_ndcg(split, context))
        )

    def validation_ndcg(self, split: ValidationSplit, context: Context) -> float:
        known, k = _TRIALS.setdefault(split, {}), context.training.k
        key = (type(self), self.model_dump_json(), k, context.training.allow_repeats, context.seed)
        if key not in known:
            known[key] = split.ndcg(self.computed(split.rows, context).own_scores, k)
        return known[key]

    def computed(self, interactions: Interactions, context: Context) -> "FittedCounts":
        self.require_packages()
        with Counts.shared(interactions.histories) as counts:
            arrays = self.learn(counts, context.seed)
        return FittedCounts(self, arrays, interactions, context.training.allow_repeats)

    def restore(self, state: State, interactions: Interactions, context: Context) -> "FittedCounts":
        model = self.changed(**state.about["chosen"])
        for name, array in state.arrays.items():
            if len(array) != len(interactions.user_ids if name == "users" else interactions.item_ids):
                raise ValueError(f"{name} has the wrong number of rows")
        fitted = FittedCounts(model, state.arrays, interactions, context.training.allow_repeats)
        _ = fitted.scorer  # A missing array must show now, and not at the first request.
        return fitted


@dataclass(eq=False)
class FittedCounts(Fitted):
    model: CountedModel
    """With the settings that were chosen."""
    arrays: Arrays
    interactions: Interactions
    allow_repeats: bool

    def __post_init__(self) -> None:
        self.chosen = self.model.model_dump(exclude_none=True)
        self.notes = self.model.limits(self.interactions.histories)

    @cached_property
    def scorer(self) -> Scorer:
        return self.model.scorer(self.arrays, self.interactions, self.allow_repeats)

    def continued(self, interactions: Interactions, stage: str, context: Context) -> "FittedCounts":
        return self.model.computed(interactions, context)

    def state(self) -> State:
        return State({"chosen": self.chosen}, self.arrays)


def middle(grid: Grid) -> dict[str, float]:
    """The settings that a search starts from."""
    return {name: values[len(values) // 2] for name, values in grid.items()}


def climb(grid: Grid, quality: Callable[[Mapping[str, float]], float]) -> dict[str, float]:
    """Move each setting in turn along its line while quality rises: a few trials, not the whole grid."""
    best = middle(grid)
    best_quality = quality(best)
    for name, values in grid.items():
        start = len(values) // 2
        for direction in (values[:start][::-1], values[start + 1 :]):
            for value in direction:
                trial = {**best, name: value}
                trial_quality = quality(trial)
                gain = trial_quality - best_quality
                if gain > 0:
                    best, best_quality = trial, trial_quality
                if gain <= PLATEAU * best_quality:
                    break
            if best[name] != values[start]:
                break
    return best

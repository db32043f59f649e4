"""Models that are computed from a log in one go: how they are tuned, refitted, saved and restored."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from ncf_tf.arrays import Floats, Result, shared
from ncf_tf.data import Histories, Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.base import Model
from ncf_tf.models.scorer import Scorer, State
from ncf_tf.networks.ops import frozen
from ncf_tf.training.session import Session, Training

Arrays = Mapping[str, np.ndarray]
Grid = Mapping[str, Sequence[float]]
"""Each setting's values in ascending order, with the likeliest in the middle."""
PLATEAU = 0.005
"""A trial can take seconds, so a step that gains less than this share is the last in its direction."""
RESULTS_KEPT = 3
"""Of each count. A search for one setting ends at most two trials after its best."""
RECENCY = {"half_life": (0.5, 1, 2.5, 5, 10, 20, 40, 80, 160), "floor": (0, 0.005, 0.02, 0.1, 0.5)}
POPULARITY_POWERS = (-0.75, -0.5, -0.3, -0.15, 0, 0.15, 0.3, 0.5, 0.75)
TIE_BREAK = 1e-6
"""The most that popularity adds. It orders the items that get no vote."""


class Counts:
    """A log's costly counts. In a block `with shared(Counts, histories)`, models and trials share them."""

    def __init__(self, histories: Histories) -> None:
        self.histories = histories
        self._results: dict[Any, dict[Any, Any]] = defaultdict(dict)

    def of(self, count: Callable[..., Result], *settings: Any) -> Result:
        """`count(self, *settings)`, made when it is first asked for."""
        results = self._results[count]
        if settings not in results:
            if len(results) == RESULTS_KEPT:
                del results[next(iter(results))]
            results[settings] = count(self, *settings)
        return results[settings]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class BaselineScorer(Scorer):
    """Scores with what a `Baseline` has learned. With more events, that is computed afresh."""

    def __init__(self, model: Any, arrays: Arrays, log: Interactions, allow_repeats: bool) -> None:
        """`model` has the settings that were chosen."""
        super().__init__(log, allow_repeats)
        self.model, self.arrays = model, arrays
        self.chosen, self.notes = model.model_dump(exclude_none=True), model.limits(log.histories)
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Make the variables that scoring reads."""

    def fit_more(self, log: Interactions, stage: str, session: Session) -> Scorer:
        return self.model.fit(ValidationSplit(log), session)

    def state(self) -> State:
        return State({"chosen": self.chosen}, self.arrays)


class Baseline(Model):
    """A model with no epochs. Its settings that are left at None are chosen on validation rows."""

    scorer: ClassVar[type[BaselineScorer]]
    needs_times: ClassVar[bool] = False
    needs_repeats: ClassVar[bool] = False

    @property
    def training_settings(self) -> set[str]:
        return {"k", "allow_repeats", "exact"}

    def grid(self, histories: Histories, allow_repeats: bool) -> Grid:
        """The values to try for each setting that matters on this log, where own items are listed or not."""
        return {}

    def learn(self, counts: Counts, seed: int) -> Arrays:
        """What is too costly to compute again when a run is opened: a row an item, or in `users` a user."""
        return {}

    def limits(self, histories: Histories) -> tuple[str, ...]:
        """What it leaves out of a log this large, to stay quick."""
        return ()

    def lacks(self, log: Interactions, allow_repeats: bool) -> str | None:
        """What it needs and this job does not have."""
        if self.needs_times and not times_differ(log.times):
            return "a log with times"
        return "--allow-repeats" if self.needs_repeats and not allow_repeats else None

    def require_packages(self) -> None:
        """Raise if fitting needs a package that is not installed."""

    def check(self, log: Interactions, training: Training) -> None:
        self.require_packages()
        if need := self.lacks(log, training.allow_repeats):
            raise SettingsError(f"The {self.name} model needs {need}.")

    def fit(self, split: ValidationSplit, session: Session) -> BaselineScorer:
        with shared(Counts, split.rows.histories) as counts:
            model = self.tuned(split, session)
            return model.scorer(model, model.learn(counts, session.seed), split.rows, session.allow_repeats)

    def tuned(self, split: ValidationSplit, session: Session) -> Self:
        """A copy with no setting left open."""
        grid = self.grid(split.rows.histories, split.rows.lists_own(session.allow_repeats))
        grid = {name: values for name, values in grid.items() if getattr(self, name) is None}
        if split.holdout is None or not grid:
            return self.changed(**middle(grid))
        return self.changed(
            **climb(grid, lambda trial: self.changed(**trial).validation_ndcg(split, session))
        )

    def validation_ndcg(self, split: ValidationSplit, session: Session) -> float:
        """Of its present settings."""
        key = (type(self), self.model_dump_json(), session.k, session.allow_repeats, session.seed)
        if key not in split.trials:
            scorer = self.fit(ValidationSplit(split.rows), session)
            split.trials[key] = split.ndcg(scorer.user_scores, session.k, tuning=True)
        return split.trials[key]

    def restore(self, state: State, log: Interactions, session: Session) -> BaselineScorer:
        for name, array in state.arrays.items():
            if len(array) != len(log.user_ids if name == "users" else log.item_ids):
                raise ValueError(f"{name} has the wrong number of rows")
        return self.scorer(self.changed(**state.about["chosen"]), state.arrays, log, session.allow_repeats)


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


def tie_break(popularity: Floats, n_items: int) -> tf.Variable:
    """Among equals, the popular come first, and cold items last."""
    return frozen(
        np.pad(popularity * (TIE_BREAK / max(popularity.max(), 1e-9)), (0, n_items - len(popularity)))
    )


def squashed(scores: tf.Tensor) -> tf.Tensor:
    """s / (1 + s), which leaves a small estimate of a chance nearly as it is; 0 for a negative score."""
    return 1 - 1 / (1 + tf.nn.relu(scores))

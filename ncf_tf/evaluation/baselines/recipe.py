"""What a baseline is before it is fitted, and how its settings are searched."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ncf_tf.data.histories import Histories
from ncf_tf.evaluation.baselines.cooccurrence import Cooccurrence, count_pairs
from ncf_tf.evaluation.ranking import Scorer

Settings = dict[str, float]
Grid = Mapping[str, Sequence[float]]

# A trial can take seconds, so a step that gains less than this share is the last in its direction.
_PLATEAU = 0.005


@dataclass(frozen=True, eq=False)
class Rows:
    """What baselines learn from, with the costly work that several of them share."""

    histories: Histories
    allow_repeats: bool
    seed: int

    @cached_property
    def pairs(self) -> Cooccurrence:
        return count_pairs(self.histories, self.seed)


@dataclass(frozen=True)
class Recipe:
    """One baseline on one set of rows."""

    build: Callable[..., Scorer]
    """Takes one value from each line of the grid, by keyword."""
    grid: Grid = field(default_factory=dict)
    """Each setting's values in ascending order, with the likeliest in the middle."""
    notes: tuple[str, ...] = ()
    """Limits that were applied to keep it quick."""


def middle(grid: Grid) -> Settings:
    """The settings that a search starts from."""
    return {name: values[len(values) // 2] for name, values in grid.items()}


def climb(grid: Grid, quality: Callable[[Settings], float]) -> tuple[Settings, float]:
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
                if gain <= _PLATEAU * best_quality:
                    break
            if best[name] != values[start]:
                break
    return best, best_quality

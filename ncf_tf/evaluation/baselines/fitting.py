"""Choosing each baseline's settings on validation rows, then fitting it to all the training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from ncf_tf.common.errors import SettingsError
from ncf_tf.common.progress import logger, track
from ncf_tf.data.interactions import Interactions
from ncf_tf.evaluation.baselines import counting, factorisation, item_item
from ncf_tf.evaluation.baselines.recipe import Recipe, Rows, Settings, climb, middle
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.ranking import Scorer, as_pair_scorer, rank_full, rank_sampled
from ncf_tf.evaluation.validation import validation_holdout


@dataclass(frozen=True)
class Baseline:
    """A fitted baseline."""

    name: str
    scorer: Scorer
    settings: Settings
    validation_ndcg: float | None
    """NDCG@k on the validation rows. None when the log is too small to have any."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Kind:
    recipe: Callable[[Rows], Recipe]
    needs_times: bool = False
    needs_repeats: bool = False
    needs_implicit: bool = False
    extends: str = ""
    """A baseline whose chosen settings this one takes over, so that both share one fit."""


_KINDS = {
    "popularity": _Kind(counting.popularity),
    "recent-popularity": _Kind(counting.recent_popularity, needs_times=True),
    "buy-again": _Kind(counting.buy_again, needs_repeats=True),
    "item-knn": _Kind(item_item.item_knn),
    "ease": _Kind(item_item.ease),
    "ease-recency": _Kind(item_item.ease_recency, needs_times=True, extends="ease"),
    "als": _Kind(factorisation.als, needs_implicit=True),
    "bpr": _Kind(factorisation.bpr, needs_implicit=True),
}
BASELINES = tuple(_KINDS)


def check_baselines(names: Sequence[str]) -> None:
    """Refuse a baseline that is unknown or not installed. Call it before long work."""
    for name in names:
        if name not in _KINDS:
            raise SettingsError(f"There is no baseline {name!r}. Choose from {', '.join(BASELINES)}.")
        if _KINDS[name].needs_implicit and find_spec("implicit") is None:
            raise SettingsError(
                f"The baseline {name!r} needs the implicit package: pip install 'ncf-tf[implicit]'."
            )


def fit_baselines(
    train: Interactions,
    *,
    k: int,
    seed: int,
    allow_repeats: bool,
    names: Sequence[str] | None = None,
    sampled: bool = False,
) -> list[Baseline]:
    """Fit popularity and the named baselines, or else all that suit the log and need no extra package.

    They are tuned for full ranking, or with `sampled` for the papers' protocol.
    """
    wanted = _applicable(names, has_times=train.times is not None, allow_repeats=allow_repeats)
    tuned = _tune(wanted, train, k, seed, allow_repeats, sampled)
    rows = Rows(train.histories, allow_repeats, seed)
    baselines = []
    for name in track(wanted, "Fitting baselines", len(wanted)):
        recipe = _KINDS[name].recipe(rows)
        settings, ndcg = tuned.get(name, (middle(recipe.grid), None))
        baselines.append(Baseline(name, recipe.build(**settings), settings, ndcg, recipe.notes))
    return baselines


def _applicable(names: Sequence[str] | None, *, has_times: bool, allow_repeats: bool) -> list[str]:
    check_baselines(names or ())
    wanted = []
    for name, kind in _KINDS.items():
        asked = not kind.needs_implicit if names is None else name in (*names, "popularity")
        suits = (has_times or not kind.needs_times) and (allow_repeats or not kind.needs_repeats)
        if asked and suits:
            wanted.append(name)
        elif asked and names is not None:
            need = "a log with times" if kind.needs_times else "--allow-repeats"
            logger.warning("The baseline %s is left out: it needs %s.", name, need)
    return wanted


def _tune(
    names: Sequence[str], train: Interactions, k: int, seed: int, allow_repeats: bool, sampled: bool
) -> dict[str, tuple[Settings, float]]:
    validation = validation_holdout(train, seed=seed, allow_repeats=allow_repeats, sampled=sampled)
    if validation is None:
        return {}
    rows, holdout = Rows(validation[0].histories, allow_repeats, seed), validation[1]
    del validation  # Its copy of the events is large, and only the histories are needed.
    tuned: dict[str, tuple[Settings, float]] = {}
    for name in track(names, "Tuning baselines", len(names)):
        kind = _KINDS[name]
        recipe = kind.recipe(rows)
        settled = tuned[kind.extends][0] if kind.extends in tuned else {}
        grid = {**recipe.grid, **{setting: (value,) for setting, value in settled.items()}}
        tuned[name] = climb(grid, partial(_ndcg, recipe, holdout, k))
    return tuned


def _ndcg(recipe: Recipe, holdout: Holdout, k: int, settings: Settings) -> float:
    scorer = recipe.build(**settings)
    if holdout.negatives is None:
        return rank_full(scorer, holdout, k).means()[f"ndcg@{k}"]
    return rank_sampled(as_pair_scorer(scorer), holdout, k).means()[f"ndcg@{k}"]

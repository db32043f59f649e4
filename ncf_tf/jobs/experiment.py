"""Trains models on the same rows, chooses one on validation, and tests them all beside the baselines."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, check_trainable
from ncf_tf.evaluation import Assessment, Interval
from ncf_tf.evaluation.validation import ValidationSplit, papers_protocol
from ncf_tf.jobs.search import Search, check_trials
from ncf_tf.models.baselines import baselines_named, fit_baselines
from ncf_tf.models.neural import MANY_ITEMS
from ncf_tf.serving.admission import credentials
from ncf_tf.training.loop import Session

Sessions = Callable[[int, Recommender], Session]
"""Gives a session to each seed's training of each candidate."""


@dataclass(frozen=True)
class Plan:
    k: Sequence[int] = (10,)
    """The first is the candidates' own, which chooses epochs and models."""
    seeds: Sequence[int] = (0,)
    """The first gives the model that is kept. The others only measure how much a seed matters."""
    baselines: Sequence[str] | None = None
    minutes: float = math.inf
    """For each seed's search on validation rows, over all the models."""
    trials: int = 0

    def __post_init__(self) -> None:
        baselines_named(self.baselines)
        check_trials(self.trials)


class Result(NamedTuple):
    best: Recommender
    """It has learned the training rows, and no test row."""
    metrics: dict[str, Any]
    """The test's part of metrics.json, and in `epochs` those of the models that were not kept."""


def experiment(
    candidates: Mapping[str, Recommender],
    rows: Interactions,
    test: Interactions | None,
    plan: Plan,
    sessions: Sessions,
) -> Result:
    """Train copies of the candidates. A worker that only helps with training is given no `test`."""
    check_trainable(rows)
    repeats, (seed, *more_seeds) = next(iter(candidates.values())).training.allow_repeats, plan.seeds
    for candidate in candidates.values():
        candidate.model.check(rows, candidate.training)
    # On the baselines' own split, a counted model or a blend's member finds its settings already tried.
    splits = {seed: ValidationSplit.from_log(rows, seed, repeats)}
    slow = len(rows.item_ids) > MANY_ITEMS and any(each.model.has_wide_head for each in candidates.values())
    assessment = None if test is None else _baselines(rows, splits[seed], test, repeats, plan, slow)
    once = partial(_train_and_test, candidates, rows, splits, repeats, assessment, plan, sessions)
    best, metrics = once(seed)
    others = [once(other).metrics for other in more_seeds]
    if test is not None:
        lead = metrics["lead_over_popularity"]
        best.metadata |= credentials(best.summary()["settings"], rows, lead and Interval(**lead))
        if others:
            metrics["seeds"] = {"seeds": list(plan.seeds), "models": _spread([metrics, *others])}
    return Result(best, metrics)


def _baselines(
    rows: Interactions, split: ValidationSplit, test: Interactions, repeats: bool, plan: Plan, slow: bool
) -> Assessment:
    common: dict[str, Any] = {"seed": plan.seeds[0], "allow_repeats": repeats}
    logger.info("Fitting baselines")
    baselines = fit_baselines(rows, names=plan.baselines, k=plan.k[0], split=split, **common)
    return Assessment(rows, test, baselines, k=plan.k, sampled=papers_protocol(rows), slow=slow, **common)


def _train_and_test(
    candidates: Mapping[str, Recommender],
    rows: Interactions,
    splits: dict[int, ValidationSplit],
    repeats: bool,
    assessment: Assessment | None,
    plan: Plan,
    sessions: Sessions,
    seed: int,
) -> Result:
    if len(plan.seeds) > 1:
        logger.info("Seed %d", seed)
    rows.release()
    session = partial(sessions, seed)
    search = Search(
        splits.pop(seed) if seed in splits else ValidationSplit.from_log(rows, seed, repeats), seed, session
    )
    ranked = search.run(candidates, plan.minutes, plan.trials)
    scores, trials = search.scores, search.trials
    del search  # Its copy of a large log is not worth keeping.
    for model in ranked.values():
        model.continue_training(rows, "with-validation", session(model))
    best, *others = ranked.values()
    if assessment is None:
        return Result(best, {})
    logger.info("Testing")
    metrics = {"split": rows.split, "k": plan.k[0], **_test(ranked, assessment)}
    metrics["epochs"] = [record for other in others for record in other.records]
    for name, ndcg in scores.items():
        metrics["models"][name]["validation"] = {f"ndcg@{plan.k[0]}": ndcg}
    return Result(best, metrics | ({"trials": trials} if trials else {}))


def _test(ranked: Mapping[str, Recommender], assessment: Assessment) -> dict[str, Any]:
    return assessment.of({name: model.scores for name, model in ranked.items()})


def _spread(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """By model, protocol and metric: each seed's figure, their mean and their standard deviation."""

    def over_seeds(model: str, protocol: str, metric: str) -> dict[str, Any]:
        values = [run["models"][model][protocol][metric] for run in runs]
        return {"mean": statistics.fmean(values), "std": statistics.stdev(values), "values": values}

    return {
        model: {
            protocol: {metric: over_seeds(model, protocol, metric) for metric in figures}
            for protocol, figures in runs[0]["test"].items()
        }
        for model in runs[0]["models"]
    }

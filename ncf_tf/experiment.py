"""Trains models on the same rows, chooses one on validation, and tests them all beside the baselines."""

import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ncf_tf.arrays import shared
from ncf_tf.data import Interactions, check_trainable
from ncf_tf.errors import SettingsError, TrainingError
from ncf_tf.estimator import Estimator
from ncf_tf.evaluation.assessment import Assessment, PerUser
from ncf_tf.evaluation.holdout import Negatives
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models import BASELINES
from ncf_tf.models.baseline import Baseline, Counts
from ncf_tf.progress import logger, track
from ncf_tf.training.session import Session

RATES = (0.00025, 0.004)
USUAL = (
    "popularity",
    "recent-popularity",
    "buy-again",
    "looked-at",
    "item-knn",
    "ease",
    "ease-recency",
    "next-item",
    "content",
)

Sessions = Callable[[int, Estimator], Session]
"""A seed and a model -> where that model trains."""


@dataclass(frozen=True)
class Experiment:
    """How models are compared. `run` does it."""

    k: Sequence[int] = (10,)
    """The first is the candidates' own, which chooses epochs and models."""
    seeds: Sequence[int] = (0,)
    """The first gives the model that is kept. The others only measure how much a seed matters."""
    baselines: Sequence[str] | None = None
    minutes: float = math.inf
    """For each seed's search on validation rows, over all the models. Trials get half of it."""
    trials: int = 0
    negatives: Negatives = field(default_factory=Negatives)

    def __post_init__(self) -> None:
        baselines_named(self.baselines)
        if self.trials and not importlib.util.find_spec("optuna"):
            raise SettingsError("--trials needs Optuna. Install it with: pip install optuna")

    def run(
        self,
        candidates: Mapping[str, Estimator],
        rows: Interactions,
        test: Interactions | None,
        sessions: Sessions,
    ) -> tuple[Estimator, list[dict[str, PerUser]]]:
        """Train copies of the candidates as `fit` does. A worker that only helps is given no `test`.

        Returns:
            The best, which has learned no test row and has the figures in its facts; and for each seed, every
            model's and baseline's metrics for each user.
        """
        check_trainable(rows)
        for candidate in candidates.values():
            candidate.model.check(rows, candidate.training)
        repeats = next(iter(candidates.values())).training.allow_repeats
        kept, assessment, results, per_user = None, None, [], []
        for seed in self.seeds:
            if len(self.seeds) > 1:
                logger.info("Seed %d", seed)
            split = ValidationSplit.from_log(rows, seed, repeats)
            if test is not None and not assessment:
                # On this split, a model or a blend's member then finds its settings already tried.
                session = Session(k=self.k[0], seed=seed, allow_repeats=repeats)
                slow = any(each.model.is_slow_on(rows) for each in candidates.values())
                assessment = self.assessment(rows, test, split, session, slow)
            rows.release()
            ranked, scores, trials = self._search(candidates, split, seed, sessions)
            del split  # Its copy of a large log is not worth keeping.
            for model in ranked.values():
                model.fit_more(rows, "with-validation", sessions(seed, model))
            kept = kept or next(iter(ranked.values()))
            if assessment:
                results.append(
                    self._test(assessment, ranked, scores) | ({"trials": trials} if trials else {})
                )
                per_user.append(assessment.per_user)
            del ranked, model
        assert kept
        if results:
            metrics: dict[str, Any] = {"split": rows.split, "k": self.k[0], **results[0]}
            if len(results) > 1:
                metrics["seeds"] = {"seeds": list(self.seeds), "models": _spread(results)}
            lead = metrics["lead_over_popularity"]
            kept.facts = replace(kept.facts, test=metrics, lead_over_popularity=lead and [*lead.values()])
        return kept.keep_shop(), per_user

    def assessment(
        self,
        train: Interactions,
        test: Interactions,
        split: ValidationSplit,
        session: Session,
        slow: bool = False,
    ) -> Assessment:
        """Tune on `split` the baselines that suit the log, fit them to all of `train`, and test them."""
        logger.info("Fitting baselines")
        repeats, models = session.allow_repeats, []
        negatives = self.negatives.if_sampled(train, test)
        assessment = Assessment(train, test, k=self.k, allow_repeats=repeats, negatives=negatives, slow=slow)
        for model in baselines_named(self.baselines):
            if not (need := model.lacks(train, repeats)):
                models.append(model)
            elif self.baselines is not None:
                logger.warning("The baseline %s is left out: it needs %s.", model.name, need)
        with shared(Counts, split.rows.histories):
            models = [model.tuned(split, session) for model in track(models, "Tuning baselines", len(models))]
            ndcg = {model.name: model.validation_ndcg(split, session) for model in models if split.holdout}
        split.rows.release()
        with shared(Counts, train.histories):
            for model in track(models, "Testing baselines", len(models)):
                scorer = model.fit(ValidationSplit(train), session)
                validation = {f"ndcg@{session.k}": ndcg[model.name]} if ndcg else {}
                about = {
                    "settings": dict(scorer.chosen),
                    "validation": validation,
                    "notes": list(scorer.notes),
                    "uses_order": scorer.uses_order,
                }
                assessment.add_baseline(model.name, scorer.user_scores, **about)
        return assessment

    def _test(
        self, assessment: Assessment, ranked: Mapping[str, Estimator], scores: Mapping[str, float]
    ) -> dict[str, Any]:
        logger.info("Testing")
        best, *others = ranked.values()
        found = assessment.of({name: model.scores for name, model in ranked.items()}, best.scorer.uses_order)
        for name, ndcg in scores.items():
            found["models"][name]["validation"] = {f"ndcg@{self.k[0]}": ndcg}
        return found | {"epochs": [record for other in others for record in other.records]}

    def _search(
        self,
        candidates: Mapping[str, Estimator],
        split: ValidationSplit,
        seed: int,
        sessions: Sessions,
    ) -> tuple[dict[str, Estimator], dict[str, float], list[dict[str, Any]]]:
        """Return the trained copies, best first; their validation NDCG, if it mattered; and the trials."""
        started, scores, trials = time.monotonic(), {}, list[dict[str, Any]]()
        end = started + self.minutes * 60

        def validated(model: Estimator) -> float:
            return sessions(seed, model).from_chief(split.ndcg(model.scores, model.training.k))

        trained = {name: candidate.with_settings() for name, candidate in candidates.items()}
        for done, (name, model) in enumerate(trained.items()):
            own = sessions(seed, model).but(deadline=(started + end) / 2 if self.trials else end)
            model.fit_split(split, seed, own.share(1 / (len(trained) - done)))
            if self.trials or len(trained) > 1:
                scores[name] = validated(model)
        ranked = dict(sorted(trained.items(), key=lambda pair: -scores.get(pair[0], 0)))
        name, start = next(iter(ranked.items()))
        space = dict(start.model.search_space)
        space |= {"base_rate": RATES} if "base_rate" in start.model.training_settings else {}
        if self.trials and not space:
            logger.warning("No trial is run: %s has chosen its settings on validation already.", name)
        elif self.trials:
            import optuna

            optuna.logging.set_verbosity(optuna.logging.ERROR)
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for number in range(1, self.trials + 1):
                if sessions(seed, start).from_chief(time.monotonic() > end):
                    logger.info("The time ran out after %d of %d trials.", number - 1, self.trials)
                    break
                model = _suggested(start, space, trial := study.ask())
                try:
                    score = validated(model.fit_split(split, seed, sessions(seed, model).but(deadline=end)))
                except TrainingError as error:
                    logger.info("Trial %d failed. %s", number, error)
                    score = 0.0
                study.tell(trial, score)
                trials.append({"model": name, "settings": trial.params, "validation": score})
                logger.info("Trial %d of %s: %s gave %.4f on validation", number, name, trial.params, score)
                if score > scores[name]:
                    ranked[name], scores[name] = model, score
        return ranked, scores, trials


def _suggested(start: Estimator, space: Mapping[str, tuple[float, float]], trial: Any) -> Estimator:
    settings = {}
    for key, (low, high) in space.items():
        suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        settings[key] = suggest(key, low, high, log=True)
    rate = {"base_rate": settings.pop("base_rate"), "learning_rate": None} if "base_rate" in space else {}
    return start.with_settings(start.model.changed(**settings), **rate)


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


def baselines_named(names: Sequence[str] | None) -> list[Baseline]:
    """Popularity and these, or else the usual ones. Refuses one that is unknown or not installed."""
    known = {kind.name: kind() for kind in BASELINES}
    for name in names or ():
        if name not in known:
            raise SettingsError(f"There is no baseline {name!r}. Choose from {', '.join(known)}.")
        known[name].require_packages()
    wanted = USUAL if names is None else ("popularity", *names)
    return [model for name, model in known.items() if name in wanted]

"""`ncf_tf.evaluate` and `ncf_tf.compare`: tests and experiments from Python, which write nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from ncf_tf.data import Interactions, scorable
from ncf_tf.errors import DataError, SettingsError
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import Cutoffs, cutoffs, means, rank_full, rank_sampled
from ncf_tf.evaluation.validation import ValidationSplit, papers_protocol
from ncf_tf.experiment import Experiment
from ncf_tf.models.base import Model
from ncf_tf.recommender import Recommender
from ncf_tf.training.callbacks import EpochLog
from ncf_tf.training.session import Session

Entrant = Model | Recommender


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Printing it shows the table and the verdict."""

    best: Recommender
    """The best model on validation rows, as trained with the first seed."""
    metrics: dict[str, Any]
    """Every figure, under the keys of metrics.json."""

    @property
    def verdict(self) -> dict[str, Any]:
        """Whether `best` beats the best baseline: `outcome`, `text`, `difference` and more."""
        return self.metrics["verdict"]

    def table(self, protocol: str = "full") -> pd.DataFrame:
        """A row for each model and baseline, and a column for each metric.

        With several seeds a model's figure is their mean, and a column such as "ndcg@10 std" their spread.
        """
        if protocol not in self.metrics["test"]:
            raise SettingsError(f"There are no {protocol!r} figures, only {', '.join(self.metrics['test'])}.")
        rows = {name: dict(result[protocol]) for name, result in self.metrics["models"].items()}
        for name, result in self.metrics["baselines"].items():
            rows[f"{name}, baseline" if name in rows else name] = result[protocol]
        for name, spread in self.metrics.get("seeds", {}).get("models", {}).items():
            for metric, found in spread[protocol].items():
                rows[name] |= {metric: found["mean"], f"{metric} std": found["std"]}
        return pd.DataFrame(list(rows.values()), list(rows))

    def __repr__(self) -> str:
        return f"{self.table().filter(regex='^(hr|ndcg)@').round(4).to_string()}\n{self.verdict['text']}"


def compare(
    models: Entrant | Iterable[Entrant] | Mapping[str, Entrant],
    train: Interactions,
    test: Interactions,
    *,
    k: Cutoffs | None = None,
    seeds: Iterable[int] = (0,),
    baselines: Sequence[str] | None = None,
    minutes: float = math.inf,
    trials: int = 0,
    **training: Any,
) -> Comparison:
    """Train models on `train`, choose one on validation rows, and test them all beside the baselines.

    Args:
        models: Models, or `Recommender`s with their own training settings, which are left as they are.
            A mapping gives them names.
        train: The events to learn from.
        test: The events to test on. They affect no weight and no choice.
        k: One length of list or several. The first chooses epochs and models; by default the first model's.
        seeds: Each model is trained once with each. The first gives `best` and the verdict.
        baselines: Their names; by default all that suit the log.
        minutes: The time for each seed's training.
        trials: How many other settings of the best model to try. It needs Optuna.
        **training: `preset`, and training settings such as `epochs`, for every model that has a use for them.

    Example:
        >>> found = ncf_tf.compare([ncf_tf.GMF(), ncf_tf.MLP()], train, test, k=[10, 20], seeds=range(3))
        >>> print(found.table(), found.verdict["text"])
    """
    if not (isinstance(train, Interactions) and isinstance(test, Interactions)):
        raise DataError("compare takes the training and test events as ncf_tf.split returns them.")
    named = _named(models)
    ks = cutoffs(next(iter(named.values())).training.k if k is None else k)
    used = {"preset"}.union(*(each.model.training_settings for each in named.values()))
    candidates = {}
    for name, each in named.items():
        idle = used - each.model.training_settings - {"preset"}
        candidates[name] = each.with_settings(**{s: v for s, v in training.items() if s not in idle}, k=ks[0])
    repeats, *others = {candidate.training.allow_repeats for candidate in candidates.values()}
    if others:
        raise SettingsError("The models differ in allow_repeats, so their figures cannot be compared.")
    experiment = Experiment(
        ks, _seeds(seeds), [baselines] if isinstance(baselines, str) else baselines, minutes, trials
    )
    rows, *rest = (candidate.training_rows(train) for candidate in candidates.values())
    if any(other is not rows and other.fingerprint() != rows.fingerprint() for other in rest):
        raise SettingsError("The models would learn from different rows. Give all of them the same preset.")
    best = experiment.run(
        candidates, rows, scorable(rows, test, repeats), lambda *_: Session(callbacks=[EpochLog()])
    )
    assert isinstance(best, Recommender)
    return Comparison(best, best.summary())


def _named(models: Any) -> dict[str, Recommender]:
    if isinstance(models, Entrant | str) or not isinstance(models, Iterable):
        models = [models]
    named: dict[str, Recommender] = {}
    seen: Counter[str] = Counter()
    for label, each in models.items() if isinstance(models, Mapping) else ((None, each) for each in models):
        entrant = each if isinstance(each, Recommender) else Recommender(each)
        name = str(label or entrant.model.name)
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}-{seen[name]}"] = entrant
    if not named:
        raise SettingsError("Give compare at least one model, such as ncf_tf.GMF().")
    return named


def _seeds(seeds: Any) -> list[int]:
    values = list(dict.fromkeys(seeds)) if isinstance(seeds, Iterable) else []
    if not values or not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in values):
        raise SettingsError(f"seeds takes whole numbers from 0, such as range(3), not {seeds!r}.")
    return [int(seed) for seed in values]


def evaluate(
    model: Recommender, test: Interactions, k: Cutoffs = 10, *, baselines: bool | Sequence[str] = False
) -> dict[str, Any]:
    """Rank each user's test items, and return the mean metrics under keys such as "ndcg@10".

    Args:
        model: A fitted recommender.
        test: Events that it has not learned.
        k: The length of the lists, or several lengths.
        baselines: True for all that suit the log, or their names. They learn from the model's own events.

    Returns:
        `full` metrics, `sampled` ones under the papers' protocol, and who was `evaluated`. With baselines,
        also their figures under `baselines`, and the `verdict`, which goes by the first k.

    Example:
        >>> found = ncf_tf.evaluate(model, test, k=[5, 10, 20], baselines=True)
        >>> print(found["full"]["ndcg@20"], found["verdict"]["text"])
    """
    sampled = papers_protocol(model.interactions) or bool(test.negatives)
    if baselines:
        names = None if baselines is True else [baselines] if isinstance(baselines, str) else baselines
        found = beside_baselines(model, test, k, names, sampled)
        return found["test"] | {key: found[key] for key in ("evaluated", "baselines", "verdict")}
    holdout = _holdout(model, scorable(model.interactions, test, model.training.allow_repeats), sampled)
    results: dict[str, Any] = {"full": means(rank_full(model.scores, holdout, k))}
    if sampled:
        results["sampled"] = means(rank_sampled(model.pair_scores, holdout, k))
    return results | {"evaluated": {"users": len(holdout), "skipped": holdout.skipped}}


def beside_baselines(
    model: Recommender, test: Interactions, k: Cutoffs, names: Sequence[str] | None, sampled: bool
) -> dict[str, Any]:
    """The figures that metrics.json would hold for this test."""
    log, session, ks = model.interactions, model.session(), cutoffs(k)
    test = scorable(log, test, session.allow_repeats)
    _holdout(model, test, sampled=False)
    split = ValidationSplit.from_log(log, model.seed, session.allow_repeats)
    assessment = Experiment(ks, baselines=names).assessment(log, test, split, session.but(k=ks[0]), sampled)
    return {"data": test.summary(), "k": ks[0], **assessment.of({model.model.name: model.scores})}


def _holdout(model: Recommender, test: Interactions, sampled: bool) -> Holdout:
    repeats = model.training.allow_repeats
    holdout = Holdout.build(model.interactions, test, allow_repeats=repeats, sampled=sampled, seed=model.seed)
    if not len(holdout):
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in holdout.skipped.items())
        raise DataError(f"No user can be evaluated ({reasons}). Give events that the model has not learned.")
    return holdout

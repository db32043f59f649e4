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
from ncf_tf.evaluation.assessment import PerUser, side_by_side
from ncf_tf.evaluation.holdout import Holdout, Negatives, Sampling
from ncf_tf.evaluation.protocol import Cutoffs, cutoffs, means, rank_full, rank_sampled
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.experiment import Experiment
from ncf_tf.models.base import Model
from ncf_tf.recommender import Recommender
from ncf_tf.training.callbacks import StageLog
from ncf_tf.training.session import Session

Entrant = Model | Recommender


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Printing it shows the table and the verdict."""

    best: Recommender
    """The best model on validation rows, as trained with the first seed."""
    metrics: dict[str, Any]
    """Every figure, under the keys of metrics.json."""
    _per_user: Sequence[Mapping[str, PerUser]]

    @property
    def verdict(self) -> dict[str, Any]:
        """Whether `best` beats the best baseline: `outcome`, `text`, `difference` and more."""
        return self.metrics["verdict"]

    def table(self, protocol: str = "full") -> pd.DataFrame:
        """A row for each model and baseline, and a column for each metric.

        With several seeds a model's figure is their mean, and a column such as "ndcg@10 std" their spread.
        """
        self._require(protocol)
        results = side_by_side(self.metrics["models"], self.metrics["baselines"])
        rows = {name: dict(result[protocol]) for name, result in results.items()}
        for name, spread in self.metrics.get("seeds", {}).get("models", {}).items():
            for metric, found in spread[protocol].items():
                rows[name] |= {metric: found["mean"], f"{metric} std": found["std"]}
        return pd.DataFrame(list(rows.values()), list(rows))

    def per_user(self, name: str, protocol: str = "full") -> pd.DataFrame:
        """A model's or a baseline's metrics for each user. With several seeds, they are the mean.

        Example:
            >>> ncf_tf.paired_test(found.per_user("neumf"), found.per_user("gmf"))
        """
        self._require(protocol)
        if name not in self._per_user[0]:
            raise SettingsError(f"There is no {name!r} here, only {', '.join(self._per_user[0])}.")
        return pd.concat(seed[name][protocol] for seed in self._per_user).groupby(level=0, sort=False).mean()

    def _require(self, protocol: str) -> None:
        if protocol not in self.metrics["test"]:
            raise SettingsError(f"There are no {protocol!r} figures, only {', '.join(self.metrics['test'])}.")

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
    test_negatives: int | None = None,
    test_sampling: Sampling | None = None,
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
        test_negatives, test_sampling: As for `evaluate`.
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
    names = [baselines] if isinstance(baselines, str) else baselines
    negatives = Negatives(test_negatives=test_negatives, test_sampling=test_sampling)
    experiment = Experiment(ks, _seeds(seeds), names, minutes, trials, negatives)
    rows, *rest = (candidate.training_rows(train) for candidate in candidates.values())
    if any(other is not rows and other.fingerprint() != rows.fingerprint() for other in rest):
        raise SettingsError("The models would learn from different rows. Give all of them the same preset.")
    best, per_user = experiment.run(
        candidates, rows, scorable(rows, test, repeats), lambda *_: Session(callbacks=[StageLog()])
    )
    assert isinstance(best, Recommender)
    return Comparison(best, best.summary(), per_user)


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
    model: Recommender,
    test: Interactions,
    k: Cutoffs = 10,
    *,
    baselines: bool | Sequence[str] = False,
    per_user: bool = False,
    test_negatives: int | None = None,
    test_sampling: Sampling | None = None,
) -> dict[str, Any]:
    """Rank each user's test items, and return the mean metrics under keys such as "ndcg@10".

    Args:
        model: A fitted recommender.
        test: Events that it has not learned.
        k: The length of the lists, or several lengths.
        baselines: True for all that suit the log, or their names. They learn from the model's own events.
        per_user: Adds the tables `per_user` and `per_user_sampled`, with a row for each user.
        test_negatives: Also rank among this many items that the user lacks, whatever the split.
        test_sampling: How those are drawn: "uniform", or by "popularity".

    Returns:
        `full` metrics, `sampled` ones under the papers' protocol, and who was `evaluated`. With baselines,
        also their figures under `baselines`, and the `verdict`, which goes by the first k.

    Example:
        >>> found = ncf_tf.evaluate(model, test, k=[5, 10, 20], baselines=True)
        >>> print(found["full"]["ndcg@20"], found["verdict"]["text"])
    """
    if not isinstance(model, Recommender):
        raise SettingsError("evaluate takes a Recommender. For a Keras model, use Recommender.from_network.")
    if isinstance(per_user, str):
        raise SettingsError("per_user is True or False. The sampled protocol's table is per_user_sampled.")
    negatives = Negatives(test_negatives=test_negatives, test_sampling=test_sampling)
    if baselines:
        names = None if baselines is True else [baselines] if isinstance(baselines, str) else baselines
        found, tables = beside_baselines(model, test, k, names, negatives)
        results = found["test"] | {key: found[key] for key in ("evaluated", "baselines", "verdict")}
    else:
        log = model.interactions
        test = scorable(log, test, model.training.allow_repeats)
        holdout = _holdout(model, test, negatives.if_sampled(log, test))
        metrics = {"full": rank_full(model.scores, holdout, k)}
        if holdout.negatives is not None:
            metrics["sampled"] = rank_sampled(model.pair_scores, holdout, k)
        results = {protocol: means(values) for protocol, values in metrics.items()}
        results["evaluated"] = {"users": len(holdout), "skipped": holdout.skipped}
        users = log.user_ids[holdout.users].rename("user_id")
        tables = {protocol: pd.DataFrame(values, users) for protocol, values in metrics.items()}
    if per_user:
        results |= {f"per_user_{protocol}".removesuffix("_full"): tables[protocol] for protocol in tables}
    return results


def beside_baselines(
    model: Recommender, test: Interactions, k: Cutoffs, names: Sequence[str] | None, negatives: Negatives
) -> tuple[dict[str, Any], PerUser]:
    """The figures that metrics.json would hold for this test, and the model's for each user."""
    log, session, ks, name = model.interactions, model.session(), cutoffs(k), model.model.name
    test = scorable(log, test, session.allow_repeats)
    _holdout(model, test)
    split = ValidationSplit.from_log(log, model.seed, session.allow_repeats)
    experiment = Experiment(ks, baselines=names, negatives=negatives)
    assessment = experiment.assessment(log, test, split, session.but(k=ks[0]))
    found = assessment.of({name: model.scores}, model.scorer.uses_order)
    return {"data": test.summary(), "k": ks[0], **found}, assessment.per_user[name]


def _holdout(model: Recommender, test: Interactions, negatives: Negatives | None = None) -> Holdout:
    repeats = model.training.allow_repeats
    holdout = Holdout.build(model.interactions, test, allow_repeats=repeats, negatives=negatives)
    if not len(holdout):
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in holdout.skipped.items())
        raise DataError(f"No user can be evaluated ({reasons}). Give events that the model has not learned.")
    if not holdout.targets.nnz:
        raise DataError(
            "No test item can be ranked: each is unknown to the model, or one that its user has already. "
            "Give later events than those that it has learned."
        )
    return holdout

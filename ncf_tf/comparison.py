"""`ncf_tf.compare`: an experiment from Python, which writes nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from ncf_tf.data import Interactions, scorable
from ncf_tf.errors import DataError, SettingsError
from ncf_tf.evaluation.protocol import Cutoffs, cutoffs
from ncf_tf.experiment import Plan, experiment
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
    plan = Plan(ks, _seeds(seeds), [baselines] if isinstance(baselines, str) else baselines, minutes, trials)
    rows, *rest = (candidate.training_rows(train) for candidate in candidates.values())
    if any(other is not rows and other.fingerprint() != rows.fingerprint() for other in rest):
        raise SettingsError("The models would learn from different rows. Give all of them the same preset.")
    best = experiment(
        candidates, rows, scorable(rows, test, repeats), plan, lambda *_: Session(callbacks=[EpochLog()])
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

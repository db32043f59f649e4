"""95% intervals over users, and from them whether a model beats the best baseline, in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ncf_tf.arrays import Floats
from ncf_tf.errors import DataError, SettingsError

FEWEST_USERS = 50


class Interval(NamedTuple):
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float


def mean_interval(values: Floats) -> Interval:
    """The interval for the mean of a metric that lies between 0 and 1."""
    return _student(values, lowest=0.0)


def paired_difference(a: Floats, b: Floats) -> Interval:
    """The interval for the mean of a - b, where both hold one metric for the same users in the same order."""
    if a.shape != b.shape:
        raise ValueError(
            f"A paired difference needs the same users on both sides, not {len(a)} and {len(b)}."
        )
    return _student(a - b, lowest=-1.0)


class PairedTest(NamedTuple):
    """By how much the first of two models is ahead of the second."""

    metric: str
    mean: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    p_value: float
    """Two-sided: the chance of a gap this large between models that are equally good."""
    users: int


def paired_test(first: pd.DataFrame, second: pd.DataFrame, metric: str | None = None) -> PairedTest:
    """Student's paired t-test over users, between two models that met the same test rows.

    Args:
        first, second: Each model's metrics for each user, from `evaluate` or `compare`.
        metric: One of their columns. By default, NDCG at the first k.

    Example:
        >>> a, b = (ncf_tf.evaluate(model, test, per_user=True)["per_user"] for model in (neumf, gmf))
        >>> ncf_tf.paired_test(a, b, "hr@10").p_value
    """
    from scipy import stats  # It is slow to import, and nothing else needs it.

    if not (isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame)):
        raise DataError('paired_test takes two tables such as evaluate(..., per_user=True)["per_user"].')
    metrics = first.columns.intersection(second.columns, sort=False).tolist()
    metric = metric or next((name for name in metrics if name.startswith("ndcg@")), "ndcg")
    if metric not in metrics:
        raise SettingsError(f"The two tables have no {metric} in common, only: {', '.join(metrics)}.")
    if len(unpaired := first.index.symmetric_difference(second.index)):
        raise DataError(
            f"{len(unpaired):,} users are in only one of the tables. Test both models on the same rows."
        )
    a, b = first[metric].to_numpy(), second[metric].reindex(first.index).to_numpy()
    p_value = 1.0 if len(a) < 2 or np.array_equal(a, b) else float(stats.ttest_rel(a, b).pvalue)
    return PairedTest(metric, *paired_difference(a, b), p_value, len(a))


def _student(values: Floats, lowest: float) -> Interval:
    """Student's t interval, cut to the values' range. Fewer than two values rule nothing out."""
    n = len(values)
    mean = float(values.mean()) if n else 0.0
    if n < 2:
        return Interval(mean, lowest, 1.0)
    margin = float(special.stdtrit(n - 1, 0.975) * values.std(ddof=1) / np.sqrt(n))
    return Interval(mean, max(lowest, mean - margin), min(1.0, mean + margin))


def judge(
    model: str,
    ndcg: Floats,
    baselines: Mapping[str, Floats],
    *,
    k: int,
    limited: Sequence[str] = (),
    ordered: Sequence[str] = (),
    allow_repeats: bool = False,
) -> dict[str, Any]:
    """Compare per-user full NDCG@k with the baseline that did best on the same users.

    That baseline is picked on the test rows, which can only make the model's task harder. Those that are
    `limited` might have done better, so beating them proves nothing. Those that are `ordered` use the order
    of events, where the model does not.
    """
    baseline = max(baselines, key=lambda name: baselines[name].sum())
    difference = paired_difference(ndcg, baselines[baseline])
    command = None
    if difference.mean < 0:
        command = f"ncf-tf train --model {baseline}" + " --allow-repeats" * allow_repeats
    users = len(ndcg)
    if users < FEWEST_USERS:
        outcome = "too few users"
        text = (
            f"Too few users for a verdict: {users} could be evaluated, and it takes at least {FEWEST_USERS}. "
            "Use a longer log, or another --split."
        )
    elif model == baseline and np.array_equal(ndcg, baselines[baseline]):
        outcome = "no different"
        text = f"{model} is itself the best baseline: full NDCG@{k} is {ndcg.mean():.4f} ({users:,} users)."
    else:
        if difference.low > 0 and limited:
            outcome, relation = "inconclusive", "ahead of"
            advice = (
                f" But this log is too large to fit {' and '.join(limited)} in full, so that may not hold."
            )
        elif difference.low > 0:
            outcome, relation, advice = "better", "better than", ""
        elif difference.high < 0:
            outcome, relation, advice = "worse", "worse than", ""
        else:
            outcome, relation, advice = "no different", "no different from", " A gap that size may be chance."
        if command and baseline in ordered:
            advice += (
                f" {baseline} uses the order of events, and {model} ignores it. "
                "For a model that uses it too, try --model blend."
            )
        if command:
            advice += f" To ship the baseline, run this with the same data options: {command}"
        rival = (
            f"the best baseline, {baseline}" if len(baselines) > 1 else f"{baseline}, the only baseline run"
        )
        text = (
            f"{model} is {relation} {rival}: full NDCG@{k} is {ndcg.mean():.4f} "
            f"against {baselines[baseline].mean():.4f}, a difference of {difference.mean:+.4f} "
            f"(95% interval {difference.low:+.4f} to {difference.high:+.4f}, {users:,} users).{advice}"
        )
    return {
        "outcome": outcome,
        "model": model,
        "baseline": baseline,
        "metric": f"ndcg@{k}",
        "difference": difference._asdict() if users else None,
        "users": users,
        "command": command,
        "text": text,
    }

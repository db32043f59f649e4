"""Whether the model beats the best baseline, in plain words."""

from collections.abc import Mapping
from typing import Any

from ncf_tf.common.arrays import Floats
from ncf_tf.evaluation.intervals import paired_difference

FEWEST_USERS = 50


def judge(
    model: str, ndcg: Floats, baselines: Mapping[str, Floats], *, k: int, compared: bool
) -> dict[str, Any]:
    """Compare per-user full NDCG@k with the baseline that did best on the same users.

    That baseline is picked on the test rows, which can only make the model's task harder.
    `compared` says that other models were tried too.
    """
    baseline = max(baselines, key=lambda name: baselines[name].sum())
    difference = paired_difference(ndcg, baselines[baseline])
    users = len(ndcg)
    if users < FEWEST_USERS:
        outcome = "too few users"
        text = (
            f"Too few users for a verdict: {users} could be evaluated, and it takes at least {FEWEST_USERS}. "
            "Use a longer log, or another --split."
        )
    else:
        if difference.low > 0:
            outcome, relation, advice = "better", "better than", ""
        elif difference.high < 0:
            outcome, relation = "worse", "worse than"
            advice = (
                " Prefer the baseline on this log." if compared else " Try other models with ncf-tf compare."
            )
        else:
            outcome, relation, advice = "no different", "no different from", " A gap that size may be chance."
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
        "text": text,
    }

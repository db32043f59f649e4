"""Scores a trained recommender on events that it has not learned."""

from collections.abc import Sequence
from typing import Any

from ncf_tf.api.recommender import Recommender
from ncf_tf.data import Interactions, scorable
from ncf_tf.errors import DataError
from ncf_tf.evaluation import Holdout, rank_full, rank_sampled
from ncf_tf.evaluation.ranking import Cutoffs, cutoffs
from ncf_tf.evaluation.validation import papers_protocol
from ncf_tf.models.baselines import tested_baselines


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
    results: dict[str, Any] = {"full": rank_full(model.scores, holdout, k).means()}
    if sampled:
        results["sampled"] = rank_sampled(model.pair_scores, holdout, k).means()
    return results | {"evaluated": {"users": len(holdout), "skipped": holdout.skipped}}


def beside_baselines(
    model: Recommender, test: Interactions, k: Cutoffs, names: Sequence[str] | None, sampled: bool
) -> dict[str, Any]:
    """The figures that metrics.json would hold for this test."""
    log, repeats, ks = model.interactions, model.training.allow_repeats, cutoffs(k)
    test = scorable(log, test, repeats)
    _holdout(model, test, sampled=False)
    assessment = tested_baselines(log, test, ks, model.seed, repeats, names, sampled=sampled)
    return {"data": test.summary(), "k": ks[0], **assessment.of({model.model.name: model.scores})}


def _holdout(model: Recommender, test: Interactions, sampled: bool) -> Holdout:
    repeats = model.training.allow_repeats
    holdout = Holdout.build(model.interactions, test, allow_repeats=repeats, sampled=sampled, seed=model.seed)
    if not len(holdout):
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in holdout.skipped.items())
        raise DataError(f"No user can be evaluated ({reasons}). Give events that the model has not learned.")
    return holdout

"""The counted models that every job tests beside its own."""

from collections.abc import Sequence

from ncf_tf.counting.counts import Counts
from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation import Assessment, Baseline
from ncf_tf.evaluation.validation import ValidationSplit, papers_protocol
from ncf_tf.models.counted import CountedModel
from ncf_tf.models.registry import MODELS
from ncf_tf.progress import logger, track
from ncf_tf.training.loop import Context
from ncf_tf.training.settings import Training

USUAL = (
    "popularity",
    "recent-popularity",
    "buy-again",
    "item-knn",
    "ease",
    "ease-recency",
    "next-item",
    "content",
)


def baselines_named(names: Sequence[str] | None) -> list[CountedModel]:
    """Popularity and these, or else the usual ones. Refuses one that is unknown or not installed."""
    known = {name: kind() for name, kind in MODELS.items() if issubclass(kind, CountedModel)}
    for name in names or ():
        if name not in known:
            raise SettingsError(f"There is no baseline {name!r}. Choose from {', '.join(known)}.")
        known[name].require_packages()
    wanted = USUAL if names is None else ("popularity", *names)
    return [model for name, model in known.items() if name in wanted]


def fit_baselines(
    train: Interactions,
    *,
    k: int,
    seed: int,
    allow_repeats: bool,
    names: Sequence[str] | None = None,
    split: ValidationSplit | None = None,
) -> list[Baseline]:
    """Tune those that suit the log on `split`, by default one of `train`. Then fit them to all of `train`."""
    models, context = [], Context(Training(k=k, allow_repeats=allow_repeats), seed)
    for model in baselines_named(names):
        if not (need := model.lacks(train, allow_repeats)):
            models.append(model)
        elif names is not None:
            logger.warning("The baseline %s is left out: it needs %s.", model.name, need)

    split = split or ValidationSplit.from_log(train, seed, allow_repeats, sampled=False)
    with Counts.shared(split.rows.histories):
        models = [model.tuned(split, context) for model in track(models, "Tuning baselines", len(models))]
        ndcgs = [model.validation_ndcg(split, context) if split.holdout else None for model in models]
    split.rows.release()
    with Counts.shared(train.histories):
        fitted = [model.computed(train, context) for model in track(models, "Fitting baselines", len(models))]
    return [
        Baseline(one.model.name, one.own_scores, dict(one.chosen), ndcg, one.notes)
        for one, ndcg in zip(fitted, ndcgs, strict=True)
    ]


def tested_baselines(
    train: Interactions,
    test: Interactions,
    k: Sequence[int],
    seed: int,
    allow_repeats: bool,
    names: Sequence[str] | None,
    split: ValidationSplit | None = None,
    sampled: bool | None = None,
    slow: bool = False,
) -> Assessment:
    """Fit the baselines and rank the test rows with them, ready for models to be set beside them."""
    logger.info("Fitting baselines")
    fitted = fit_baselines(train, k=k[0], seed=seed, allow_repeats=allow_repeats, names=names, split=split)
    sampled = papers_protocol(train) if sampled is None else sampled
    return Assessment(
        train, test, fitted, k=k, seed=seed, allow_repeats=allow_repeats, sampled=sampled, slow=slow
    )

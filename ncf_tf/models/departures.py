"""Each way in which a trained model departs from its paper, for the summary and the report."""

from collections.abc import Mapping
from typing import Any

from ncf_tf.data import Interactions
from ncf_tf.evaluation.holdout import NEGATIVES
from ncf_tf.models.base import MODELS, Model
from ncf_tf.training.session import Training

TERMS = {
    "network": "network",
    "factors": "factors",
    "gmf_factors": "GMF's factors",
    "layers": "layers",
    "widths": "tower's widths",
    "user_width": "user tower's width",
    "item_width": "item tower's width",
    "shared_embeddings": "shared embeddings",
    "learn_h": "GMF's h is learned",
    "inputs": "inputs",
    "features": "features beside ids",
    "loss": "loss",
    "l2": "L2 on embeddings",
    "gmf_l2": "L2 on GMF's embeddings",
    "weight_l2": "L2 on layers",
    "dropout": "dropout",
    "negatives": "negatives",
    "gmf_negatives": "GMF's negatives",
    "batch_size": "batch",
    "learning_rate": "rate",
    "base_rate": "base rate",
    "updates": "Adam's updates",
    "average": "averaged weights",
    "pretrain": "pre-training",
    "warm_epochs": "MLP's epochs from GMF's embeddings",
    "alpha": "alpha",
    "finetune_optimizer": "fine-tuning",
    "finetune_rate": "fine-tuning's rate",
    "recency": "newest events count more",
    "allow_repeats": "repeats count",
    "dislikes": "dislikes are left out",
    "targets": "only some events are targets",
    "split": "split",
    "test_negatives": "test negatives",
    "test_sampling": "their sampling",
}
"""What a paper decides, by the name of its setting. Papers leave open when training stops."""


def beside_paper(
    model: Model, training: Training, chosen: Mapping[str, Any], log: Interactions, test: Mapping[str, Any]
) -> dict[str, Any] | None:
    """`paper` in metrics.json. `chosen` has the settings that were left open, and `test` the figures."""
    original = next((kind for kind in type(model).__mro__ if kind in MODELS.values()), None)
    if model.paper is None or original is None:
        return None
    paper, recipe = original().resolve("paper", {})
    theirs = paper.model_dump() | recipe.model_dump() | dict(paper.implied_settings(recipe))
    theirs |= {"network": original.__name__, "dislikes": False, "targets": False, "split": "leave-one-out"}
    ours = model.model_dump() | training.model_dump() | dict(chosen)
    ours |= {"network": type(model).__name__, "dislikes": not log.liked.all(), "split": log.split}
    ours["targets"] = bool(log.targets)
    ours["finetune_optimizer"] = ours["finetune_optimizer"] or (training.fine_tunes and "adam")
    ours["finetune_rate"] = training.finetune_rate or theirs["finetune_rate"]
    if negatives := test.get("evaluated", {}).get("negatives"):
        theirs |= {"test_negatives": NEGATIVES, "test_sampling": "uniform"}
        ours["test_negatives"] = negatives["count"]
        ours["test_sampling"] = negatives["sampling"].replace("given", "uniform")
    compared = (ours.keys() & theirs.keys()) - model.idle_settings(training).keys()
    compared -= Training.model_fields.keys() - model.training_settings
    departures = [
        {"setting": name, "what": what, "ours": _plain(ours[name]), "paper": _plain(theirs[name])}
        for name, what in TERMS.items()
        if name in compared and ours[name] != theirs[name]
    ]
    alpha = chosen.get("alpha")
    fusion = alpha is not None and f"Fused with alpha = {alpha:g}: {alpha:g} GMF + {1 - alpha:g} MLP."
    return {"source": model.source, "fusion": fusion or None, "departures": departures}


def _plain(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "automatic" if value is None else f"{value:g}" if isinstance(value, float) else str(value)

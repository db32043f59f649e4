"""NeuMF's recipe: pre-train a GMF and an MLP, fuse them, and fine-tune (He et al. 2017, section 3.4.1)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ncf_tf.arrays import prefixed, under
from ncf_tf.data import Interactions
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.base import State
from ncf_tf.models.neural import FittedNetwork, NeuralModel
from ncf_tf.networks.network import Network
from ncf_tf.progress import logger
from ncf_tf.training.loop import Context, Progress, Validator


def pretrain_fuse_and_fine_tune(
    neumf: NeuralModel,
    halves: Sequence[NeuralModel],
    alphas: Sequence[float],
    split: ValidationSplit,
    context: Context,
) -> FittedNetwork:
    # 1. Train each half alone, with Adam, until it converges.
    gmf = halves[0].from_scratch(split, context.share(1 / 3))
    mlp = halves[1].from_scratch(split, context.share(1 / 2))

    # 2. Copy their weights into one network, with the alpha that validation likes best.
    fused = neumf.untrained(split.rows, context, split.horizon)
    validator = fused.validator(split, context.training.k)
    alpha, score = alphas[0], None
    if validator:
        scores = {}
        for alpha in alphas:
            fused.network.assign(fused_weights(gmf.network, mlp.network, alpha))
            scores[alpha] = context.session.broadcast_from_chief(
                validator.measure()[f"ndcg@{context.training.k}"]
            )
        alpha, score = max(scores.items(), key=lambda item: item[1])
        logger.info(
            f"Fused as {alpha:g} gmf + {1 - alpha:g} mlp: validation NDCG@{context.training.k} {score:.4f}"
        )
    fused.network.assign(fused_weights(gmf.network, mlp.network, alpha))

    # 3. Fine-tune the whole. If no epoch beats the fused weights on validation, they stay.
    tuning = fine_tune(fused, neumf.name, context, validator=validator, to_beat=score)

    records, needed = (*gmf.records, *mlp.records, *tuning.records), max(gmf.epochs_needed, mlp.epochs_needed)
    fused = replace(fused, records=records, epochs_needed=needed)
    if context.training.finetune_optimizer == "adam" and tuning.best_epoch:
        return fused
    return Fused.of(fused, [gmf, mlp], alpha, tuning.best_epoch)


def fused_weights(gmf: Network, mlp: Network, alpha: float) -> dict[str, np.ndarray]:
    """NeuMF's weights, such that its logit is alpha * GMF's + (1 - alpha) * the MLP's."""
    first, weights = gmf.values(), mlp.values()
    for table in gmf.tables:
        weights[table] = np.hstack([first[table], weights[table]])
    output = max(name[: len("mlp_0")] for name in weights if name.startswith("mlp_"))
    for name in weights:
        if name.startswith(output):
            weights[name] = (1 - alpha) * weights[name]
            if name.endswith("/bias"):
                weights[name] += alpha * first["gmf/bias"]
    return weights | {"gmf/h": alpha * first["gmf/h"]}


def fine_tune(
    fused: FittedNetwork,
    stage: str,
    context: Context,
    epochs: int | None = None,
    validator: Validator | None = None,
    to_beat: float | None = None,
) -> Progress:
    """Train a fused network in place."""
    training = context.training
    tuning = fused.stage(stage, context, training.finetune_optimizer, training.finetune_rate)
    return tuning.anneal(epochs or min(training.finetune_epochs, training.epochs), validator, to_beat)


def fine_tuned(fused: FittedNetwork, split: ValidationSplit, context: Context) -> FittedNetwork:
    """Step 3 alone, on a copy of a network that was fused by hand."""
    tuned = fused.grown(split.rows, context)
    validator = tuned.validator(tuned.model.affordable(split), context.training.k)
    score = validator.measure()[f"ndcg@{context.training.k}"] if validator else None
    tuning = fine_tune(tuned, tuned.model.name, context, validator=validator, to_beat=score)
    return replace(tuned, records=(*tuned.records, *tuning.records))


@dataclass(eq=False)
class Fused(FittedNetwork):
    """A NeuMF whose halves go on learning apart, and are then fused and fine-tuned as before.

    Learning together, they can overfit where neither does alone. So they stay apart unless validation has
    shown that Adam gains by training the whole.
    """

    halves: Sequence[FittedNetwork] = ()
    alpha: float = 0.5
    tuned_epochs: int = 0

    @classmethod
    def of(
        cls, whole: FittedNetwork, halves: Sequence[FittedNetwork], alpha: float, tuned_epochs: int
    ) -> "Fused":
        halves = [replace(half, records=()) for half in halves]
        common = {field.name: getattr(whole, field.name) for field in fields(FittedNetwork)}
        return cls(**common, halves=halves, alpha=alpha, tuned_epochs=tuned_epochs)

    def carried_over(self, interactions: Interactions, context: Context) -> FittedNetwork:
        whole, halves = (
            self.grown(interactions, context),
            [h.grown(interactions, context) for h in self.halves],
        )
        return whole if self.edited() else Fused.of(whole, halves, self.alpha, self.tuned_epochs)

    def continued(self, interactions: Interactions, stage: str, context: Context) -> FittedNetwork:
        if self.edited():
            return super().continued(interactions, stage, context)
        gmf, mlp = (
            half.continued(interactions, f"{half.model.name}-{stage}", context)
            if share
            else half.grown(interactions, context)
            for half, share in zip(self.halves, (self.alpha, 1 - self.alpha), strict=True)
        )
        fused = self.model.untrained(interactions, context, self.horizon)
        fused.network.assign(fused_weights(gmf.network, mlp.network, self.alpha))
        tuning = fine_tune(fused, stage, context, self.tuned_epochs).records if self.tuned_epochs else []
        records = (*self.records, *gmf.records, *mlp.records, *tuning)
        fused = replace(fused, records=records, epochs_needed=self.epochs_needed)
        return Fused.of(fused, [gmf, mlp], self.alpha, self.tuned_epochs)

    def state(self) -> State:
        about, arrays = super().state()
        if self.edited():
            return State(about, arrays)
        needed = [half.epochs_needed for half in self.halves]
        fusion = {
            "shares": [self.alpha, 1 - self.alpha],
            "tuned_epochs": self.tuned_epochs,
            "epochs_needed": needed,
        }
        for half in self.halves:
            arrays = {**arrays, **prefixed(f"parts/{half.model.name}/", half.network.values())}
        return State({**about, "fusion": fusion}, arrays)

    @classmethod
    def restore(
        cls, whole: FittedNetwork, halves: Sequence[NeuralModel], state: State, context: Context
    ) -> FittedNetwork:
        fusion, restored = state.about["fusion"], []
        for half, needed in zip(halves, fusion["epochs_needed"], strict=True):
            restored.append(
                replace(half.untrained(whole.interactions, context, whole.horizon), epochs_needed=needed)
            )
            restored[-1].network.assign(under(f"parts/{half.name}/", state.arrays))
        return cls.of(whole, restored, fusion["shares"][0], fusion["tuned_epochs"])

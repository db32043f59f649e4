"""NeuMF's fusion of a trained GMF and a trained MLP (He et al. 2017, section 3.4.1), and what follows it."""

from collections.abc import Sequence
from typing import Self

import keras

from ncf_tf.arrays import prefixed, under
from ncf_tf.data import Interactions
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.models.scorer import State
from ncf_tf.training.session import Session


def fuse_networks(gmf: keras.Model, mlp: keras.Model, neumf: keras.Model, alpha: float) -> None:
    """Give NeuMF its halves' layers, and h = [alpha h_GMF ; (1 - alpha) h_MLP] (equation 13).

    Its logit is then alpha * GMF's + (1 - alpha) * the MLP's.
    """
    for layer in (*gmf.layers, *mlp.layers):
        if layer.weights and layer.name != "h":
            neumf.get_layer(layer.name).set_weights(layer.get_weights())
    first, second, fused = (network.get_layer("h") for network in (gmf, mlp, neumf))
    fused.h.assign(keras.ops.concatenate([alpha * first.h, (1 - alpha) * second.h]))
    fused.bias.assign(alpha * first.bias + (1 - alpha) * second.bias)


def fine_tune(
    neumf: NeuralScorer, stage: str, session: Session, holdout: Holdout | None, epochs: int | None = None
) -> int:
    """Train a fused network in place, and return the epoch that it keeps: 0 if none gains on validation.

    The paper does so with plain SGD, since Adam's moments are not carried over from the halves.
    """
    return neumf.train(
        stage,
        session,
        holdout,
        epochs or session.finetune_epochs,
        optimizer=session.finetune_optimizer,
        rate_share=session.finetune_rate,
        to_beat=neumf.validate(holdout, session)[f"ndcg@{session.k}"] if holdout else -1,
    )


class FusedScorer(NeuralScorer):
    """A NeuMF that keeps its halves. With more events they go on apart, and are fused and fine-tuned again.

    Learning together, they can overfit where neither does alone.
    """

    alpha = 0.5
    tuned_epochs = 0

    def __init__(self, whole: NeuralScorer, gmf: NeuralScorer, mlp: NeuralScorer) -> None:
        """It takes the network of `whole`, and the halves' records of epochs."""
        super().__init__(whole.model, whole.net, whole.log, whole.allow_repeats, whole.held_out)
        self.halves, self.records = (gmf, mlp), [*whole.records, *gmf.records, *mlp.records]
        self.epochs_needed = max(gmf.epochs_needed, mlp.epochs_needed)
        gmf.records = mlp.records = ()

    def fuse(self, alpha: float) -> Self:
        """Set its weights from its halves'."""
        gmf, mlp = self.halves
        fuse_networks(gmf.net.graph, mlp.net.graph, self.net.graph, alpha)
        self.alpha = alpha
        return self

    def fit_more(self, log: Interactions, stage: str, session: Session) -> NeuralScorer:
        gmf, mlp = (
            half.fit_more(log, f"{half.model.name}-{stage}", session) if share else half.resize(log, session)
            for half, share in zip(self.halves, (self.alpha, 1 - self.alpha), strict=True)
        )
        other = FusedScorer(super().resize(log, session), gmf, mlp).fuse(self.alpha)
        other.tuned_epochs = self.tuned_epochs
        if self.tuned_epochs:
            fine_tune(other, stage, session, None, self.tuned_epochs)
        return other

    def resize(self, log: Interactions, session: Session) -> NeuralScorer:
        other = FusedScorer(
            super().resize(log, session), *(half.resize(log, session) for half in self.halves)
        )
        other.alpha, other.tuned_epochs = self.alpha, self.tuned_epochs
        return other

    def state(self) -> State:
        about, arrays = super().state()
        fusion = {
            "shares": [self.alpha, 1 - self.alpha],
            "tuned_epochs": self.tuned_epochs,
            "epochs_needed": [half.epochs_needed for half in self.halves],
        }
        for half in self.halves:
            arrays = {**arrays, **prefixed(f"parts/{half.model.name}/", half.net.values())}
        return State({**about, "fusion": fusion}, arrays)

    @classmethod
    def restore(
        cls, whole: NeuralScorer, models: Sequence[NeuralModel], state: State, session: Session
    ) -> Self:
        """Undo `state`, given the restored whole and the halves' settings."""
        fusion = state.about["fusion"]
        halves = [model.untrained(whole.log, session, whole.held_out) for model in models]
        for half, needed in zip(halves, fusion["epochs_needed"], strict=True):
            half.net.assign(under(f"parts/{half.model.name}/", state.arrays))
            half.epochs_needed = needed
        self = cls(whole, *halves)
        self.alpha, self.tuned_epochs, self.visitors = (
            fusion["shares"][0],
            fusion["tuned_epochs"],
            whole.visitors,
        )
        return self

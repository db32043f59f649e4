"""A NeuMF that keeps its GMF and its MLP, so that they can go on apart with new events."""

from collections.abc import Sequence
from typing import Any, Self

from ncf_tf.arrays import prefixed, under
from ncf_tf.data import Interactions
from ncf_tf.models.neural import NeuralScorer
from ncf_tf.models.scorer import State
from ncf_tf.models.warm_start import following
from ncf_tf.training.session import Session


class HalvesScorer(NeuralScorer):
    """Learning together, the halves can overfit where neither does alone. So they are fused anew each time.

    Args:
        whole: The fused network, whose weights it shares.
        halves: The GMF and the MLP.
        alpha: GMF's share.
        tuned_epochs: How many epochs of fine-tuning follow a fusion.
    """

    model: Any
    """A `NeuMF`."""

    def __init__(
        self, whole: NeuralScorer, halves: Sequence[NeuralScorer], alpha: float, tuned_epochs: int
    ) -> None:
        super().__init__(whole.model, whole.net, whole.log, whole.allow_repeats, whole.validation_stats)
        self.take_notes(whole)
        self.chosen = {**self.chosen, "alpha": alpha}  # A run of an earlier format has it only here.
        self.alpha, self.tuned_epochs = alpha, tuned_epochs
        self.halves = [half.bare() for half in halves]
        for half in self.halves:
            half.records = ()  # The whole has them.

    def fit_more(self, log: Interactions, stage: str, session: Session) -> NeuralScorer:
        gmf, mlp = self.halves

        def more(half: NeuralScorer, share: float) -> NeuralScorer:
            return (
                half.fit_more(log, f"{half.model.name}-{stage}", session)
                if share
                else half.resize(log, session)
            )

        later = more(gmf, self.alpha)
        if self.alpha and self.model.halves[1].starts_from(gmf.model, session):
            halves = [later, following(mlp, gmf, later, session)]
        else:
            halves = [later, more(mlp, 1 - self.alpha)]
        whole = self.model.fused(*halves, self.alpha, session)
        whole.records = [*self.records, *whole.records]
        if self.tuned_epochs:
            self.model.fine_tune(whole, stage, session.but(finetune_epochs=self.tuned_epochs))
        return HalvesScorer(whole, halves, self.alpha, self.tuned_epochs)

    def resize(self, log: Interactions, session: Session) -> NeuralScorer:
        halves = [half.resize(log, session) for half in self.halves]
        return HalvesScorer(super().resize(log, session), halves, self.alpha, self.tuned_epochs)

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
    def restore(cls, whole: NeuralScorer, state: State, session: Session) -> Self:
        """Undo `state`, given the restored whole."""
        fusion, models = state.about["fusion"], whole.model.halves  # type: ignore[attr-defined]
        halves = [model.untrained(whole.log, session, whole.validation_stats) for model in models]
        for half, needed in zip(halves, fusion["epochs_needed"], strict=True):
            half.net.assign(under(f"parts/{half.model.name}/", state.arrays))
            half.epochs_needed = needed
        self = cls(whole, halves, fusion["shares"][0], fusion["tuned_epochs"])
        self.visitors = whole.visitors
        return self

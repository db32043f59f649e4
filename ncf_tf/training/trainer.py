"""From a log to trained weights: pre-training, fusion, and going on with held-out or new rows."""

import gc
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ncf_tf.arrays import Ints
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.models import Model
from ncf_tf.models.graph import Graph, Sizes
from ncf_tf.models.scoring import Scoring
from ncf_tf.progress import log as notes
from ncf_tf.training.divisions import RandomDivider, TimeDivider
from ncf_tf.training.examples import Examples
from ncf_tf.training.growing import catch_up, grown_weights
from ncf_tf.training.lists import Lists
from ncf_tf.training.loop import Record, Session, Stage, Validate
from ncf_tf.training.memory import require_memory
from ncf_tf.training.pairs import NONE, MatrixPairs, Pairs
from ncf_tf.training.settings import Training

CONTINUATION_SHARE = 0.125
CONTINUATION_RATE = 0.5
"""Of the learning rate; half of this for a fused model. Always with Adam: SGD barely moves a new row."""
UNVALIDATED_EPOCHS = 20


@dataclass(frozen=True)
class Validation:
    protocol: str
    measure: Callable[[Scoring], dict[str, float]]

    def of(self, scoring: Scoring) -> Validate:
        def validate() -> dict[str, float]:
            scoring.refresh()
            return self.measure(scoring)

        return validate


@dataclass(frozen=True, eq=False)
class Trained:
    graph: Graph
    log: Interactions
    """The rows that it has learned from."""
    records: tuple[Record, ...]
    epochs_needed: int
    """The most epochs that a stage took to reach its best."""


@dataclass(frozen=True)
class Trainer:
    model: Model
    training: Training
    seed: int
    session: Session

    def train(self, log: Interactions, validation: Validation | None) -> Trained:
        """Train from the start. With no validation rows, each stage runs for a fixed time."""
        require_memory(self.model, self.training, log)
        if not self._fuses:
            return self._stage(self.model, log, validation)
        parts, needed = [], 0
        records: tuple[Record, ...] = ()
        for done, part in enumerate(self.model.parts):
            session = self.session.share(1 / (len(self.model.parts) + 1 - done))
            trained = replace(self, session=session)._stage(part, log, validation)
            parts.append(trained.graph)
            records, needed = (*records, *trained.records), max(needed, trained.epochs_needed)
        del trained
        fused = self._stage(self.model, log, validation, parts)
        return Trained(fused.graph, log, (*records, *fused.records), max(needed, fused.epochs_needed))

    def go_on(self, trained: Trained, log: Interactions, name: str) -> Trained:
        """Return a copy that has also learned `log`, which holds the old rows and more."""
        graph = self._build(self.model, log)
        graph.assign(grown_weights(trained.graph, trained.log, graph, log))
        examples = examples_for(self.model, graph, log, self.training, catch_up(trained.log, log))
        rate_share = CONTINUATION_RATE / (2 if self._fuses else 1)
        stage = self._new_stage(name, self.model, graph, examples, "adam", rate_share)
        epochs = self.training.continuation or math.ceil(trained.epochs_needed * CONTINUATION_SHARE)
        progress = stage.anneal(min(max(epochs, 1), self.training.epochs))
        return Trained(graph, log, (*trained.records, *progress.records), trained.epochs_needed)

    @property
    def _fuses(self) -> bool:
        return self.training.pretrain and bool(self.model.parts)

    def _build(self, model: Model, log: Interactions) -> Graph:
        gc.collect()  # An earlier stage's tables are held in reference cycles.
        sizes = Sizes.of(log.histories, self.training.allow_repeats)
        return model.build(sizes, np.random.default_rng([self.seed, *model.name.encode()]))

    def _stage(
        self, model: Model, log: Interactions, validation: Validation | None, parts: list[Graph] | None = None
    ) -> Trained:
        """`parts` are fused and then dropped from the list, to free their tables."""
        graph, warm = self._build(model, log), parts is not None
        validate = validation.of(Scoring(graph, log.histories)) if validation else None
        if parts is not None:
            self._fuse(graph, parts, validate)
            parts.clear()
            gc.collect()
        examples = examples_for(model, graph, log, self.training)
        optimizer = self.training.finetune_optimizer if warm else "adam"
        rate_share = self.training.finetune_rate if warm else 1
        stage = self._new_stage(model.name, model, graph, examples, optimizer, rate_share)
        if validation and validate:
            progress = stage.converge(validate, validation.protocol, warm)
            notes.info("%s: kept epoch %d, the best on validation", model.name, progress.best_epoch)
        else:
            progress = stage.anneal(min(self.training.epochs, UNVALIDATED_EPOCHS))
        return Trained(graph, log, tuple(progress.records), progress.best_epoch)

    def _fuse(self, graph: Graph, parts: list[Graph], validate: Validate | None) -> None:
        scores = {}
        for label, weights in self.model.fusions(parts):
            graph.assign(weights)
            if validate is None:
                return
            scores[label] = self.session.agreed(validate()[f"ndcg@{self.training.k}"])
        best = max(scores, key=scores.__getitem__)
        notes.info("Fused with %s: validation NDCG@%d %.4f", best, self.training.k, scores[best])
        graph.assign(next(weights for label, weights in self.model.fusions(parts) if label == best))

    def _new_stage(
        self,
        name: str,
        model: Model,
        graph: Graph,
        examples: Examples,
        optimizer: Literal["adam", "sgd"],
        share: float,
    ) -> Stage:
        training = self.training
        # Adam's rate grows with the square root of the batch size, and SGD's in proportion.
        scale = examples.rate_scale ** (2 if optimizer == "sgd" else 1)
        rate = training.learning_rate or training.base_rate * scale
        return Stage(name, model, graph, examples, training, optimizer, rate * share, self.seed, self.session)


def examples_for(
    model: Model, graph: Graph, log: Interactions, training: Training, again: Ints = NONE
) -> Examples:
    histories, sizes = log.histories, (training.negatives, training.batch_size)
    if model.examples == "pairs":
        return (MatrixPairs if graph.reads_history else Pairs)(histories, *sizes, again)
    if model.examples == "next" and times_differ(log.times):
        divider = TimeDivider(log, training.allow_repeats)
        return Lists(histories, divider, *sizes, audiences=False)
    return Lists(histories, RandomDivider(histories), *sizes, audiences=graph.reads_audience)

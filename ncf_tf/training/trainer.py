"""From a log to trained weights, and going on with held-out or new rows."""

import gc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ncf_tf.common.arrays import NONE, Ints
from ncf_tf.data import Interactions
from ncf_tf.data.splitting import times_differ
from ncf_tf.models import Model
from ncf_tf.models.graph import Graph, Sizes
from ncf_tf.models.scoring import Scoring
from ncf_tf.training.divisions import RandomDivider, TimeDivider
from ncf_tf.training.examples import Examples
from ncf_tf.training.growing import catch_up, grown_weights, news
from ncf_tf.training.lists import Lists
from ncf_tf.training.loop import Judge, Record, Session, Stage
from ncf_tf.training.memory import require_memory
from ncf_tf.training.pairs import MatrixPairs, Pairs
from ncf_tf.training.settings import Training

CONTINUATION_SHARE = 0.125
CONTINUATION_RATE = 0.5
"""Of the learning rate. Always with Adam: SGD barely moves a new row."""
SLOWEST_PACE = 0.4
"""However few the new rows, a new user or item must still be learned."""
UNVALIDATED_EPOCHS = 20
MANY_IDS = 10_000


@dataclass(frozen=True)
class Validation:
    protocol: str
    measure: Callable[[Scoring], dict[str, float]]

    def of(self, scoring: Scoring) -> Judge:
        def measure() -> dict[str, float]:
            scoring.refresh()
            return self.measure(scoring)

        return Judge(self.protocol, measure)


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
        return self._from_start(self.model, log, validation)

    def go_on(self, trained: Trained, log: Interactions, name: str) -> Trained:
        """Return a copy that has also learned `log`, which holds the old rows and more."""
        return self._continue(self.model, trained, log, name, CONTINUATION_RATE)

    def _build(self, model: Model, log: Interactions) -> Graph:
        if len(log.user_ids) + len(log.item_ids) > MANY_IDS:
            gc.collect()  # An earlier stage's tables are held in reference cycles.
        sizes = Sizes.of(log.histories, self.training.allow_repeats)
        return model.build(sizes, np.random.default_rng([self.seed, *model.name.encode()]))

    def _grown(self, model: Model, trained: Trained, log: Interactions) -> Graph:
        graph = self._build(model, log)
        graph.assign(grown_weights(trained.graph, trained.log, graph, log))
        return graph

    def _from_start(self, model: Model, log: Interactions, validation: Validation | None) -> Trained:
        graph = self._build(model, log)
        stage = self._new_stage(model.name, model, graph, log)
        if validation:
            progress = stage.converge(validation.of(Scoring(graph, log.histories)))
        else:
            progress = stage.anneal(min(self.training.epochs, UNVALIDATED_EPOCHS))
        return Trained(graph, log, tuple(progress.records), progress.best_epoch)

    def _continue(
        self, model: Model, trained: Trained, log: Interactions, name: str, share: float
    ) -> Trained:
        graph = self._grown(model, trained, log)
        favour = self.training.recency and log.split != "random" and times_differ(log.times)
        # A model that predicts parts of histories has no weights for a pair that could lag behind.
        lags = model.examples == "pairs" or (favour and not _in_order(model, log))
        again = catch_up(trained.log, log, favour) if lags else NONE
        epochs, pace = self._effort(trained, log)
        stage = self._new_stage(name, model, graph, log, share=share * pace, again=again)
        progress = stage.anneal(min(epochs, self.training.epochs))
        return Trained(graph, log, (*trained.records, *progress.records), trained.epochs_needed)

    def _effort(self, trained: Trained, log: Interactions) -> tuple[int, float]:
        """A continuation's epochs, and a factor for its rate. In full every night, it would overfit."""
        if self.training.continuation:
            return self.training.continuation, 1
        full = max(math.ceil(trained.epochs_needed * CONTINUATION_SHARE), 1)
        wanted = full * news(trained.log, log)
        epochs = max(round(wanted), 1)
        return epochs, float(np.clip(wanted / epochs, SLOWEST_PACE, 1))

    def _new_stage(
        self,
        name: str,
        model: Model,
        graph: Graph,
        log: Interactions,
        *,
        optimizer: Literal["adam", "sgd"] = "adam",
        share: float = 1,
        again: Ints = NONE,
    ) -> Stage:
        training = self.training
        examples = examples_for(model, graph, log, training, again)
        # Adam's rate grows with the square root of the batch size, and SGD's in proportion.
        scale = examples.rate_scale ** (2 if optimizer == "sgd" else 1)
        rate = training.learning_rate or training.base_rate * scale
        return Stage(name, model, graph, examples, training, optimizer, rate * share, self.seed, self.session)


def _in_order(model: Model, log: Interactions) -> bool:
    return model.examples == "next" and times_differ(log.times)


def examples_for(
    model: Model, graph: Graph, log: Interactions, training: Training, again: Ints = NONE
) -> Examples:
    histories, sizes = log.histories, (training.negatives_for(model), training.batch_size)
    if model.examples == "pairs":
        return (MatrixPairs if graph.reads_history else Pairs)(histories, *sizes, again)
    if _in_order(model, log):
        divider = TimeDivider(log, training.allow_repeats)
        return Lists(histories, divider, *sizes, audiences=False)
    return Lists(histories, RandomDivider(histories, again), *sizes, audiences=graph.reads_audience)

"""Pre-trains a model's parts, fuses them, and fine-tunes the whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions
from ncf_tf.models import Model
from ncf_tf.models.graph import Graph
from ncf_tf.models.scoring import Scoring
from ncf_tf.training.loop import Judge, Session, Stage
from ncf_tf.training.memory import require_memory
from ncf_tf.training.settings import Training
from ncf_tf.training.trainer import CONTINUATION_RATE, Trained, Trainer, Validation


@dataclass(frozen=True, eq=False)
class Fused(Trained):
    """A fused model whose parts go on learning apart."""

    parts: Sequence[Trained]
    shares: Sequence[float]
    tuned_epochs: int


class FusingTrainer(Trainer):
    def train(self, log: Interactions, validation: Validation | None) -> Trained:
        require_memory(self.model, self.training, log)
        parts = []
        for done, part in enumerate(self.model.parts):
            session = self.session.share(1 / (len(self.model.parts) + 1 - done))
            parts.append(replace(self, session=session)._from_start(part, log, validation))
        return self._fuse(parts, log, validation)

    def go_on(self, trained: Trained, log: Interactions, name: str) -> Trained:
        if isinstance(trained, Fused):
            return self._fuse_again(trained, log, name)
        return self._continue(self.model, trained, log, name, CONTINUATION_RATE / 2)

    def _fuse(self, parts: Sequence[Trained], log: Interactions, validation: Validation | None) -> Trained:
        graph = self._build(self.model, log)
        judge = validation.of(Scoring(graph, log.histories)) if validation else None
        graphs = [part.graph for part in parts]
        shares, score = self._best_mix(graph, graphs, judge) if judge else (self.model.mixes[0], None)
        graph.assign(self.model.fuse(graphs, shares))
        epochs = min(self.training.finetune_epochs, self.training.epochs)
        progress = self._fine_tuning(self.model.name, graph, log).anneal(epochs, judge, score)
        records = (*(record for part in parts for record in part.records), *progress.records)
        needed = max(part.epochs_needed for part in parts)
        # Learning together, the parts can overfit where neither does alone. So they go on apart, unless
        # validation has just shown that Adam gains by it.
        if self.training.finetune_optimizer == "adam" and progress.best_epoch:
            return Trained(graph, log, records, needed)
        return Fused(graph, log, records, needed, parts, shares, progress.best_epoch)

    def _fuse_again(self, fused: Fused, log: Interactions, name: str) -> Fused:
        parts = []
        for model, part, share in zip(self.model.parts, fused.parts, fused.shares, strict=True):
            if share:
                stage = f"{model.name}-{name}"
                parts.append(self._continue(model, replace(part, records=()), log, stage, CONTINUATION_RATE))
            else:
                parts.append(Trained(self._grown(model, part, log), log, (), part.epochs_needed))
        records = [*fused.records, *(record for part in parts for record in part.records)]
        graph = self._build(self.model, log)
        graph.assign(self.model.fuse([part.graph for part in parts], fused.shares))
        if fused.tuned_epochs:
            records += self._fine_tuning(name, graph, log).anneal(fused.tuned_epochs).records
        return replace(fused, graph=graph, log=log, records=tuple(records), parts=parts)

    def _best_mix(self, graph: Graph, parts: Sequence[Graph], judge: Judge) -> tuple[Sequence[float], float]:
        scores = []
        for shares in self.model.mixes:
            graph.assign(self.model.fuse(parts, shares))
            scores.append(self.session.broadcast_from_chief(judge.measure()[f"ndcg@{self.training.k}"]))
        best = self.model.mixes[int(np.argmax(scores))]
        terms = " + ".join(
            f"{share:g} {part.name}" for share, part in zip(best, self.model.parts, strict=True)
        )
        logger.info("Fused as %s: validation NDCG@%d %.4f", terms, self.training.k, max(scores))
        return best, max(scores)

    def _fine_tuning(self, name: str, graph: Graph, log: Interactions) -> Stage:
        optimizer, share = self.training.finetune_optimizer, self.training.finetune_rate
        return self._new_stage(name, self.model, graph, log, optimizer=optimizer, share=share)


def trainer_for(model: Model, training: Training, seed: int, session: Session) -> Trainer:
    kind = FusingTrainer if training.pretrain and model.parts else Trainer
    return kind(model, training, seed, session)

"""Where a job's training reports its progress and keeps its checkpoints."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ncf_tf.api.recommender import Recommender
from ncf_tf.common import files
from ncf_tf.common.progress import logger
from ncf_tf.runs.folder import BOARD
from ncf_tf.training import board
from ncf_tf.training.checkpoints import Checkpoints
from ncf_tf.training.distributed import is_chief
from ncf_tf.training.loop import Record, Session


def log_epoch(record: Record) -> None:
    rate = record["examples"] / record["seconds"]
    text = f"{record['stage']} epoch {record['epoch']}: loss {record['loss']:.4f}, {rate:,.0f} examples/s"
    scores = " ".join(f"{name} {value:.4f}" for name, value in record["validation"].items())
    logger.info("%s", f"{text}, validation ({record['protocol']}) {scores}" if scores else text)


def settings_of(candidate: Recommender) -> dict[str, Any]:
    settings = candidate.model.model_dump(mode="json") | candidate.training.model_dump()
    return {f"{candidate.model.name} {key}": value for key, value in settings.items()}


@dataclass(frozen=True)
class ResumableSessions:
    """Sessions that keep checkpoints and live TensorBoard logs in `work`."""

    work: Path
    resume: bool
    strategy: Any = None

    def __call__(self, seed: int, candidate: Recommender) -> Session:
        # Named by what is trained, as a resumed search may try other settings, or in another order.
        name = hashlib.sha256(json.dumps([seed, settings_of(candidate)]).encode()).hexdigest()[:16]
        checkpoints = Checkpoints(self.work / name, writes=is_chief(self.strategy), reads=self.resume)
        return Session(strategy=self.strategy, checkpoints=checkpoints, on_epoch=self._on_epoch)

    def _on_epoch(self, record: Record) -> None:
        log_epoch(record)
        if is_chief(self.strategy):
            with files.explained(self.work):
                board.write_epoch(self.work / BOARD, record)

"""The work that every side is given."""

from dataclasses import dataclass
from typing import Literal

K = 10
DMF_WIDTHS = {"user": 512, "item": 1024}
DMF_BATCHES = (1024, 4096, 16384, 65536)


@dataclass(frozen=True)
class Work:
    title: str
    measure: Literal["rate", "best_batch", "ranking", "quality"]
    model: Literal["neumf", "dmf"] = "neumf"
    factors: int = 8
    batch: int = 4096
    negatives: int = 4
    learning_rate: float = 0.001

    @property
    def positives(self) -> int:
        return self.batch // (1 + self.negatives)

    @property
    def step_examples(self) -> int:
        """The batch size, rounded down to whole groups of a positive and its negatives."""
        return self.positives * (1 + self.negatives)

    @property
    def tower(self) -> list[int]:
        """The width of the MLP's input, then of each hidden layer."""
        return [self.factors * multiple for multiple in (8, 4, 2, 1)]


def _dmf(title: str, measure: Literal["rate", "best_batch"]) -> Work:
    return Work(title, measure, "dmf", factors=64, negatives=7, learning_rate=0.0001)


ROWS = {
    "neumf8-256": Work("NeuMF, 8 factors, batch 256", "rate", batch=256),
    "neumf8": Work("NeuMF, 8 factors, batch 4,096", "rate"),
    "neumf64": Work("NeuMF, 64 factors, batch 4,096", "rate", factors=64),
    "dmf": _dmf("DMF [512, 64] and [1024, 64], batch 4,096", "rate"),
    "dmf-epoch": _dmf("A DMF epoch, each side at its best batch size", "best_batch"),
    "ranking": Work("Ranking all items for all users, NeuMF at 8 factors", "ranking"),
    "quality": Work("NeuMF, 8 factors, batch 4,096, to the target quality", "quality", learning_rate=0.004),
}

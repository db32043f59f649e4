"""What a side must do to be measured."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.work import Work

OnStep = Callable[[int], None]
OnEpoch = Callable[[], None]


class Rows(NamedTuple):
    """The training and validation rows, with users and items numbered from 0."""

    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray
    held_users: np.ndarray
    candidates: np.ndarray
    """For each of `held_users`, the held-out item and then the negatives, padded with -1."""

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.users.max()) + 1, int(self.items.max()) + 1

    def seen(self) -> np.ndarray:
        seen = np.zeros(self.shape, bool)
        seen[self.users, self.items] = True
        return seen

    def save(self, folder: Path) -> None:
        np.savez(folder / "rows.npz", **self._asdict())

    @classmethod
    def load(cls, folder: Path) -> "Rows":
        with np.load(folder / "rows.npz", allow_pickle=False) as arrays:
            return cls(**arrays)


class Side(ABC):
    def __init__(self, rows: Rows, folder: Path) -> None:
        """Load the data into the side's own structures. This is never timed."""
        self.rows, self.folder = rows, folder

    @abstractmethod
    def build(self, work: Work) -> None:
        """Make a fresh model."""

    @abstractmethod
    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        """Start an epoch, and go on until a callback raises. `on_step` takes the examples just learned."""

    @abstractmethod
    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """[B], [B, G] -> [B, G]."""

    @abstractmethod
    def rank(self) -> None:
        """Find the best K of all unseen items for every validation user."""

"""Finished cells, and whether one is ahead of another beyond the noise."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ncf_tf.evaluation.verdict import paired_difference
from reproduction.cells import Cell
from reproduction.published import Figures

NOT_RUN = "not run"


def pair(figures: Figures) -> str:
    if np.isnan(figures).any():
        return NOT_RUN
    return "/".join(f"{value:.3f}".removeprefix("0") for value in figures)


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _read(self, cell: Cell) -> dict[str, Any]:
        path = self._folder / f"{cell.key}.json"
        return json.loads(path.read_bytes()) if path.exists() else {"hr": [np.nan], "ndcg": [np.nan]}

    def per_user(self, cell: Cell) -> np.ndarray:
        """HR and NDCG [2, users]. NaN for a cell that has not run."""
        found = self._read(cell)
        return np.array([found["hr"], found["ndcg"]])

    def figures(self, cell: Cell) -> Figures:
        hr, ndcg = self.per_user(cell).mean(1)
        return hr, ndcg

    def text(self, cell: Cell) -> str:
        """Its figures, and the rate if that was chosen."""
        rate = self._read(cell).get("rate")
        return pair(self.figures(cell)) + (f" ({rate:g})" if rate else "")

    def minutes(self, cells: Iterable[Cell]) -> int:
        return round(sum(self._read(cell).get("seconds", 0) for cell in cells) / 60)

    def claim(self, ahead: Cell, behind: Cell) -> list[str]:
        """The difference in NDCG@10 with its interval, and what that says of the claim."""
        if NOT_RUN in (self.text(ahead), self.text(behind)):
            return ["", NOT_RUN]
        gap = paired_difference(self.per_user(ahead)[1], self.per_user(behind)[1])
        outcome = "Held" if gap.low > 0 else "Reversed" if gap.high < 0 else "Within the noise"
        return [f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})", outcome]

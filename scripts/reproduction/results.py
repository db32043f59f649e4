"""Finished cells, and whether one is ahead of another beyond the noise."""

import json
from pathlib import Path

import numpy as np

from ncf_tf.evaluation import paired_difference
from reproduction.cells import Cell
from reproduction.published import Figures


def pair(figures: Figures) -> str:
    return "/".join(f"{value:.3f}".removeprefix("0") for value in figures)


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def per_user(self, *cells: Cell) -> np.ndarray:
        """HR and NDCG [2, users], averaged over the cells."""
        found = [json.loads((self._folder / f"{cell.key}.json").read_bytes()) for cell in cells]
        return np.mean([[result["hr"], result["ndcg"]] for result in found], axis=0)

    def figures(self, *cells: Cell) -> Figures:
        hr, ndcg = self.per_user(*cells).mean(1)
        return hr, ndcg

    def text(self, cell: Cell) -> str:
        return pair(self.figures(cell))

    def claim(self, ahead: list[Cell], behind: list[Cell]) -> list[str]:
        """The difference in NDCG@10 with its interval, and what that says of the claim."""
        gap = paired_difference(self.per_user(*ahead)[1], self.per_user(*behind)[1])
        outcome = "Held" if gap.low > 0 else "Reversed" if gap.high < 0 else "Within the noise"
        return [f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})", outcome]

"""Finished cells, and whether one is ahead of another beyond the noise."""

import json
from pathlib import Path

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

    def per_user(self, *cells: Cell) -> np.ndarray:
        """HR and NDCG [2, users], averaged over the cells. NaN unless all of them have run."""
        paths = [self._folder / f"{cell.key}.json" for cell in cells]
        if not all(path.exists() for path in paths):
            return np.full((2, 1), np.nan)
        found = [json.loads(path.read_bytes()) for path in paths]
        return np.mean([[result["hr"], result["ndcg"]] for result in found], axis=0)

    def figures(self, *cells: Cell) -> Figures:
        hr, ndcg = self.per_user(*cells).mean(1)
        return hr, ndcg

    def text(self, cell: Cell) -> str:
        return pair(self.figures(cell))

    def claim(self, ahead: list[Cell], behind: list[Cell]) -> list[str]:
        """The difference in NDCG@10 with its interval, and what that says of the claim."""
        if NOT_RUN in (pair(self.figures(*ahead)), pair(self.figures(*behind))):
            return ["", NOT_RUN]
        gap = paired_difference(self.per_user(*ahead)[1], self.per_user(*behind)[1])
        outcome = "Held" if gap.low > 0 else "Reversed" if gap.high < 0 else "Within the noise"
        return [f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})", outcome]

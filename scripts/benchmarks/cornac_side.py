"""Cornac's NeuMF on PyTorch, with its own sampler, training loop and ranking. It has no DMF."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cornac
import numpy as np
import torch

from benchmarks.side import OnEpoch, OnStep, Rows, Side
from benchmarks.work import K, Work

VERSION = f"Cornac {cornac.__version__} on PyTorch {torch.__version__}"
ENDLESS = 10**6


class Runner(Side):
    def __init__(self, rows: Rows, folder: Path) -> None:
        super().__init__(rows, folder)
        maps = [{row: row for row in range(size)} for size in rows.shape]
        columns = (rows.users.astype(int), rows.items.astype(int), rows.ratings.astype(float))
        self._dataset = cornac.data.Dataset(*rows.shape, *maps, columns, seed=0)
        self._batches = self._dataset.uir_iter
        # Its sampler would otherwise build this on first use, inside the timing.
        self._seen = self._dataset.dok_matrix.tocsr()

    def build(self, work: Work) -> None:
        self._model = cornac.models.NeuMF(
            num_factors=work.factors,
            layers=work.tower,
            num_epochs=0,
            batch_size=work.positives,
            num_neg=work.negatives,
            lr=work.learning_rate,
            backend="pytorch",
            verbose=False,
            seed=0,
        ).fit(self._dataset)

    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        def batches(*arguments: Any, **options: Any) -> Iterator[Any]:
            for batch in self._batches(*arguments, **options):
                yield batch
                on_step(len(batch[0]))
            on_epoch()

        self._dataset.uir_iter, self._model.num_epochs = batches, ENDLESS
        self._model.fit(self._dataset)

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = [torch.from_numpy(ids.astype(int)) for ids in (users.repeat(items.shape[1]), items.ravel())]
        with torch.no_grad():
            return self._model.model(*pairs).numpy().reshape(items.shape)

    def rank(self) -> None:
        indptr, seen, catalogue = self._seen.indptr, self._seen.indices, np.arange(self._seen.shape[1])
        for user in self.rows.held_users.tolist():
            self._model.rank(user, np.delete(catalogue, seen[indptr[user] : indptr[user + 1]]), K)

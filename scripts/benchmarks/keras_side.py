"""The models as a Keras tutorial would write them: stock layers, `fit`, and negatives drawn in NumPy."""

from pathlib import Path

import keras
import numpy as np

from benchmarks.side import OnEpoch, OnStep, Rows, Side
from benchmarks.work import DMF_WIDTHS, K, Work

VERSION = f"Keras {keras.__version__}"
PAIRS_PER_BLOCK = 2**16


def _gaussian() -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=0.01)


class Runner(Side):
    def __init__(self, rows: Rows, folder: Path) -> None:
        super().__init__(rows, folder)
        self._seen, self._rng = rows.seen(), np.random.default_rng(0)

    def build(self, work: Work) -> None:
        keras.utils.set_random_seed(0)
        self._work, is_dmf = work, work.model == "dmf"
        ids = [keras.Input((), dtype="int32") for _ in DMF_WIDTHS]
        self._model = keras.Model(ids, self._dmf(ids) if is_dmf else self._neumf(ids))
        loss = keras.losses.BinaryCrossentropy(from_logits=not is_dmf)
        self._model.compile(keras.optimizers.Adam(work.learning_rate), loss)

    def _neumf(self, ids: list[keras.KerasTensor]) -> keras.KerasTensor:
        def embed(width: int) -> list[keras.KerasTensor]:
            sides = zip(self._seen.shape, ids, strict=True)
            return [keras.layers.Embedding(size, width, _gaussian())(side) for size, side in sides]

        hidden = keras.layers.concatenate(embed(self._work.tower[0] // 2))
        for width in self._work.tower[1:]:
            hidden = keras.layers.Dense(width, "relu")(hidden)
        product = keras.layers.multiply(embed(self._work.factors))
        return keras.layers.Dense(1)(keras.layers.concatenate([product, hidden]))

    def _dmf(self, ids: list[keras.KerasTensor]) -> keras.KerasTensor:
        matrix = np.zeros(self._seen.shape, np.float32)
        matrix[self.rows.users, self.rows.items] = self.rows.ratings
        towers = []
        for side, table, width in zip(ids, (matrix, matrix.T), DMF_WIDTHS.values(), strict=True):
            rows = keras.layers.Embedding(*table.shape, weights=table, trainable=False)(side)
            hidden = keras.layers.Dense(width, use_bias=False, kernel_initializer=_gaussian())(rows)
            last = keras.layers.Dense(self._work.factors, "relu", kernel_initializer=_gaussian())
            towers.append(last(hidden))
        return keras.layers.dot(towers, axes=1, normalize=True)

    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        size = self._work.step_examples
        report = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: on_step(size))
        while True:
            users, items, labels = self._examples()
            self._model.fit([users, items], labels, batch_size=size, verbose=0, callbacks=[report])
            on_epoch()

    def _examples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = self.rows
        users = np.tile(rows.users, 1 + self._work.negatives)
        items, labels = np.resize(rows.items, len(users)), np.zeros(len(users), np.float32)
        labels[: len(rows.users)] = rows.ratings / rows.ratings.max() if self._work.model == "dmf" else 1
        wanted = np.arange(len(rows.users), len(users))
        while len(wanted):
            items[wanted] = self._rng.integers(self._seen.shape[1], size=len(wanted))
            wanted = wanted[self._seen[users[wanted], items[wanted]]]
        return users, items, labels

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = [np.repeat(users, items.shape[1]), items.ravel()]
        return self._model.predict_on_batch(pairs).reshape(items.shape)

    def rank(self) -> None:
        catalogue = np.arange(self._seen.shape[1], dtype=np.int32)
        block = max(1, PAIRS_PER_BLOCK // len(catalogue))
        for start in range(0, len(self.rows.held_users), block):
            users = self.rows.held_users[start : start + block]
            scores = self.score(users, np.tile(catalogue, (len(users), 1)))
            np.argpartition(np.where(self._seen[users], -np.inf, scores), -K)

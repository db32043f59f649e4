"""ncf-tf under the `paper` preset, which has the peers' networks and Adam over whole tables."""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import ncf_tf
from benchmarks.side import OnEpoch, OnStep, Rows, Side
from benchmarks.work import DMF_WIDTHS, K, Work
from ncf_tf.data import Interactions, Origin
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import means, rank_full
from ncf_tf.models import model_class
from ncf_tf.models.neural import NeuralScorer
from ncf_tf.training.loop import Progress

VERSION = f"ncf-tf {ncf_tf.__version__} on TensorFlow {tf.__version__}"


class Runner(Side):
    def __init__(self, rows: Rows, folder: Path) -> None:
        super().__init__(rows, folder)
        users, items = (pd.Index([f"{row:09}" for row in range(size)]) for size in rows.shape)

        def log(who: np.ndarray, what: np.ndarray, ratings: np.ndarray | None = None) -> Interactions:
            return Interactions(users, items, who, what, ratings, None, Origin("rows"), "leave-one-out")

        self._log = log(rows.users, rows.items, rows.ratings)
        self._holdout = Holdout.build(self._log, log(rows.held_users, rows.candidates[:, 0]))

    def build(self, work: Work) -> None:
        widths = {f"{side}_width": width for side, width in DMF_WIDTHS.items()}
        shape: dict[str, Any] = widths if work.model == "dmf" else {"layers": len(work.tower) - 1}
        asked = model_class(work.model)(**shape | {"factors": work.factors})
        options: dict[str, Any] = {
            "batch_size": work.step_examples,
            "negatives": work.negatives,
            "learning_rate": work.learning_rate,
            "pretrain": False,
        }
        built = ncf_tf.Recommender(asked, "paper", **options).build(self._log)
        assert isinstance(built.scorer, NeuralScorer)
        self._scorer, self._session = built.scorer, built.session()
        # Each `Recommender.fit` would compile afresh, and the timed call must reuse the warm-up's step.
        self._trainer = self._scorer.trainer(self._session)

    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        sampler = self._trainer.sampler

        def after_steps(last: int, logs: Any) -> None:
            first = last - last % sampler.steps_per_call
            on_step(min((last + 1) * sampler.batch_size, sampler.count) - first * sampler.batch_size)

        report = keras.callbacks.LambdaCallback(
            on_train_batch_end=after_steps, on_epoch_end=lambda epoch, logs: on_epoch()
        )
        progress = Progress(self._scorer.model.name, "timed", self._session)
        self._trainer.fit(progress, sys.maxsize, [report], decay=False)

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        self._scorer.refresh()
        return self._scorer.pair_scores(users, items)

    def rank(self) -> None:
        self._scorer.refresh()
        means(rank_full(self._scorer.user_scores, self._holdout, K))

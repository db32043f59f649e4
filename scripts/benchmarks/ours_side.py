"""ncf-tf under the `paper` preset, which has the peers' networks and Adam over whole tables."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

import ncf_tf
from benchmarks.side import OnEpoch, OnStep, Rows, Side
from benchmarks.work import DMF_WIDTHS, K, Work
from ncf_tf.data import Interactions, Origin
from ncf_tf.evaluation import Holdout, rank_full
from ncf_tf.models import model_named
from ncf_tf.models.neural import FittedNetwork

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
        shape = widths if work.model == "dmf" else {"layers": len(work.tower) - 1}
        asked = model_named(work.model, factors=work.factors, **shape)
        options: dict[str, Any] = {
            "batch_size": work.step_examples,
            "negatives": work.negatives,
            "pretrain": False,
        }
        built = ncf_tf.Recommender(asked, "paper", **options).build(self._log)
        assert isinstance(built.fitted, FittedNetwork)
        self._fitted, self._rate = built.fitted, work.learning_rate
        stage = self._fitted.stage("timed", built.context())
        self._sampler, self._steps = stage.sampler, stage.steps

    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        per_call = self._steps.stride * self._sampler.batch_size
        for epoch in count(1):
            self._sampler.begin(0, epoch)
            for call, _ in enumerate(self._steps.epoch(self._rate, self._rate, epoch)):
                on_step(min(per_call, self._sampler.count - call * per_call))
            on_epoch()

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        self._fitted.scorer.refresh()
        return self._fitted.pair_scores(users, items)

    def rank(self) -> None:
        self._fitted.scorer.refresh()
        rank_full(self._fitted.scores, self._holdout, K).means()

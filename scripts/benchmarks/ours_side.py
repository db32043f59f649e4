"""ncf-tf under the `paper` preset, which has the peers' networks and Adam over whole tables."""

from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

import ncf_tf
from benchmarks.side import OnEpoch, OnStep, Rows, Side
from benchmarks.work import DMF_WIDTHS, K, Work
from ncf_tf.data import Interactions, Origin
from ncf_tf.evaluation import Holdout, rank_full
from ncf_tf.models import model_named
from ncf_tf.models.graph import Sizes
from ncf_tf.models.scoring import Scoring
from ncf_tf.training.optimizer import Updates
from ncf_tf.training.settings import resolve
from ncf_tf.training.steps import Steps, updates_by_row
from ncf_tf.training.trainer import examples_for

VERSION = f"ncf-tf {ncf_tf.__version__} on TensorFlow {tf.__version__}"


class Runner(Side):
    def __init__(self, rows: Rows, folder: Path) -> None:
        super().__init__(rows, folder)
        users, items = (pd.Index([f"{row:09}" for row in range(size)]) for size in rows.shape)

        def log(who: np.ndarray, what: np.ndarray, ratings: np.ndarray | None = None) -> Interactions:
            return Interactions(users, items, who, what, ratings, None, Origin("rows"), "leave-one-out")

        self._log = log(rows.users, rows.items, rows.ratings)
        self._sizes = Sizes.of(self._log.histories)
        self._holdout = Holdout.build(self._log, log(rows.held_users, rows.candidates[:, 0]))

    def build(self, work: Work) -> None:
        widths = {f"{side}_width": width for side, width in DMF_WIDTHS.items()}
        shape = widths if work.model == "dmf" else {"layers": len(work.tower) - 1}
        asked = model_named(work.model, factors=work.factors, **shape)
        options = {"batch_size": work.step_examples, "negatives": work.negatives, "pretrain": False}
        model, training = resolve(asked, "paper", options)
        self._graph, self._rate = model.build(self._sizes, np.random.default_rng(0)), work.learning_rate
        examples = examples_for(model, self._graph, self._log, training)
        by_row = updates_by_row(self._graph, examples, training.updates)
        self._steps = Steps(model, self._graph, examples, Updates("adam", by_row))
        self.__dict__.pop("_scoring", None)

    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        examples = self._steps.examples
        per_call = self._steps.stride * examples.batch_size
        for epoch in count(1):
            examples.begin(0, epoch)
            for call, _ in enumerate(self._steps.epoch(self._rate, self._rate)):
                on_step(min(per_call, examples.count - call * per_call))
            on_epoch()

    @cached_property
    def _scoring(self) -> Scoring:
        return Scoring(self._graph, self._log.histories)

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        self._scoring.refresh()
        return self._scoring.pair_scores(users, items)

    def rank(self) -> None:
        self._scoring.refresh()
        rank_full(self._scoring.scores, self._holdout, K).means()

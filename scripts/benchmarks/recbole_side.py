"""RecBole's models, with its own data loader, sampler, trainer and evaluator."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import recbole
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.dataloader import TrainDataLoader
from recbole.data.interaction import Interaction
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

from benchmarks.side import OnEpoch, OnStep, Rows, Side
from benchmarks.work import DMF_WIDTHS, K, Work

VERSION = f"RecBole {recbole.__version__} on PyTorch {torch.__version__}"
# Its default of 4,096 would rank one user at a time.
PAIRS_PER_BLOCK = 2**16


class Runner(Side):
    def __init__(self, rows: Rows, folder: Path) -> None:
        super().__init__(rows, folder)
        held = (rows.held_users, rows.candidates[:, 0], np.ones(len(rows.held_users)))
        (folder / "rows").mkdir(exist_ok=True)
        for part, columns in {"train": rows[:3], "held": held}.items():
            path = folder / "rows" / f"rows.{part}.inter"
            if not path.exists():
                named = zip(("user_id:token", "item_id:token", "rating:float"), columns, strict=True)
                pd.DataFrame(dict(named)).to_csv(path, sep="\t", index=False)
        config = self._config(Work("", "ranking"))
        self._dataset = create_dataset(config)
        self._loader, self._held, _ = data_preparation(config, self._dataset)

    def _config(self, work: Work) -> Config:
        settings = {
            "data_path": str(self.folder),
            "benchmark_filename": ["train", "held", "held"],
            "load_col": {"inter": ["user_id", "item_id", "rating"]},
            "use_gpu": False,
            "train_batch_size": work.batch,
            "train_neg_sample_args": {"distribution": "uniform", "sample_num": work.negatives},
            "learning_rate": work.learning_rate,
            "eval_batch_size": PAIRS_PER_BLOCK,
            "metrics": ["Hit", "NDCG"],
            "topk": [K],
            "mf_embedding_size": work.factors,
            "mlp_embedding_size": work.tower[0] // 2,
            "mlp_hidden_size": work.tower[1:],
            "dropout_prob": 0.0,
            "inter_matrix_type": "rating",
        }
        for side, width in DMF_WIDTHS.items():
            settings |= {f"{side}_embedding_size": width, f"{side}_hidden_size_list": [work.factors]}
        return Config({"neumf": "NeuMF", "dmf": "DMF"}[work.model], "rows", config_dict=settings)

    def build(self, work: Work) -> None:
        config, train = self._config(work), self._loader._dataset
        init_seed(0, reproducibility=False)
        self._loader = TrainDataLoader(config, train, self._loader._sampler, shuffle=True)
        self._trainer = Trainer(config, get_model(config["model"])(config, train))

    def train(self, on_step: OnStep, on_epoch: OnEpoch) -> None:
        def batches() -> Iterator[Any]:
            for batch in self._loader:
                yield batch
                on_step(len(batch))

        for epoch in count():
            self._trainer._train_epoch(batches(), epoch)
            on_epoch()

    def score(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = {"user_id": np.repeat(users, items.shape[1]), "item_id": items.ravel()}
        for (field, ours), size in zip(pairs.items(), self.rows.shape, strict=True):
            pairs[field] = self._dataset.token2id(field, [str(row) for row in range(size)])[ours]
        with torch.no_grad():
            return self._trainer.model.predict(Interaction(pairs)).numpy().reshape(items.shape)

    def rank(self) -> None:
        self._trainer.evaluate(self._held, load_best_model=False)

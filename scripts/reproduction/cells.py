"""Every experiment, as a cell: a data set, a model and what differs from the paper's preset."""

from dataclasses import dataclass
from typing import Any

FACTORS = (8, 16, 32, 64)
SEEDS = (0, 1, 2)
DEPTHS = range(5)
NEGATIVES = range(1, 11)
SOURCES = {"ml-1m": "ncf/ml-1m", "ml-100k": "ml-100k/u.data", "AMusic": "ncf/AMusic"}
BASELINES = ("popularity", "item-knn", "bpr", "als")
SMALL = ("ml-100k", "AMusic")
BATCH = 4096
# A step of DMF runs its towers over most of the matrix whatever the batch, so its epochs are the dearest.
DMF_BUDGETS: dict[str, dict[str, Any]] = {
    "ml-1m": {"batch_size": 4 * BATCH, "epochs": 20},
    "ml-100k": {"batch_size": BATCH},
    "AMusic": {"batch_size": BATCH, "epochs": 10},
}
DMF_VARIANTS: dict[str, dict[str, Any]] = {
    "The preset": {},
    "0/1 cross-entropy": {"loss": "binary"},
    "Squared error": {"loss": "squared"},
    "0/1 input": {"inputs": "binary"},
    "1 layer": {"layers": 1},
    "3 layers": {"layers": 3},
    "1 negative": {"negatives": 1},
    "10 negatives": {"negatives": 10},
}


@dataclass(frozen=True)
class Cell:
    data: str
    model: str
    seed: int
    options: tuple[tuple[str, Any], ...]

    @property
    def group(self) -> str:
        """Cells of one group share checkpoints, so NeuMF is fused from the GMF and MLP beside it."""
        return ",".join([self.data, f"seed={self.seed}", *(f"{key}={value}" for key, value in self.options)])

    @property
    def key(self) -> str:
        return f"{self.model},{self.group}"


def cell(data: str, model: str, seed: int = 0, **options: Any) -> Cell:
    return Cell(data, model, seed, tuple(sorted(options.items())))


def ncf(model: str, factors: int = 8, seed: int = 0, **options: Any) -> Cell:
    """`scratch` is NeuMF without pre-training."""
    usual = {"layers": 3, "negatives": 4}
    options = {key: value for key, value in options.items() if usual.get(key) != value}
    if model == "scratch":
        model, options = "neumf", options | {"pretrain": False}
    return cell("ml-1m", model, seed, **{"factors": factors, "batch_size": BATCH, **options})


def dmf(data: str, **options: Any) -> Cell:
    return cell(data, "dmf", **DMF_BUDGETS[data], **options)


NCF_MODELS = ("gmf", "mlp", "neumf", "scratch")
SEEDED = [*((model, 8) for model in NCF_MODELS), *((model, f) for f in (16, 32) for model in NCF_MODELS[:3])]
# A diagnosis, never a result: these choose their epochs on the test set, as the NCF authors' code does.
CHOSEN_ON_TEST = {model: ncf(model, 64, chosen_on_test=True) for model in NCF_MODELS[:3]}
PAPER_BATCH = ncf("gmf", 32, batch_size=256)
STOCK_BETAS = ncf("gmf", 32, scale_betas=False)
HALF_RATE = {model: ncf(model, 64, base_rate=0.0005) for model in NCF_MODELS[:3]}
WIDE_AT_PAPER_BATCH = ncf("mlp", 64, batch_size=256)
SHALLOW = {
    "at the papers' batch of 256": ncf("mlp", layers=1, batch_size=256),
    "trained for all 100 epochs": ncf("mlp", layers=1, patience=100),
}
SHARED = ncf("scratch", shared_embeddings=True)
DMF_REPLICATION = dmf("ml-1m", inputs="binary", loss="binary")

CELLS = list(
    dict.fromkeys(
        [
            *(ncf(model, factors) for factors in FACTORS for model in NCF_MODELS),
            *(ncf(model, factors, seed) for seed in SEEDS for model, factors in SEEDED),
            *(ncf("mlp", layers=depth) for depth in DEPTHS),
            *(ncf("gmf", negatives=count) for count in NEGATIVES),
            SHARED,
            PAPER_BATCH,
            STOCK_BETAS,
            *HALF_RATE.values(),
            *CHOSEN_ON_TEST.values(),
            *SHALLOW.values(),
            DMF_REPLICATION,
            dmf("ml-1m"),
            WIDE_AT_PAPER_BATCH,
            *(dmf(data, **options) for data in SMALL for options in DMF_VARIANTS.values()),
            *(cell("ml-1m", name) for name in BASELINES),
            *(cell(data, name) for data in SMALL for name in BASELINES[:2]),
        ]
    )
)

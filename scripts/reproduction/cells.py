"""Every experiment, as a cell: a data set, a model and its settings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

FACTORS = (8, 16, 32, 64)
MODELS = ("gmf", "mlp", "neumf")
RATES = (0.0001, 0.0005, 0.001, 0.005)
"""The NCF paper's grid (section 4.1)."""
DEPTHS = range(5)
NEGATIVES = (1, 2, 4, 7, 10)
SOURCES = {"ml-1m": "ncf/ml-1m", "ml-100k": "ml-100k/u.data", "AMusic": "ncf/AMusic"}
BASELINES = ("popularity", "item-knn", "bpr", "als")
SMALL = ("ml-100k", "AMusic")
BATCH = 4096
# A step of DMF runs its towers over most of the matrix whatever the batch, so its steps must be few.
DMF_BUDGETS: dict[str, dict[str, Any]] = {
    "ml-1m": {"batch_size": 16 * BATCH, "epochs": 20},
    "ml-100k": {"batch_size": 4 * BATCH, "epochs": 30},
    "AMusic": {"batch_size": 4 * BATCH, "epochs": 10},
}
DMF_VARIANTS: dict[str, dict[str, Any]] = {
    "The preset": {},
    "0/1 cross-entropy": {"loss": "binary"},
    "Squared error": {"loss": "squared"},
    "0/1 input": {"inputs": "binary"},
    "1 layer": {"layers": 1},
    "3 layers": {"layers": 3},
    "1 negative": {"negatives": 1},
}


@dataclass(frozen=True)
class Cell:
    data: str
    model: str
    options: tuple[tuple[str, Any], ...]
    rates: tuple[float, ...] = ()
    """Base rates to choose from on validation."""

    @property
    def key(self) -> str:
        options = (f"{key}={value}" for key, value in self.options)
        return ",".join([self.model, self.data, *options, *["grid"] * bool(self.rates)])


def cell(data: str, model: str, rates: tuple[float, ...] = (), **options: Any) -> Cell:
    return Cell(data, model, tuple(sorted(options.items())), rates)


def preset(model: str, factors: int = 8, rates: tuple[float, ...] = (), **options: Any) -> Cell:
    """The paper's recipe, by default at the rate of the authors' code."""
    usual = {"layers": 3, "negatives": 4}
    options = {key: value for key, value in options.items() if usual.get(key) != value}
    return cell("ml-1m", model, rates, preset="paper", factors=factors, batch_size=BATCH, **options)


def recipe(model: str, factors: int) -> Cell:
    return preset(model, factors, RATES)


def ours(model: str, factors: int) -> Cell:
    return cell("ml-1m", model, factors=factors, recency=False)


def scratch(factors: int = 8, **options: Any) -> Cell:
    return preset("neumf", factors, pretrain=False, **options)


def dmf(data: str, **options: Any) -> Cell:
    return cell(data, "dmf", preset="paper", **DMF_BUDGETS[data], **options)


def in_chains(cells: Iterable[Cell]) -> list[list[Cell]]:
    """Cells that share checkpoints, as NeuMF does with its halves, must run one after the other."""
    chains = defaultdict(list)
    for each in cells:
        chains[each.data, each.options].append(each)
    return list(chains.values())


SHARED = scratch(shared_embeddings=True)
DMF_REPLICATION = dmf("ml-1m", inputs="binary", loss="binary")
OUR_DMF = cell("ml-1m", "dmf", recency=False)

QUICK = [*(form(model, 8) for form in (recipe, ours) for model in MODELS), dmf("ml-100k")]
# The longest come first, so that the workers end together.
CELLS = list(
    dict.fromkeys(
        [
            *(recipe(model, factors) for factors in reversed(FACTORS) for model in MODELS),
            *(preset("neumf", factors) for factors in FACTORS),
            *(ours(model, factors) for factors in reversed(FACTORS) for model in MODELS),
            *(scratch(factors) for factors in reversed(FACTORS)),
            dmf("ml-1m"),
            DMF_REPLICATION,
            OUR_DMF,
            *(preset("mlp", layers=depth) for depth in DEPTHS),
            *(preset("gmf", negatives=count) for count in NEGATIVES),
            SHARED,
            *(dmf(data, **options) for data in SMALL for options in DMF_VARIANTS.values()),
            *(cell("ml-1m", name) for name in BASELINES),
            *(cell(data, name) for data in SMALL for name in BASELINES[:2]),
        ]
    )
)

"""Writes the page of tables, and its plot."""

from pathlib import Path

import numpy as np
from benchmarks.tables import table
from matplotlib.figure import Figure

from reproduction import cells, published
from reproduction.cells import DEPTHS, FACTORS, NEGATIVES, SEEDS, SMALL, cell, dmf, ncf
from reproduction.results import Results, pair

NAMES = {"gmf": "GMF", "mlp": "MLP", "neumf": "NeuMF, pre-trained", "scratch": "NeuMF, from scratch"}

PAGE = Path(__file__).with_name("page.md.template").read_text(encoding="utf-8")


def _beside(results: Results, ours: cells.Cell, theirs: published.Figures) -> str:
    return f"{results.text(ours)} ({pair(theirs)})"


def _seeds(results: Results, model: str, factors: int) -> list[str]:
    runs = [ncf(model, factors, seed) for seed in SEEDS]
    hits = [results.figures(run)[0] for run in runs]
    theirs = published.NCF[model][FACTORS.index(factors)]
    spread = "" if np.isnan(hits).any() else f"{min(hits):.3f} to {max(hits):.3f}"
    return [NAMES[model], str(factors), f"{pair(results.figures(*runs))} ({pair(theirs)})", spread]


def _claims(results: Results) -> list[list[str]]:
    def runs(model: str, factors: int) -> list[cells.Cell]:
        return [ncf(model, factors, seed) for seed in (SEEDS if factors == 8 else SEEDS[:1])]

    contests = {
        f"Pre-training helps, at {f} factors": (runs("neumf", f), runs("scratch", f)) for f in FACTORS
    }
    single = {
        "Depth helps: MLP-2 over MLP-1": (ncf("mlp", layers=2), ncf("mlp", layers=1)),
        "Depth helps: MLP-4 over MLP-2": (ncf("mlp", layers=4), ncf("mlp", layers=2)),
        "One negative is too few: 4 over 1": (ncf("gmf"), ncf("gmf", negatives=1)),
        "Too many negatives hurt: 4 over 10": (ncf("gmf"), ncf("gmf", negatives=10)),
        "Separate embeddings beat shared ones": (ncf("scratch"), cells.SHARED),
        **{f"NeuMF at 64 factors beats {b}": (ncf("neumf", 64), cell("ml-1m", b)) for b in cells.BASELINES},
        "The papers' batch of 256 beats ours (GMF, 32 factors)": (cells.PAPER_BATCH, ncf("gmf", 32)),
        "At batch 4,096, scaling Adam's β helps (the same)": (ncf("gmf", 32), cells.STOCK_BETAS),
    }
    for data in SMALL:
        single |= {
            f"The normalised loss beats 0/1 cross-entropy, {data}": (dmf(data), dmf(data, loss="binary")),
            f"The normalised loss beats squared error, {data}": (dmf(data), dmf(data, loss="squared")),
            f"Ratings beat 0/1 input, {data}": (dmf(data), dmf(data, inputs="binary")),
            f"DMF's second layer helps, {data}": (dmf(data), dmf(data, layers=1)),
        }
    contests |= {claim: ([ahead], [behind]) for claim, (ahead, behind) in single.items()}
    return [[claim, *results.claim(*sides)] for claim, sides in contests.items()]


def _tables(results: Results) -> dict[str, str]:
    sizes = [
        [
            name,
            *(_beside(results, ncf(model, f), p) for f, p in zip(FACTORS, published.NCF[model], strict=True)),
        ]
        for model, name in NAMES.items()
    ]
    others = [
        ["NeuMF from scratch, 8 factors, separate embeddings", results.text(ncf("scratch"))],
        ["The same, shared embeddings", results.text(cells.SHARED)],
        ["GMF, 32 factors, batch 4,096", results.text(ncf("gmf", 32))],
        ["The same at the papers' batch of 256", results.text(cells.PAPER_BATCH)],
        ["At 4,096 with Adam's β unscaled", results.text(cells.STOCK_BETAS)],
        *([f"MLP-1, 8 factors, {how}", results.text(c)] for how, c in cells.SHALLOW.items()),
        ["MLP, 64 factors, at batch 256", results.text(cells.WIDE_AT_PAPER_BATCH)],
        *([f"{NAMES[m]}, 64 factors, at half the rate", results.text(c)] for m, c in cells.HALF_RATE.items()),
        *(
            [name, _beside(results, cell("ml-1m", name), theirs)]
            for name, theirs in published.BASELINES.items()
        ),
    ]
    on_1m = [
        ["The preset: ratings, and the normalised loss", results.text(dmf("ml-1m"))],
        ["0/1 input and labels", _beside(results, cells.DMF_REPLICATION, published.DMF)],
    ]
    variants = [[n, *(results.text(dmf(data, **o)) for data in SMALL)] for n, o in cells.DMF_VARIANTS.items()]
    variants += [[name, *(results.text(cell(data, name)) for data in SMALL)] for name in cells.BASELINES[:2]]
    diagnosis = [
        [NAMES[model], results.text(ncf(model, 64)), results.text(peeking), pair(published.NCF[model][-1])]
        for model, peeking in cells.CHOSEN_ON_TEST.items()
    ]
    depths = [_beside(results, ncf("mlp", layers=depth), published.DEPTHS[depth]) for depth in DEPTHS]
    return {
        "sizes": table(["Model", *(f"{f} factors" for f in FACTORS)], sizes),
        "seeds": table(
            ["Model", "Factors", "Mean", "HR@10"], [_seeds(results, *row) for row in cells.SEEDED]
        ),
        "diagnosis": table(
            ["64 factors", "Chosen on validation", "Chosen on the test set", "Published"], diagnosis
        ),
        "depths": table([f"MLP-{depth}" for depth in DEPTHS], [depths]),
        "negatives": table(
            [str(n) for n in NEGATIVES], [[results.text(ncf("gmf", negatives=n)) for n in NEGATIVES]]
        ),
        "others": table(["", "MovieLens-1M"], others),
        "dmf": table(["", "MovieLens-1M"], on_1m),
        "variants": table(["", "MovieLens-100K", "AMusic"], variants),
        "claims": table(["Claim", "Difference", "Outcome"], _claims(results)),
    }


def _plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    by_size, by_depth, by_negatives = figure.subplots(1, 3)
    for model, name in NAMES.items():
        (line,) = by_size.plot([results.figures(ncf(model, f))[0] for f in FACTORS], "o-", label=name)
        by_size.plot(np.array(published.NCF[model])[:, 0], ":", color=line.get_color())
    by_size.set(xticks=range(len(FACTORS)), xticklabels=FACTORS, xlabel="Factors", ylabel="HR@10")
    by_size.legend(frameon=False)
    by_depth.plot([results.figures(ncf("mlp", layers=depth))[0] for depth in DEPTHS], "o-", color="C1")
    by_depth.plot(np.array(published.DEPTHS)[:, 0], ":", color="C1")
    by_depth.set(xticks=DEPTHS, xlabel="Hidden layers (MLP, 8 factors)")
    hits = [results.per_user(ncf("gmf", negatives=n))[0] for n in NEGATIVES]
    errors = [h.std() / np.sqrt(len(h)) for h in hits]
    by_negatives.errorbar(NEGATIVES, [h.mean() for h in hits], errors, fmt="o-", capsize=3)
    by_negatives.set(xticks=NEGATIVES, xlabel="Negatives (GMF, 8 factors), ± 1 s.e.")
    figure.suptitle("MovieLens-1M, sampled protocol. Solid: ours. Dotted: He et al. 2017.")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def write_page(folder: Path, docs: Path) -> None:
    results = Results(folder)
    _plot(results, docs / "images" / "reproduction.png")
    (docs / "reproduction.md").write_text(PAGE.format(**_tables(results)), encoding="utf-8")

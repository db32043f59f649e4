"""Writes the page of tables, and its plot."""

from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.tables import table
from matplotlib.figure import Figure

from reproduction import cells, published
from reproduction.cells import DEPTHS, FACTORS, NEGATIVES, SMALL, cell, dmf, ours, preset, recipe, scratch
from reproduction.results import Results, pair

NAMES = {"gmf": "GMF", "mlp": "MLP", "neumf": "NeuMF"}
FORMS = {"The recipe": recipe, "Ours": ours}
PAGE = Path(__file__).with_name("page.md.template").read_text(encoding="utf-8")


def _beside(results: Results, ours: cells.Cell, theirs: published.Figures) -> str:
    return f"{results.text(ours)} ({pair(theirs)})"


def _sizes(results: Results) -> list[list[str]]:
    rows = []
    for model, name in NAMES.items():
        rows.append([name, "Published", *map(pair, published.NCF[model])])
        rows += [["", how, *(results.text(form(model, f)) for f in FACTORS)] for how, form in FORMS.items()]
    return rows


def _summary(results: Results) -> list[list[str]]:
    """Each form less the published figures, over the twelve cells."""
    rows, theirs = [], np.array([published.NCF[model] for model in NAMES])
    for how, form in FORMS.items():
        gaps = np.array([[results.figures(form(model, f)) for f in FACTORS] for model in NAMES]) - theirs
        hr, ndcg = gaps.reshape(-1, 2).T
        if not np.isnan(hr).any():
            reached = f"{(hr.round(3) >= 0).sum()} of {len(hr)}"
            rows.append([how, f"{hr.mean():+.3f}/{ndcg.mean():+.3f}", f"{hr.min():+.3f}", reached])
    return rows


def _claims(results: Results) -> list[list[str]]:
    best = recipe("neumf", 64)
    claims = {
        **{f"NeuMF beats {NAMES[m]}, at 64 factors": (best, recipe(m, 64)) for m in ("gmf", "mlp")},
        **{f"NeuMF at 64 factors beats {name}": (best, cell("ml-1m", name)) for name in cells.BASELINES},
        **{f"Pre-training helps, at {f} factors": (preset("neumf", f), scratch(f)) for f in FACTORS},
        "Depth helps: MLP-2 over MLP-1": (preset("mlp", layers=2), preset("mlp", layers=1)),
        "Depth helps: MLP-4 over MLP-2": (preset("mlp", layers=4), preset("mlp", layers=2)),
        "One negative is too few: 4 over 1": (preset("gmf"), preset("gmf", negatives=1)),
        "Too many negatives hurt: 4 over 10": (preset("gmf"), preset("gmf", negatives=10)),
        "Separate embeddings beat shared ones": (scratch(), cells.SHARED),
    }
    for data in SMALL:
        claims |= {
            f"The normalised loss beats 0/1 cross-entropy, {data}": (dmf(data), dmf(data, loss="binary")),
            f"The normalised loss beats squared error, {data}": (dmf(data), dmf(data, loss="squared")),
            f"Ratings beat 0/1 input, {data}": (dmf(data), dmf(data, inputs="binary")),
            f"DMF's second layer helps, {data}": (dmf(data), dmf(data, layers=1)),
        }
    return [[claim, *results.claim(*sides)] for claim, sides in claims.items()]


def _ncf_tables(results: Results) -> dict[str, str]:
    by_size = [f"{f} factors" for f in FACTORS]
    pretraining = [
        [
            name,
            *(
                _beside(results, make(f), theirs)
                for f, theirs in zip(FACTORS, published.NCF[key], strict=True)
            ),
        ]
        for name, key, make in (
            ("Pre-trained", "neumf", partial(preset, "neumf")),
            ("From scratch", "scratch", scratch),
        )
    ]
    depths = [_beside(results, preset("mlp", layers=depth), published.DEPTHS[depth]) for depth in DEPTHS]
    negatives = [results.text(preset("gmf", negatives=n)) for n in NEGATIVES]
    others = [[name, _beside(results, cell("ml-1m", name), x)] for name, x in published.BASELINES.items()]
    others.append(["NeuMF with shared embeddings, 8 factors", results.text(cells.SHARED)])
    return {
        "sizes": table(["Model", "Training", *by_size], _sizes(results)),
        "summary": table(
            ["Less the published", "Mean", "Lowest HR", "Cells that reach its HR"], _summary(results)
        ),
        "pretraining": table(["NeuMF", *by_size], pretraining),
        "depths": table([f"MLP-{depth}" for depth in DEPTHS], [depths]),
        "negatives": table([str(n) for n in NEGATIVES], [negatives]),
        "others": table(["", "MovieLens-1M"], others),
    }


def _dmf_tables(results: Results) -> dict[str, str]:
    on_1m = [
        ["The preset: ratings, and the normalised loss", results.text(dmf("ml-1m"))],
        ["0/1 input and labels", _beside(results, cells.DMF_REPLICATION, published.DMF)],
        ["Our default DMF, with `recency=false`", results.text(cells.OUR_DMF)],
    ]
    variants = [[n, *(results.text(dmf(data, **o)) for data in SMALL)] for n, o in cells.DMF_VARIANTS.items()]
    variants += [[name, *(results.text(cell(data, name)) for data in SMALL)] for name in cells.BASELINES[:2]]
    budgets = ("{batch_size:,} and {epochs} on {}".format(data, **b) for data, b in cells.DMF_BUDGETS.items())
    return {
        "budgets": ", ".join(budgets),
        "dmf": table(["", "MovieLens-1M"], on_1m),
        "variants": table(["", "MovieLens-100K", "AMusic"], variants),
    }


def _plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    for axes, (model, name) in zip(top.subplots(1, 3, sharey=True), NAMES.items(), strict=True):
        axes.plot(np.array(published.NCF[model])[:, 0], "k.:", label="He et al. 2017")
        for how, form in FORMS.items():
            axes.plot([results.figures(form(model, f))[0] for f in FACTORS], "o-", label=how)
        axes.set(xticks=range(len(FACTORS)), xticklabels=FACTORS, xlabel="Factors", title=name)
    top.axes[0].legend(frameon=False)
    by_depth, by_negatives = bottom.subplots(1, 2)
    by_depth.plot(np.array(published.DEPTHS)[:, 0], "k.:")
    by_depth.plot([results.figures(preset("mlp", layers=depth))[0] for depth in DEPTHS], "o-")
    by_depth.set(xticks=DEPTHS, xlabel="Hidden layers (MLP, 8 factors)")
    hits = [results.per_user(preset("gmf", negatives=n))[0] for n in NEGATIVES]
    errors = [h.std() / np.sqrt(len(h)) for h in hits]
    by_negatives.errorbar(NEGATIVES, [h.mean() for h in hits], errors, fmt="o-", capsize=3)
    by_negatives.set(xticks=NEGATIVES, xlabel="Negatives (GMF, 8 factors), ± 1 standard error")
    figure.supylabel("HR@10 on MovieLens-1M, among 99 negatives")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def write_page(folder: Path, docs: Path) -> Path:
    results, path = Results(folder), docs / "reproduction.md"
    _plot(results, docs / "images" / "reproduction.png")
    text = PAGE.format(
        minutes=results.minutes(cells.CELLS),
        quick_minutes=results.minutes(cells.QUICK),
        claims=table(["Claim", "Difference", "Outcome"], _claims(results)),
        **_ncf_tables(results),
        **_dmf_tables(results),
    )
    path.write_text(text, encoding="utf-8")
    return path

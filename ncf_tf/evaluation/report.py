"""report.html: one page that needs no other file, no script and no network."""

import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Records = Sequence[Mapping[str, Any]]
Scores = Sequence[float]
_MODEL, _BASELINE = "#2458c5", "#b9c0cb"
_WIDTH = 9.4
_STYLE: Any = {
    "axes.edgecolor": "#c5cbd4",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "grid.color": "#e9ecf0",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ncf-tf",  # The same run then gives the same bytes.
    "text.parse_math": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


@dataclass(frozen=True)
class Example:
    """One user's items beside their recommendations, all as titles."""

    user_id: str
    history: list[str]
    recommendations: list[tuple[str, list[str]]]
    """Best first, each with the user's own items that contributed most, if the model can tell."""


def render_report(
    metrics: Mapping[str, Any],
    examples: Sequence[Example],
    titles: Mapping[str, str] | None = None,
    excluded: Collection[str] = (),
) -> str:
    """Return the page for a run's metrics.json."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ncf_tf.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format,
        metric="{:.4f}".format,
        percent="{:.1%}".format,
        setting="{:g}".format,
        signed="{:+.4f}".format,
    )
    ndcg = f"ndcg@{metrics['k']}"
    results = [
        {"name": name, "is_model": group == "models", **result}
        for group in ("models", "baselines")
        for name, result in metrics[group].items()
    ]
    results.sort(key=lambda result: -result["full"].get(ndcg, 0))
    return environment.get_template("report.html.jinja").render(
        metrics,
        results=results,
        examples=examples,
        titles=titles or {},
        excluded=excluded,
        ndcg=ndcg,
        charts=SimpleNamespace(ranking=ranking, by_history=by_history, learning_curves=learning_curves),
    )


@rc_context(_STYLE)
def ranking(results: Records, metric: str) -> Markup:
    """A bar and its interval for each model and baseline, under full ranking."""
    figure = Figure((_WIDTH, 0.7 + 0.28 * len(results)))
    axes = figure.subplots()
    for place, result in enumerate(results):
        axes.barh(place, result["full"][metric], 0.62, color=_MODEL if result["is_model"] else _BASELINE)
        axes.plot(result["intervals"]["full"][metric], [place, place], "|-", color="#1c2430", linewidth=1)
    axes.set_yticks(range(len(results)), [result["name"] for result in results])
    axes.set(xlabel=f"Full {metric.upper()}, with its 95% interval", xlim=(0, None))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return _svg(figure)


@rc_context(_STYLE)
def by_history(
    groups: Records, model: tuple[str, Scores], baseline: tuple[str, Scores], metric: str
) -> Markup:
    """The chosen model beside the best baseline, for each group of history lengths."""
    figure = Figure((_WIDTH, 2.7))
    axes = figure.subplots()
    for (name, scores), shift, colour in (model, -0.19, _MODEL), (baseline, 0.19, _BASELINE):
        bars = axes.bar(
            [place + shift for place in range(len(groups))], scores, 0.36, color=colour, label=name
        )
        axes.bar_label(bars, fmt="%.3f", padding=2, fontsize=8)
    axes.set_xticks(range(len(groups)), [_group_label(**group) for group in groups])
    axes.margins(y=0.12)
    axes.set(ylabel=f"Full {metric.upper()}", ylim=(0, None))
    axes.grid(False, axis="x")
    figure.legend(loc="outside upper right", ncols=2)
    return _svg(figure)


@rc_context(_STYLE)
def learning_curves(epochs: Records, metric: str) -> Markup:
    """One model's loss and validation quality, with its stages end to end."""
    figure = Figure((_WIDTH, 2.7))
    loss, quality = figure.subplots(1, 2, sharex=True)
    for number, stage in enumerate(dict.fromkeys(epoch["stage"] for epoch in epochs)):
        own = {place: epoch for place, epoch in enumerate(epochs, 1) if epoch["stage"] == stage}
        scored = {place: epoch["validation"][metric] for place, epoch in own.items() if epoch["validation"]}
        loss.plot(list(own), [epoch["loss"] for epoch in own.values()], f"C{number % 10}.-", label=stage)
        quality.plot(list(scored), list(scored.values()), f"C{number % 10}.-")
    protocol = next((epoch["protocol"] for epoch in epochs if epoch["validation"]), None)
    loss.set(xlabel="Epoch", ylabel="Training loss")
    loss.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    quality.set(xlabel="Epoch", ylabel=f"Validation {metric.upper()}, {protocol}")
    quality.set_visible(protocol is not None)
    figure.legend(loc="outside upper right", ncols=5)
    return _svg(figure)


def _group_label(shortest: int, longest: int, users: int) -> str:
    span = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    return f"{span} {'item' if longest == 1 else 'items'}\n{users:,} {'user' if users == 1 else 'users'}"


def _svg(figure: Figure) -> Markup:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    # matplotlib has escaped every label, so the drawing can go into the page as it is.
    return Markup(document[document.index("<svg") :])

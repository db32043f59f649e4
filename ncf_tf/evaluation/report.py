"""report.html: one page that needs no other file, no script and no network."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2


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
    # matplotlib takes most of a second to import, and only this page needs it.
    from ncf_tf.evaluation import charts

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
        charts=charts,
    )

"""What a run shows of its model: metrics.json, the report and the TensorBoard logs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ncf_tf import files
from ncf_tf.backend import unoptimised_graphs
from ncf_tf.estimator import Estimator
from ncf_tf.training import board
from ncf_tf.training.session import Training

METRICS, REPORT, BOARD = "metrics.json", "report.html", "tensorboard"
HISTORY_SHOWN, RECOMMENDED = 8, 5
LENGTH_QUANTILES = (0.15, 0.5, 0.85)


def write_results(model: Estimator, folder: Path, with_report: bool) -> None:
    """A model that has not been tested has no report."""
    log, metrics = model.interactions, model.summary()
    files.write_json(folder / METRICS, metrics)
    idle = Training.model_fields.keys() - model.model.training_settings
    in_effect = {"settings": {name: x for name, x in metrics["settings"].items() if name not in idle}}
    board.write_run(
        folder / BOARD, model.facts.run[:8], metrics | in_effect, model.job_records, model.scorer.graph
    )
    if (vectors := model.scorer.item_vectors()) is not None:
        shown = np.argsort(-log.histories.popularity, kind="stable")[: board.PROJECTOR_ITEMS]
        labels = [log.titles.get(item, item) for item in log.item_ids[shown]]
        board.write_projector(folder / BOARD, vectors[shown], labels)
    if with_report and model.facts.test:
        files.write_text(folder / REPORT, _report(model, metrics))


def _report(model: Estimator, metrics: Mapping[str, Any]) -> str:
    # matplotlib takes most of a second to import, and only this page needs it.
    from ncf_tf.evaluation.report import Example, render_report

    log = model.interactions
    shown = [item for result in metrics["models"].values() for item in result.get("most_recommended", ())]
    excluded = log.all_item_ids[~model.rules.eligible(log)]
    with unoptimised_graphs():
        examples = [Example(*user) for user in _sample_users(model)]
    return render_report(metrics, examples, log.labels(shown), set(excluded.tolist()))


def _sample_users(model: Estimator) -> list[tuple[str, list[str], Any]]:
    """Users with a short, a usual and a long history."""
    log = model.interactions
    histories = log.histories
    by_length = np.argsort(histories.lengths, kind="stable")[np.count_nonzero(histories.lengths == 0) :]
    examples, explains = [], model.scorer.explains

    def titles(items: Iterable[str]) -> list[str]:
        return [log.labels([item]).get(item, item) for item in items]

    for user in dict.fromkeys(by_length[int(q * len(by_length))] for q in LENGTH_QUANTILES):
        own = np.arange(histories.indptr[user], histories.indptr[user + 1])
        newest = own if histories.ages is None else own[np.argsort(histories.ages[own], kind="stable")]
        history = log.item_ids[histories.items[newest[:HISTORY_SHOWN]]]
        recommended = model.recommend(log.user_ids[user], RECOMMENDED, explain=explains)
        reasons: Iterable[list[str]] = recommended["because"] if explains else [[]] * len(recommended)
        examples.append(
            (
                log.user_ids[user],
                titles(history),
                list(zip(titles(recommended["item_id"]), map(titles, reasons), strict=True)),
            )
        )
    return examples

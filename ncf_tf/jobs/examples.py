"""A run's report, with a few users' histories and recommendations."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.compiling import unoptimised_graphs
from ncf_tf.evaluation import Example, render_report

HISTORY_SHOWN, RECOMMENDED = 8, 5
LENGTH_QUANTILES = (0.15, 0.5, 0.85)


def report(recommender: Recommender, metrics: Mapping[str, Any]) -> str:
    log = recommender.interactions
    shown = [item for model in metrics["models"].values() for item in model.get("most_recommended", ())]
    excluded = log.all_item_ids[~recommender.rules.eligible(log)]
    with unoptimised_graphs():
        examples = sample_users(recommender)
    return render_report(metrics, examples, log.labels(shown), set(excluded.tolist()))


def sample_users(recommender: Recommender) -> list[Example]:
    """Users with a short, a usual and a long history."""
    log = recommender.interactions
    histories = log.histories
    by_length = np.argsort(histories.lengths, kind="stable")[np.count_nonzero(histories.lengths == 0) :]
    examples, explains = [], recommender.fitted.scorer.explains

    def titles(items: Iterable[str]) -> list[str]:
        return [log.labels([item]).get(item, item) for item in items]

    for user in dict.fromkeys(by_length[int(q * len(by_length))] for q in LENGTH_QUANTILES):
        own = np.arange(histories.indptr[user], histories.indptr[user + 1])
        newest = own if histories.ages is None else own[np.argsort(histories.ages[own], kind="stable")]
        history = log.item_ids[histories.items[newest[:HISTORY_SHOWN]]]
        recommended = recommender.recommend(log.user_ids[user], RECOMMENDED, explain=explains)
        reasons: Iterable[list[str]] = recommended["because"] if explains else [[]] * len(recommended)
        examples.append(
            Example(
                log.user_ids[user],
                titles(history),
                list(zip(titles(recommended["item_id"]), map(titles, reasons), strict=True)),
            )
        )
    return examples

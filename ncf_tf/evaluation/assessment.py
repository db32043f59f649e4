"""Models and baselines side by side on the test rows: the evaluation's part of metrics.json."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.interactions import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.intervals import mean_interval, paired_difference
from ncf_tf.evaluation.ranking import Cutoffs, Scorer, cutoffs, rank_all, rank_full
from ncf_tf.evaluation.verdict import judge
from ncf_tf.progress import track

_MOST_USERS = 50_000
_FEWEST_USERS = 2_000
_MOST_SCORES = 1_500_000_000
_HISTORY_GROUPS = 5
_MOST_RECOMMENDED = 10


class Baseline(NamedTuple):
    """A fitted baseline."""

    name: str
    scorer: Scorer
    settings: Mapping[str, float]
    validation_ndcg: float | None
    """None when the log is too small to have validation rows."""
    notes: tuple[str, ...] = ()
    """Limits that were applied to keep it quick, and so may have held it back."""


class Assessment:
    """Ranks the test rows with baselines, and later with models, that learned from `train`.

    Only the baselines' figures are kept, so they need not be in memory while a model trains.
    """

    def __init__(
        self,
        train: Interactions,
        test: Interactions,
        baselines: Sequence[Baseline],
        *,
        k: Cutoffs,
        seed: int,
        allow_repeats: bool,
        sampled: bool,
        slow: bool = False,
    ) -> None:
        """`slow` says that a model will take long over each score, so that fewer are affordable."""
        if not baselines:
            raise SettingsError("An assessment needs at least one baseline.")
        max_users = min(
            _MOST_USERS, max(_FEWEST_USERS, _MOST_SCORES // (4 if slow else 1) // len(train.all_item_ids))
        )
        self._holdout = Holdout.build(
            train, test, allow_repeats=allow_repeats, sampled=sampled, max_users=max_users, seed=seed
        )
        self._ks, self._allow_repeats = cutoffs(k), allow_repeats
        self._k, self._item_ids = self._ks[0], train.all_item_ids
        self._lengths = train.histories.lengths[self._holdout.users]
        self._groups = _history_groups(self._lengths)
        self._baselines, self._baseline_ndcg = {}, {}
        for baseline in track(baselines, "Testing baselines", len(baselines)):
            result, ndcg = _assess_one(baseline.scorer, self._holdout, self._groups, self._ks, self._item_ids)
            chosen = {} if baseline.validation_ndcg is None else {f"ndcg@{self._k}": baseline.validation_ndcg}
            about = {"settings": baseline.settings, "validation": chosen, "notes": list(baseline.notes)}
            self._baselines[baseline.name], self._baseline_ndcg[baseline.name] = result | about, ndcg

    def of(self, models: Mapping[str, Scorer]) -> dict[str, Any]:
        """The first model is the chosen one."""
        holdout, lengths = self._holdout, self._lengths
        of_models = {
            name: _assess_one(scorer, holdout, self._groups, self._ks, self._item_ids)
            for name, scorer in track(models.items(), "Testing models", len(models))
        }
        chosen, (result, ndcg) = next(iter(of_models.items()))
        return {
            "test": {protocol: dict(result[protocol]) for protocol in result["intervals"]},
            "models": {name: result for name, (result, _) in of_models.items()},
            "baselines": self._baselines,
            "evaluated": {
                "users": len(holdout),
                "users_available": holdout.users_available,
                "sample": len(holdout) < holdout.users_available,
                "skipped": holdout.skipped,
                "targets": int(holdout.n_targets.sum()),
                "unknown_targets": holdout.unknown_targets,
                "items": holdout.n_items - holdout.n_cold,
                "new_items": holdout.n_cold,
                "new_targets": holdout.cold.targets.nnz,
                "allow_repeats": self._allow_repeats,
                "history_groups": [
                    {
                        "shortest": int(lengths[g].min()),
                        "longest": int(lengths[g].max()),
                        "users": int(g.sum()),
                    }
                    for g in self._groups
                ],
            },
            "lead_over_popularity": paired_difference(ndcg, self._baseline_ndcg["popularity"])._asdict()
            if len(holdout) and "popularity" in self._baselines
            else None,
            "verdict": judge(
                chosen,
                ndcg,
                self._baseline_ndcg,
                k=self._k,
                limited=[name for name, baseline in self._baselines.items() if baseline["notes"]],
                allow_repeats=self._allow_repeats,
            ),
        }


def _assess_one(
    scorer: Scorer, holdout: Holdout, groups: Sequence[Bools], ks: Sequence[int], item_ids: pd.Index
) -> tuple[dict[str, Any], Floats]:
    """One scorer's figures, and its full NDCG for each user."""
    rankings, listed = rank_all(scorer, holdout, ks)
    ndcg = rankings["full"].per_user[f"ndcg@{ks[0]}"]
    result = {
        **{protocol: ranking.means() for protocol, ranking in rankings.items()},
        "intervals": {
            protocol: {
                metric: list(mean_interval(values)[1:])
                for metric, values in ranking.per_user.items()
                if len(values)
            }
            for protocol, ranking in rankings.items()
        },
        "catalogue": _catalogue(listed[: holdout.n_items - holdout.n_cold], ks[0]),
        "most_recommended": {
            item_ids[item]: float(listed[item] / len(holdout))
            for item in np.argsort(-listed, kind="stable")[:_MOST_RECOMMENDED]
            if listed[item]
        },
        "by_history": [float(ndcg[group].mean()) for group in groups],
    }
    if len(listed) > holdout.n_items - holdout.n_cold:
        result["new_items"] = new_item_figures(scorer, holdout, listed, ks[0])
    return result, ndcg


def new_item_figures(scorer: Scorer, holdout: Holdout, listed: Ints, k: int) -> dict[str, Any]:
    """Cold items' share of the lists, how many of them were hits, and how they rank among themselves."""
    n, cold, hits = holdout.n_items - holdout.n_cold, holdout.cold, 0

    def cold_scores(users: Ints) -> Floats:
        nonlocal hits
        scores, rows = scorer(users), np.searchsorted(holdout.users, users)
        scores[holdout.seen[rows].nonzero()] = -np.inf
        places, items = holdout.targets[rows, n:].nonzero()
        hits += sum(
            int((scores[p] >= scores[p, n + i]).sum() <= k) for p, i in zip(places, items, strict=True)
        )
        return scores[:, n:]

    among = rank_full(cold_scores, cold, k, holdout.n_items).means()
    return {
        "share_of_lists": float(listed[n:].sum() / max(listed.sum(), 1)),
        "hits": hits,
        "among_new": among,
    }


def _catalogue(listed: Ints, k: int) -> dict[str, float]:
    """How widely the top-k lists spread over the catalogue, given how many lists hold each item."""
    if not listed.any():
        return {}
    shares, n = np.sort(listed) / listed.sum(), len(listed)
    return {
        "coverage": float(np.count_nonzero(listed) / n),
        "concentration": float(np.sort(listed)[-k:].sum() / listed.sum()),
        "gini": float((2 * np.arange(n) - n + 1) @ shares / n),
    }


def _history_groups(lengths: Ints) -> list[Bools]:
    """Groups of about equal size, from short histories to long. Users of one length stay together."""
    if not len(lengths):
        return []
    group = np.searchsorted(np.quantile(lengths, np.arange(1, _HISTORY_GROUPS) / _HISTORY_GROUPS), lengths)
    return [group == number for number in np.unique(group)]

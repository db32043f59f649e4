"""Models and baselines side by side on the test rows: the evaluation's part of metrics.json."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.arrays import Bools, Floats, Ints, best_columns, sample_size
from ncf_tf.data import Interactions
from ncf_tf.evaluation.holdout import Holdout, Negatives
from ncf_tf.evaluation.protocol import Cutoffs, Metrics, Score, cutoffs, joined, means, measure, scored
from ncf_tf.evaluation.verdict import judge, mean_interval, paired_difference
from ncf_tf.progress import track

FEWEST_USERS, MOST_USERS = 2_000, 50_000
HISTORY_GROUPS = 5
MOST_RECOMMENDED = 10

PerUser = dict[str, pd.DataFrame]
"""By protocol, a row for each evaluated user and a column for each metric."""


class Assessment:
    """Ranks the test rows with baselines, and later with models, that learned from `train`.

    Only the baselines' figures are kept, so they need not be in memory while a model trains.

    Args:
        k: The lengths of the lists.
        allow_repeats: Whether a user's own items are ranked too.
        negatives: With these, it measures under the papers' protocol as well as the full one.
        slow: Whether a model will take long over each score, so that fewer users should be ranked.
    """

    def __init__(
        self,
        train: Interactions,
        test: Interactions,
        *,
        k: Cutoffs,
        allow_repeats: bool,
        negatives: Negatives | None,
        slow: bool = False,
    ) -> None:
        max_users = sample_size(len(train.all_item_ids) * (4 if slow else 1), FEWEST_USERS, MOST_USERS)
        self.holdout = Holdout.build(
            train, test, allow_repeats=allow_repeats, negatives=negatives, max_users=max_users
        )
        self._ks, self._allow_repeats = cutoffs(k), allow_repeats
        self._k, self._item_ids = self._ks[0], train.all_item_ids
        self._lengths = train.histories.lengths[self.holdout.users]
        self._groups = _history_groups(self._lengths)
        self.baselines: dict[str, dict[str, Any]] = {}
        self._user_ids = train.user_ids[self.holdout.users].rename("user_id")
        self._sampling = negatives and negatives.kind(test)
        self._baselines_per_user: dict[str, PerUser] = {}
        self.per_user: dict[str, PerUser] = {}
        """For the models that were tested last, and the baselines."""

    def add_baseline(self, name: str, score: Score, **about: Any) -> None:
        """Test a baseline. `about` has its `settings`, `validation`, `notes` of limits and `uses_order`."""
        result, self._baselines_per_user[name] = self.figures(score)
        self.baselines[name] = result | about

    def of(self, models: Mapping[str, Score], uses_order: bool = False) -> dict[str, Any]:
        """Test these models, and return all figures. The first is the chosen one, and `uses_order` is its."""
        tested = {
            name: self.figures(score) for name, score in track(models.items(), "Testing models", len(models))
        }
        self.per_user = side_by_side(
            {name: own for name, (_, own) in tested.items()}, self._baselines_per_user
        )
        chosen, (result, per_user) = next(iter(tested.items()))
        ndcg = self._ndcg(per_user)
        baselines = {name: self._ndcg(own) for name, own in self._baselines_per_user.items()}
        lead = paired_difference(ndcg, baselines["popularity"])._asdict() if len(ndcg) else None
        ordered = [name for name, baseline in self.baselines.items() if baseline.get("uses_order")]
        limited = [name for name, baseline in self.baselines.items() if baseline["notes"]]
        return {
            "test": {protocol: dict(result[protocol]) for protocol in result["intervals"]},
            "models": {name: result for name, (result, _) in tested.items()},
            "baselines": self.baselines,
            "evaluated": self._evaluated(),
            "lead_over_popularity": lead,
            "verdict": judge(
                chosen,
                ndcg,
                baselines,
                k=self._k,
                limited=limited,
                ordered=() if uses_order else ordered,
                allow_repeats=self._allow_repeats,
            ),
        }

    def _ndcg(self, per_user: PerUser) -> Floats:
        return per_user["full"][f"ndcg@{self._k}"].to_numpy()

    def figures(self, score: Score) -> tuple[dict[str, Any], PerUser]:
        """One model's figures, and its metrics for each user."""
        holdout, n_warm = self.holdout, self.holdout.n_items - self.holdout.n_cold
        metrics, listed = self._rank(score)
        ndcg = metrics["full"][f"ndcg@{self._k}"]
        most_listed = np.argsort(-listed, kind="stable")[:MOST_RECOMMENDED]
        protocols = [name for name in ("full", "sampled") if name in metrics]
        result: dict[str, Any] = {
            **{name: means(metrics[name]) for name in protocols},
            "intervals": {name: _intervals(metrics[name]) for name in protocols},
            "catalogue": _spread(listed[:n_warm], self._k),
            "most_recommended": {
                self._item_ids[i]: float(listed[i] / len(holdout)) for i in most_listed if listed[i]
            },
            "by_history": [float(ndcg[group].mean()) for group in self._groups],
        }
        if "cold" in metrics:
            result["new_items"] = {
                "share_of_lists": float(listed[n_warm:].sum() / max(listed.sum(), 1)),
                "hits": round(metrics["cold"][f"precision@{self._k}"].sum() * self._k),
                "among_new": means(metrics["among cold"]),
            }
        return result, {name: pd.DataFrame(metrics[name], self._user_ids) for name in protocols}

    def _rank(self, score: Score) -> tuple[dict[str, Metrics], Ints]:
        """Score each user once. Return the metrics of each way to rank, and how many lists hold each item."""
        found, listed = defaultdict(list), np.zeros(self.holdout.n_items, np.int64)
        for part, scores in scored(score, self.holdout):
            if part.negatives is not None:
                items, targets = part.candidates()
                sampled = np.where(items >= 0, np.take_along_axis(scores, items, 1), -np.inf)
                found["sampled"].append(measure(sampled, targets, part.n_targets, self._ks))
            top = best_columns(part.unseen(scores), self._k)
            np.add.at(listed, top[np.take_along_axis(scores, top, 1) > -np.inf], 1)
            if part.n_cold:
                n_warm = part.n_items - part.n_cold
                cold = sparse.csr_array(part.targets * (np.arange(part.n_items) >= n_warm))
                rows = np.flatnonzero(cold.sum(1))
                cold, counts = cold[rows], cold[rows].sum(1)
                found["cold"].append(measure(scores[rows], cold, counts, self._k))
                found["among cold"].append(measure(scores[rows, n_warm:], cold[:, n_warm:], counts, self._k))
            found["full"].append(measure(scores, part.targets, part.n_targets, self._ks))
        return {name: joined(parts) for name, parts in found.items()}, listed

    def _evaluated(self) -> dict[str, Any]:
        holdout, n_warm = self.holdout, self.holdout.n_items - self.holdout.n_cold
        groups = [self._lengths[group] for group in self._groups]
        most = 0 if holdout.negatives is None else int((holdout.negatives >= 0).sum(1).max(initial=0))
        return {
            "users": len(holdout),
            "users_available": holdout.users_available,
            "sample": len(holdout) < holdout.users_available,
            "skipped": holdout.skipped,
            "targets": int(holdout.n_targets.sum()),
            "unknown_targets": holdout.unknown_targets,
            "items": n_warm,
            "new_items": holdout.n_cold,
            "new_targets": holdout.targets[:, n_warm:].nnz,
            "allow_repeats": self._allow_repeats,
            "negatives": self._sampling and {"count": most, "sampling": self._sampling},
            "history_groups": [
                {"shortest": int(g.min()), "longest": int(g.max()), "users": len(g)} for g in groups
            ],
        }


def side_by_side(models: Mapping[str, Any], baselines: Mapping[str, Any]) -> dict[str, Any]:
    """Both in one mapping. A baseline that has a model's name is marked."""
    marked = {f"{name}, baseline" if name in models else name: value for name, value in baselines.items()}
    return {**models, **marked}


def _intervals(metrics: Metrics) -> dict[str, list[float]]:
    return {name: list(mean_interval(values)[1:]) for name, values in metrics.items() if len(values)}


def _spread(listed: Ints, k: int) -> dict[str, float]:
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
    group = np.searchsorted(np.quantile(lengths, np.arange(1, HISTORY_GROUPS) / HISTORY_GROUPS), lengths)
    return [group == number for number in np.unique(group)]

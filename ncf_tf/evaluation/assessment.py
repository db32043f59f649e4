"""Models and baselines side by side on the test rows: the evaluation's part of metrics.json."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Bools, Floats, Ints, best_columns, sample_size
from ncf_tf.data import Interactions
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import Cutoffs, Metrics, Score, cutoffs, joined, means, measure, scored
from ncf_tf.evaluation.verdict import judge, mean_interval, paired_difference
from ncf_tf.progress import track

FEWEST_USERS, MOST_USERS = 2_000, 50_000
HISTORY_GROUPS = 5
MOST_RECOMMENDED = 10


class Assessment:
    """Ranks the test rows with baselines, and later with models, that learned from `train`.

    Only the baselines' figures are kept, so they need not be in memory while a model trains.

    Args:
        k: The lengths of the lists.
        seed: For the sample of users, and their negatives.
        allow_repeats: Whether a user's own items are ranked too.
        sampled: Whether to measure under the papers' protocol as well as the full one.
        slow: Whether a model will take long over each score, so that fewer users should be ranked.
    """

    def __init__(
        self,
        train: Interactions,
        test: Interactions,
        *,
        k: Cutoffs,
        seed: int,
        allow_repeats: bool,
        sampled: bool,
        slow: bool = False,
    ) -> None:
        max_users = sample_size(len(train.all_item_ids) * (4 if slow else 1), FEWEST_USERS, MOST_USERS)
        self.holdout = Holdout.build(
            train, test, allow_repeats=allow_repeats, sampled=sampled, max_users=max_users, seed=seed
        )
        self._ks, self._allow_repeats = cutoffs(k), allow_repeats
        self._k, self._item_ids = self._ks[0], train.all_item_ids
        self._lengths = train.histories.lengths[self.holdout.users]
        self._groups = _history_groups(self._lengths)
        self.baselines: dict[str, dict[str, Any]] = {}
        self._baseline_ndcg: dict[str, Floats] = {}

    def add_baseline(self, name: str, score: Score, **about: Any) -> None:
        """Test a baseline. `about` has its `settings`, its `validation` figure and its `notes` of limits."""
        result, self._baseline_ndcg[name] = self.figures(score)
        self.baselines[name] = result | about

    def of(self, models: Mapping[str, Score]) -> dict[str, Any]:
        """Test these models, of which the first is the chosen one, and return all the figures."""
        tested = {
            name: self.figures(score) for name, score in track(models.items(), "Testing models", len(models))
        }
        chosen, (result, ndcg) = next(iter(tested.items()))
        lead = paired_difference(ndcg, self._baseline_ndcg["popularity"])._asdict() if len(ndcg) else None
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
                self._baseline_ndcg,
                k=self._k,
                limited=limited,
                allow_repeats=self._allow_repeats,
            ),
        }

    def figures(self, score: Score) -> tuple[dict[str, Any], Floats]:
        """One model's figures, and its full NDCG for each user."""
        holdout, n_warm = self.holdout, self.holdout.n_items - self.holdout.n_cold
        metrics, listed = self._rank(score)
        ndcg = metrics["full"][f"ndcg@{self._k}"]
        most_listed = np.argsort(-listed, kind="stable")[:MOST_RECOMMENDED]
        result: dict[str, Any] = {
            **{protocol: means(metrics[protocol]) for protocol in ("full", "sampled") if protocol in metrics},
            "intervals": {p: _intervals(metrics[p]) for p in ("full", "sampled") if p in metrics},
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
        return result, ndcg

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
            "history_groups": [
                {"shortest": int(g.min()), "longest": int(g.max()), "users": len(g)} for g in groups
            ],
        }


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

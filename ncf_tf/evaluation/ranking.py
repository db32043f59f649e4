"""Where a scorer puts the held-out items. Ties count against it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ncf_tf.arrays import Floats, Ints, best_columns, row_entries
from ncf_tf.errors import SettingsError, TrainingError
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.metrics import Ranking, measure

Scorer = Callable[[Ints], Floats]
"""Users [B] -> a fresh, writable float32 [B, items], with or without the cold items."""
PairScorer = Callable[[Ints, Ints], Floats]
"""Users [B] and items [B, G] -> [B, G]."""
Cutoffs = int | Sequence[int]
"""One value of k, or several. The first is the one that choices and the verdict go by."""

_SCORES_PER_BLOCK, _MOST_SCORES_PER_BLOCK = 1 << 22, 1 << 24
_FEWEST_USERS = 16
# A pair scorer holds whole embeddings for every pair, so its blocks are smaller.
_PAIRS_PER_BLOCK = 1 << 16


def cutoffs(k: Cutoffs) -> list[int]:
    """The distinct values of k, in the order given."""
    values = list(dict.fromkeys(np.ravel(k).tolist()))
    if not values or not all(isinstance(value, int) and value >= 1 for value in values):
        raise SettingsError(f"k must be at least 1, and a whole number or a list of them, not {k!r}.")
    return values


def as_pair_scorer(scorer: Scorer) -> PairScorer:
    return lambda users, items: np.take_along_axis(scorer(users), items, 1)


def within_reach(scorer: Scorer, holdout: Holdout) -> Holdout:
    """The holdout, without its cold items if the scorer has none."""
    lacks_cold = holdout.n_cold and scorer(np.zeros(1, np.int32)).shape[1] < holdout.n_items
    return holdout.warm if lacks_cold else holdout


def rank_full(scorer: Scorer, holdout: Holdout, k: Cutoffs, cost: int = 1) -> Ranking:
    """Rank each user's targets among every item the user has not seen.

    `cost` is how many values the scorer holds for a user, if that is more than it returns.
    """
    holdout = within_reach(scorer, holdout)
    tally = _Tally(holdout, k)
    for rows in _blocks(len(holdout), users_per_block(max(cost, holdout.n_items))):
        scores = _finite(scorer(holdout.users[rows]))
        _hide_seen(scores, holdout, rows)
        tally.add_full(rows, scores)
    return tally.ranking()


def rank_sampled(pair_scorer: PairScorer, holdout: Holdout, k: Cutoffs) -> Ranking:
    """Rank each user's targets among the user's negatives (He et al. 2017, section 4.1)."""
    tally = _Tally(holdout, k)
    for rows in _blocks(
        len(holdout), _PAIRS_PER_BLOCK // (tally.most_targets + _negatives(holdout).shape[1])
    ):
        items = tally.candidates(rows)
        tally.add_sampled(rows, items, _finite(pair_scorer(holdout.users[rows], np.maximum(items, 0))))
    return tally.ranking()


def rank_all(scorer: Scorer, holdout: Holdout, k: Cutoffs) -> tuple[dict[str, Ranking], Ints]:
    """Score each user once. Return a ranking for each protocol, and how many top-k lists hold each item."""
    holdout = within_reach(scorer, holdout)
    full, sampled = _Tally(holdout, k), _Tally(holdout, k)
    listed, first = np.zeros(holdout.n_items, np.int64), cutoffs(k)[0]
    for rows in _blocks(len(holdout), users_per_block(holdout.n_items)):
        scores = _finite(scorer(holdout.users[rows]))
        if holdout.negatives is not None:
            items = sampled.candidates(rows)
            sampled.add_sampled(rows, items, np.take_along_axis(scores, items, axis=1))
        _hide_seen(scores, holdout, rows)
        top = best_columns(scores, first)
        eligible = np.take_along_axis(scores, top, axis=1) > -np.inf
        listed += np.bincount(top[eligible], minlength=holdout.n_items)
        full.add_full(rows, scores)
    rankings = {"full": full.ranking()}
    if holdout.negatives is not None:
        rankings["sampled"] = sampled.ranking()
    return rankings, listed


class _Tally:
    """Gathers the ranks of a holdout's targets, a block of users at a time."""

    def __init__(self, holdout: Holdout, k: Cutoffs) -> None:
        self.holdout, self.cutoffs = holdout, cutoffs(k)
        self.k = max(self.cutoffs)
        self.lengths = np.diff(holdout.targets.indptr)
        self.most_targets = int(self.lengths.max(initial=0))
        self.ranks = np.empty(holdout.targets.nnz, np.int64)

    def candidates(self, rows: Ints) -> Ints:
        """Each user's targets and then negatives, both padded with -1."""
        targets = np.full((len(rows), self.most_targets), -1, np.int32)
        _, entries = row_entries(self.holdout.targets.indptr, rows)
        targets[np.arange(self.most_targets) < self.lengths[rows, None]] = self.holdout.targets.indices[
            entries
        ]
        return np.hstack([targets, _negatives(self.holdout)[rows]])

    def add_sampled(self, rows: Ints, items: Ints, scores: Floats) -> None:
        """Take the scores of `candidates(rows)`."""
        n = self.most_targets
        self._add(rows, scores[:, :n][items[:, :n] >= 0], np.where(items[:, n:] >= 0, scores[:, n:], -np.inf))

    def add_full(self, rows: Ints, scores: Floats) -> None:
        """Take the scores of all items, and overwrite them."""
        places, entries = row_entries(self.holdout.targets.indptr, rows)
        items = self.holdout.targets.indices[entries]
        target_scores = scores[places, items]
        scores[places, items] = -np.inf
        self._add(rows, target_scores, scores)

    def _add(self, rows: Ints, target_scores: Floats, rivals: Floats) -> None:
        # Only the k best rivals can decide whether a target is in the top k, so nothing is sorted in full.
        rivals = np.take_along_axis(rivals, best_columns(rivals, self.k), 1)
        places, entries = row_entries(self.holdout.targets.indptr, rows)
        target_scores = target_scores[np.lexsort((-target_scores, places))]
        rivals_ahead = (rivals[places] >= target_scores[:, None]).sum(axis=1)
        targets_ahead = entries - self.holdout.targets.indptr[rows][places]
        self.ranks[entries] = rivals_ahead + targets_ahead

    def ranking(self) -> Ranking:
        rows = np.repeat(np.arange(len(self.holdout)), self.lengths)
        each = (measure(rows, self.ranks, self.holdout.n_targets, k).per_user for k in self.cutoffs)
        return Ranking({name: values for per_user in each for name, values in per_user.items()})


def users_per_block(n_items: int) -> int:
    """How many to score against all items at once.

    A block should stay in the cache. But each reads every item's vector, which must not be done too often.
    """
    preferred, most = (scores // max(n_items, 1) for scores in (_SCORES_PER_BLOCK, _MOST_SCORES_PER_BLOCK))
    return max(1, min(max(preferred, _FEWEST_USERS), most))


def _blocks(n: int, size: int) -> Iterator[Ints]:
    size = max(1, size)
    return (np.arange(start, min(start + size, n)) for start in range(0, n, size))


def _negatives(holdout: Holdout) -> Ints:
    if holdout.negatives is None:
        raise SettingsError("The sampled protocol needs negatives. Build the holdout with sampled=True.")
    return holdout.negatives


def _hide_seen(scores: Floats, holdout: Holdout, rows: Ints) -> None:
    places, entries = row_entries(holdout.seen.indptr, rows)
    scores[places, holdout.seen.indices[entries]] = -np.inf


def _finite(scores: Floats) -> Floats:
    if scores.size and not np.isfinite([scores.min(), scores.max()]).all():
        raise TrainingError(
            "The model gave a score that is not a finite number, so its ranking means nothing. "
            "Train it again with a lower --learning-rate."
        )
    return scores

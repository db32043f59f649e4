"""Held-out rows in the training log's row numbers, and the negatives that they are ranked among."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse

from ncf_tf.arrays import Floats, Ints, best_columns, blocks
from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.settings import Settings

NEGATIVES = 99
Sampling = Literal["uniform", "popularity"]


class Negatives(Settings):
    """What the sampled protocol ranks held-out items among. By default the test set's own, or else 99."""

    test_negatives: int | None = Field(default=None, ge=1, le=1000)
    test_sampling: Sampling | None = None
    """Whether all of the items that a user lacks are equally likely, or each by its number of users."""

    @property
    def are_chosen(self) -> bool:
        return bool(self.test_negatives or self.test_sampling)

    def if_sampled(self, train: Interactions, test: Interactions) -> Self | None:
        """These, if they were asked for or the data follows the papers' protocol."""
        return self if self.are_chosen or train.split == "leave-one-out" or test.negatives else None

    def kind(self, test: Interactions) -> str:
        return "given" if test.negatives and not self.are_chosen else self.test_sampling or "uniform"


@dataclass(frozen=True, eq=False)
class Holdout:
    """What each evaluated user should be recommended. Row r of every array belongs to `users[r]`."""

    users: Ints
    """[U], ascending row numbers in the training log."""
    targets: sparse.csr_array
    """[U, items], bool: the held-out items that a model can rank."""
    n_targets: Ints
    """[U]: those, and the held-out items that neither the log nor the catalogue has: misses for all."""
    seen: sparse.csr_array
    """[U, items], bool: the items left out of the ranking. Where repeats are allowed, only dislikes."""
    negatives: Ints | None
    """[U, G], padded with -1. None outside the sampled protocol."""
    skipped: dict[str, int]
    """How many test users or items were left out, by reason."""
    users_available: int
    """How many users could be evaluated. More than `len(self)` means that `users` is a sample."""
    n_cold: int = 0
    """How many of the items, the last ones, are in the catalogue alone."""

    def __len__(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return int(self.targets.shape[1])

    @property
    def unknown_targets(self) -> int:
        """How many of the evaluated users' targets no model can rank."""
        return int(self.n_targets.sum() - self.targets.nnz)

    @property
    def warm(self) -> "Holdout":
        """For a scorer that ranks no cold items: they are misses."""
        if not self.n_cold:
            return self
        n = self.n_items - self.n_cold
        return replace(self, targets=self.targets[:, :n], seen=self.seen[:, :n], n_cold=0)

    def __getitem__(self, rows: slice | Ints) -> "Holdout":
        """Some of the users."""
        parts = {name: getattr(self, name) for name in ("users", "targets", "n_targets", "seen", "negatives")}
        return replace(self, **{name: part[rows] for name, part in parts.items() if part is not None})

    def sample(self, users: int) -> "Holdout":
        """At most this many of the users, always the same ones."""
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:users])]

    def unseen(self, scores: Floats) -> Floats:
        """Scores [U, items], overwritten with -inf for what is left out of the ranking."""
        scores[self.seen.nonzero()] = -np.inf
        return scores

    def candidates(self) -> tuple[Ints, sparse.csr_array]:
        """[U, C]: each user's targets and then negatives, both padded with -1; and which are targets."""
        if self.negatives is None:
            raise SettingsError("The sampled protocol needs negatives. Build the holdout with some.")
        lengths = np.diff(self.targets.indptr)
        is_target = np.arange(lengths.max(initial=0)) < lengths[:, None]
        targets = np.full(is_target.shape, -1, np.int32)
        targets[is_target] = self.targets.indices
        return np.hstack([targets, self.negatives]), sparse.csr_array(is_target)

    def with_negatives(self, count: int) -> "Holdout":
        """The same, with this many rivals for each user drawn from what a full ranking would hold."""
        return replace(
            self, negatives=draw_negatives(self.seen + self.targets, np.random.default_rng(0), count)
        )

    @classmethod
    def build(
        cls,
        train: Interactions,
        test: Interactions,
        *,
        allow_repeats: bool = False,
        negatives: Negatives | None = None,
        max_users: int | None = None,
        seed: int = 0,
    ) -> "Holdout":
        """Match the targets in `test` to `train` by id.

        `negatives` are for the sampled protocol. A test leaves `seed` alone, so all models meet the same.
        """
        test = test.judged_like(train)
        n_users, n_items = len(train.user_ids), len(train.all_item_ids)
        shape, taken, disliked = (n_users, n_items), train.liked & train.is_target, train.disliked.tocoo()
        disliked = _pairs(disliked.row, disliked.col, shape)
        owned = _pairs(train.users[taken], train.items[taken], shape) + disliked
        held = test.pairs(test.liked & test.is_target).tocoo()
        # A model knows no more of a user with only dislikes than of a stranger.
        learned = np.flatnonzero(np.bincount(train.users[train.liked], minlength=n_users))
        user_rows = train.user_ids.get_indexer(test.user_ids)
        user_rows = np.where(np.isin(user_rows, learned), user_rows, -1)
        users, items = user_rows[held.row], train.all_item_ids.get_indexer(test.item_ids)[held.col]
        users, items = users[users >= 0], items[users >= 0]

        targets = _pairs(users[items >= 0], items[items >= 0], (n_users, n_items))
        with_repeats = targets.nnz
        seen = disliked if allow_repeats else owned
        targets = targets > seen
        n_targets = np.diff(targets.indptr) + np.bincount(users[items < 0], minlength=n_users)
        available = np.flatnonzero(n_targets).astype(np.int32)
        lacking = "users with no target" if train.targets else "users whose test items are all dislikes"
        skipped = {
            "users with no training row": (user_rows < 0).sum(),
            "users whose test items are all repeats": len(np.unique(users)) - len(available),
            lacking: (user_rows >= 0).sum() - len(np.unique(users)),
            "test items that the user already has": with_repeats - targets.nnz,
        }

        rng = np.random.default_rng(seed)
        chosen = available
        if max_users is not None and len(available) > max_users:
            chosen = np.sort(rng.choice(available, max_users, replace=False))
        targets, owned = targets[chosen], owned[chosen]
        return cls(
            users=chosen,
            targets=targets,
            n_targets=n_targets[chosen],
            seen=seen[chosen],
            negatives=_negatives(negatives, train, test, chosen, owned, targets, rng) if negatives else None,
            skipped={reason: int(count) for reason, count in skipped.items() if count},
            users_available=len(available),
            n_cold=len(train.cold_ids),
        )


def _pairs(users: Ints, items: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(users), bool), (users, items)), shape=shape)


def _negatives(
    wanted: Negatives,
    train: Interactions,
    test: Interactions,
    users: Ints,
    owned: sparse.csr_array,
    targets: sparse.csr_array,
    rng: np.random.Generator,
) -> Ints:
    known, count = (owned + targets)[:, : len(train.item_ids)], wanted.test_negatives or NEGATIVES
    if wanted.test_sampling == "popularity":
        return draw_by_popularity(known, train.histories.popularity, rng, count)
    drawn = draw_negatives(known, rng, count)
    if not test.negatives or wanted.are_chosen or not len(users):
        return drawn
    # A user whom the file leaves out would otherwise have no rival and always score a hit.
    given = [
        test.negatives.get(user) or train.item_ids[row[row >= 0]].tolist()
        for user, row in zip(train.user_ids[users], drawn, strict=True)
    ]
    return map_negatives(given, train.item_ids, targets)


def draw_negatives(owned: sparse.csr_array, rng: np.random.Generator, count: int = NEGATIVES) -> Ints:
    """Return [users, count] distinct items outside each row of `owned`, padded with -1 if too few remain."""
    n_users, n_items = owned.shape
    owned = owned.sorted_indices()
    lengths = np.diff(owned.indptr)
    free = n_items - lengths
    # Floyd's algorithm picks distinct places among a user's free items without ever drawing again.
    places = np.full((n_users, count), -1, np.int32)
    for column in range(count):
        last = free - count + column
        drawn = rng.integers(np.maximum(last, 0) + 1, dtype=np.int32)
        taken = (places[:, :column] == drawn[:, None]).any(axis=1)
        places[:, column] = np.where(last < 0, -1, np.where(taken, last, drawn))
    # The p-th free item is p plus the number of owned items that have at most p free items below them.
    offsets = np.arange(n_users, dtype=np.int64) * (n_items + 1)
    free_below = owned.indices - (np.arange(owned.nnz) - np.repeat(owned.indptr[:-1], lengths))
    passed = np.searchsorted(free_below + np.repeat(offsets, lengths), places + offsets[:, None], "right")
    return np.where(places < 0, -1, places + passed - owned.indptr[:-1, None]).astype(np.int32)


def draw_by_popularity(
    owned: sparse.csr_array, popularity: Ints, rng: np.random.Generator, count: int
) -> Ints:
    """As `draw_negatives`, but each draw takes an item in proportion to its popularity."""
    drawn = np.full((owned.shape[0], count), -1, np.int32)
    for rows in blocks(*owned.shape):
        # Each item arrives after an exponential wait, at its own rate. The first to arrive are the sample.
        speeds = popularity / rng.standard_exponential(owned[rows].shape)
        speeds[owned[rows].nonzero()] = 0
        first = best_columns(speeds, count)
        drawn[rows, : first.shape[1]] = np.where(np.take_along_axis(speeds, first, 1) > 0, first, -1)
    return drawn


def map_negatives(given: Sequence[Sequence[str]], item_ids: pd.Index, targets: sparse.csr_array) -> Ints:
    """Return the given ids as [users, longest] item numbers.

    A target or a repeat is already a candidate, and an unknown item ranks last, so each becomes -1.
    """
    lengths = np.array([len(row) for row in given])
    items = np.full((len(given), max(1, lengths.max())), -1, np.int32)
    items[np.arange(items.shape[1]) < lengths[:, None]] = item_ids.get_indexer(pd.Index(chain(*given)))
    items.sort(axis=1)
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
    rows, columns = np.nonzero(items >= 0)
    if len(rows):
        is_target = targets[rows, items[rows, columns]]
        items[rows[is_target], columns[is_target]] = -1
    return items

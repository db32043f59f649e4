"""Held-out rows, put into the training log's row numbers."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Ints
from ncf_tf.data.interactions import Interactions
from ncf_tf.evaluation.negatives import draw_negatives, map_negatives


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

    @property
    def cold(self) -> "Holdout":
        """The users who took cold items, and those items alone, numbered from 0."""
        n = self.n_items - self.n_cold
        rows = np.flatnonzero(np.diff(self.targets[:, n:].indptr))
        targets = self.targets[rows, n:]
        return Holdout(
            self.users[rows], targets, np.diff(targets.indptr), self.seen[rows, n:], None, {}, len(rows)
        )

    def sample(self, users: int) -> "Holdout":
        """At most this many of the users, always the same ones."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:users])
        parts = {name: getattr(self, name) for name in ("users", "targets", "n_targets", "seen", "negatives")}
        return replace(self, **{name: part[rows] for name, part in parts.items() if part is not None})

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
        sampled: bool = False,
        max_users: int | None = None,
        seed: int = 0,
    ) -> "Holdout":
        """Match the likes in `test` to `train` by id.

        `sampled` adds negatives: the test set's own, or else 99 drawn.
        """
        test = test.judged_like(train)
        n_users, n_items = len(train.user_ids), len(train.all_item_ids)
        owned = _pairs(train.users, train.items, (n_users, n_items))
        disliked = train.disliked.tocoo()
        held = test.pairs(test.liked).tocoo()
        # A model knows no more of a user with only dislikes than of a stranger.
        learned = np.flatnonzero(np.bincount(train.users[train.liked], minlength=n_users))
        user_rows = train.user_ids.get_indexer(test.user_ids)
        user_rows = np.where(np.isin(user_rows, learned), user_rows, -1)
        users, items = user_rows[held.row], train.all_item_ids.get_indexer(test.item_ids)[held.col]
        users, items = users[users >= 0], items[users >= 0]

        targets = _pairs(users[items >= 0], items[items >= 0], (n_users, n_items))
        with_repeats = targets.nnz
        seen = _pairs(disliked.row, disliked.col, owned.shape) if allow_repeats else owned
        targets = targets > seen
        n_targets = np.diff(targets.indptr) + np.bincount(users[items < 0], minlength=n_users)
        available = np.flatnonzero(n_targets).astype(np.int32)
        skipped = {
            "users with no training row": (user_rows < 0).sum(),
            "users whose test items are all repeats": len(np.unique(users)) - len(available),
            "users whose test items are all dislikes": (user_rows >= 0).sum() - len(np.unique(users)),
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
            negatives=_negatives(train, test, chosen, owned, targets, rng) if sampled else None,
            skipped={reason: int(count) for reason, count in skipped.items() if count},
            users_available=len(available),
            n_cold=len(train.cold_ids),
        )


def _pairs(users: Ints, items: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(users), bool), (users, items)), shape=shape)


def _negatives(
    train: Interactions,
    test: Interactions,
    users: Ints,
    owned: sparse.csr_array,
    targets: sparse.csr_array,
    rng: np.random.Generator,
) -> Ints:
    drawn = draw_negatives((owned + targets)[:, : len(train.item_ids)], rng)
    if not test.negatives or not len(users):
        return drawn
    # A user whom the file leaves out would otherwise have no rival and always score a hit.
    given = [
        test.negatives.get(user) or train.item_ids[row[row >= 0]].tolist()
        for user, row in zip(train.user_ids[users], drawn, strict=True)
    ]
    return map_negatives(given, train.item_ids, targets)

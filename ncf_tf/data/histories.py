"""Each user's distinct items, which is what models learn from, and the sorting that gathers them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.feedback import pair_strengths
from ncf_tf.data.targets import looks

LOOK_SHARE = 0.01
"""In `sales`, what a pair with no target counts. It orders the items that nobody has bought."""


@dataclass(frozen=True, eq=False)
class Histories:
    """Distinct user-item pairs as compressed rows, with each user's items in ascending order.

    Example:
        >>> histories = ncf_tf.load("demo").histories
        >>> first_users_items = histories.items[histories.indptr[0] : histories.indptr[1]]
    """

    n_items: int
    indptr: Ints
    """[users + 1], int64: user u owns the entries indptr[u]:indptr[u + 1]."""
    items: Ints
    """[pairs], int32."""
    strengths: Floats
    """[pairs], float32 in (0, 1]. For ratings, the rating over the highest rating."""
    ages: Floats | None
    """[pairs], float32: how many of the user's items are newer, or the mean among ties. It needs times."""
    times: Floats | None
    """[pairs], float64: when the pair last occurred."""
    counts: Ints
    """[pairs], int32: on how many occasions the pair occurred."""
    top_rating: float = 1.0
    """What a strength of 1 stands for: the highest rating, or 1 where there are no ratings."""
    weights: Floats | None = None
    """[pairs], float32, with mean 1: the highest weight among the pair's events, if any were given."""
    taken: Floats | None = None
    """[pairs], float32: how many of the pair's events are targets. None where all events are."""
    looks: Floats | None = None
    """[pairs, half-lives], float32: the evidence of its other events, as `targets.looks` sums it."""

    @property
    def details(self) -> dict[str, Floats]:
        """Those of weights, taken and looks that it has."""
        found = {name: getattr(self, name) for name in ("weights", "taken", "looks")}
        return {name: values for name, values in found.items() if values is not None}

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.indptr)

    @property
    def users(self) -> Ints:
        """The user of every entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.lengths)

    @property
    def popularity(self) -> Ints:
        """How many users have each item."""
        return np.bincount(self.items, minlength=self.n_items)

    @property
    def successes(self) -> Floats:
        """[pairs]: how far each counts as a success. Without targets or weights, that is 1."""
        counted = np.ones(len(self.items), np.float32) if self.weights is None else self.weights
        return counted if self.taken is None else np.where(self.taken > 0, counted, LOOK_SHARE * counted)

    @property
    def sales(self) -> Floats:
        """Each item's `successes`, which is what a list of popular items goes by."""
        return np.bincount(self.items, self.successes, self.n_items).astype(np.float32)

    def matrix(self, values: Floats | None = None) -> sparse.csr_array:
        """The users-by-items matrix holding `values`, or ones."""
        data = np.ones(len(self.items), np.float32) if values is None else values
        return sparse.csr_array((data, self.items, self.indptr), shape=(self.n_users, self.n_items))


def merge_repeats(
    users: Ints,
    items: Ints,
    *,
    shape: tuple[int, int],
    quantities: bool,
    times: Floats | None = None,
    ratings: Floats | None = None,
    weights: Floats | None = None,
    types: Ints | None = None,
    is_target: Bools | None = None,
) -> Histories:
    """Merge events that are sorted by user, item, time and rating. `with_ages` completes the result."""
    starts = run_starts(users, items)
    counts = np.diff(starts, append=len(users))
    indptr = np.concatenate([[0], np.cumsum(np.bincount(users[starts], minlength=shape[0]))])
    latest = None
    if times is not None:
        latest = times[starts + counts - 1]
        # Two lines of one basket are one occasion.
        occasions = run_starts(users, items, times)
        counts = np.diff(np.searchsorted(occasions, starts), append=len(occasions))
        del occasions
    strengths, top_rating = pair_strengths(starts, ratings, weights, quantities=quantities)
    details = {}
    if weights is not None and types is not None and len(starts):
        highest = np.maximum.reduceat(weights, starts)
        details["weights"] = highest / highest.mean()
    if is_target is not None:
        details["taken"] = np.add.reduceat(is_target, starts, dtype=np.float32)
        details["looks"] = looks(
            starts, is_target, is_target.view(np.int8) if types is None else types, times, weights
        )
    return Histories(
        n_items=shape[1],
        indptr=indptr,
        items=items[starts].astype(np.int32),
        strengths=strengths,
        ages=None,
        times=latest,
        counts=counts.astype(np.int32),
        top_rating=top_rating,
        **details,
    )


def with_ages(histories: Histories) -> Histories:
    """Fill in `ages`. It is a step of its own, so that copies of the events are freed before this sort."""
    if histories.times is None:
        return histories
    users, times = histories.users, histories.times
    order = order_within(users, times)
    ties = run_starts(users, times[order])
    sizes = np.diff(ties, append=len(users))
    age_of_tie = (histories.indptr[1:][users[ties]] - ties - (sizes + 1) / 2).astype(np.float32)
    ages = np.empty(len(users), np.float32)
    ages[order] = np.repeat(age_of_tie, sizes)
    return replace(histories, ages=ages)


def event_order(users: Ints, items: Ints, values: Sequence[Floats]) -> Ints:
    """Return the positions that sort events by user, then item, then each of `values`."""
    pairs = _pack(users, items)
    order = np.arange(len(pairs)) if (pairs[1:] >= pairs[:-1]).all() else np.argsort(pairs)
    pairs = pairs[order]
    # Only repeated pairs need the slow sort on several keys.
    same = pairs[1:] == pairs[:-1]
    if values and same.any():
        repeated = np.flatnonzero(np.append(same, False) | np.append(False, same))
        events = order[repeated]
        keys = [column[events] for column in reversed(values)]
        order[repeated] = events[np.lexsort([*keys, pairs[repeated]])]
    return order


def order_within(groups: Ints, values: Floats) -> Ints:
    """Return the positions that sort by group, then by value. Ties come in no stated order."""
    ranks = np.empty(len(values), np.int32)
    ranks[np.argsort(values)] = np.arange(len(values), dtype=np.int32)
    return np.argsort(_pack(groups, ranks))


def run_starts(*columns: Ints | Floats) -> Ints:
    """Return the positions at which any of the columns differs from the row before."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def _pack(major: Ints, minor: Ints) -> Ints:
    """Two keys in one integer, which NumPy sorts fastest."""
    packed = major.astype(np.int64)
    packed <<= 32
    packed |= minor
    return packed

"""Each user's distinct items: what models and baselines learn from."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data.ordering import order_within, run_starts
from ncf_tf.data.strengths import pair_strengths


@dataclass(frozen=True, eq=False)
class Histories:
    """Distinct user-item pairs as compressed rows, with each user's items in ascending order."""

    n_items: int
    indptr: Ints
    """[users + 1], int64: user u owns the entries indptr[u]:indptr[u + 1]."""
    items: Ints
    """[pairs], int32."""
    strengths: Floats
    """[pairs], float32 in (0, 1]. For ratings, the rating over the highest rating."""
    ages: Floats | None
    """[pairs], float32: how many of the user's items are newer, the mean of that among ties.

    None when the log has no times.
    """
    times: Floats | None
    """[pairs], float64: when the pair last occurred."""
    counts: Ints
    """[pairs], int32: on how many occasions the pair occurred."""
    top_rating: float = 1.0
    """What a strength of 1 stands for: the highest rating, or 1 where there are no ratings."""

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
    return Histories(
        n_items=shape[1],
        indptr=indptr,
        items=items[starts].astype(np.int32),
        strengths=strengths,
        ages=None,
        times=latest,
        counts=counts.astype(np.int32),
        top_rating=top_rating,
    )


def with_ages(histories: Histories) -> Histories:
    """A step of its own, so that copies of the events are freed before this sort."""
    if histories.times is None:
        return histories
    users, times, indptr = histories.users, histories.times, histories.indptr
    order = order_within(users, times)
    ties = run_starts(users, times[order])
    sizes = np.diff(ties, append=len(users))
    ages = np.empty(len(users), np.float32)
    ages[order] = np.repeat((indptr[1:][users[ties]] - ties - (sizes + 1) / 2).astype(np.float32), sizes)
    return replace(histories, ages=ages)

"""A log of events, with its ids mapped to row numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.histories import Histories

SplitName = Literal["time", "leave-one-out", "random"]


@dataclass(frozen=True)
class Origin:
    """Where a log came from, and what reading did to it."""

    name: str
    """For display; never an absolute path."""
    synthetic: bool = False
    rows_read: int = 0
    rows_dropped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Interactions:
    """Events, repeats included. The vocabularies are sorted and hold only ids that occur in an event."""

    user_ids: pd.Index
    item_ids: pd.Index
    users: Ints
    items: Ints
    ratings: Floats | None
    times: Floats | None
    origin: Origin
    split: SplitName
    """How rows are held out from this log unless another way is asked for."""
    titles: Mapping[str, str] = field(default_factory=dict)
    given_test: "Interactions | None" = None
    """A test set that came as its own file."""
    negatives: Mapping[str, tuple[str, ...]] | None = None
    """In a test set, each user's given negatives for the sampled protocol."""

    def __len__(self) -> int:
        return len(self.users)

    def take(self, keep: Bools) -> "Interactions":
        """The chosen events, with vocabularies of their own."""
        kept_users, users = np.unique(self.users[keep], return_inverse=True)
        kept_items, items = np.unique(self.items[keep], return_inverse=True)
        return replace(
            self,
            user_ids=self.user_ids[kept_users],
            item_ids=self.item_ids[kept_items],
            users=users.astype(np.int32),
            items=items.astype(np.int32),
            ratings=None if self.ratings is None else self.ratings[keep],
            times=None if self.times is None else self.times[keep],
            given_test=None,
        )

    @cached_property
    def histories(self) -> Histories:
        """The events with repeats merged."""
        raise NotImplementedError

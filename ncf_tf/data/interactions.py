"""A log of events, with its ids mapped to row numbers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.common.arrays import Bools, Floats, Ints
from ncf_tf.data.histories import Histories, merge_repeats
from ncf_tf.data.ordering import event_order
from ncf_tf.data.vocabulary import compact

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
    reading: Mapping[str, Any] = field(default_factory=dict)
    """What was asked for or found out, which a later and smaller file may not settle by itself."""


@dataclass(frozen=True, eq=False)
class Interactions:
    """Events, repeats included. The vocabularies are sorted and hold only ids that occur in an event."""

    user_ids: pd.Index
    item_ids: pd.Index
    users: Ints
    items: Ints
    ratings: Floats | None
    """float32, never negative. 0 stands for an unrated event."""
    times: Floats | None
    """float64: seconds since 1970 for dates; other numbers as they were written."""
    origin: Origin
    split: SplitName
    """How rows are held out from this log unless another way is asked for."""
    titles: Mapping[str, str] = field(default_factory=dict)
    given_test: "Interactions | None" = None
    """A test set that came as its own file."""
    negatives: Mapping[str, tuple[str, ...]] | None = None
    """In a test set, each user's given negatives for the sampled protocol."""
    weights: Floats | None = None
    """float32, above 0: the weight of each event's type."""
    quantities: bool = False
    """The source calls the ratings quantities or counts, so those of a pair add up."""

    def __len__(self) -> int:
        return len(self.users)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} events, {len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return f"<Interactions {self.origin.name}: {sizes}>"

    @property
    def values(self) -> dict[str, Floats]:
        """Those of times, ratings and weights that the log has, by field name."""
        fields = {"times": self.times, "ratings": self.ratings, "weights": self.weights}
        return {name: column for name, column in fields.items() if column is not None}

    def order(self) -> Ints:
        """Event numbers by user, item, time, rating and weight: an order that ignores the file's."""
        return event_order(self.users, self.items, list(self.values.values()))

    def take(self, keep: Bools | Ints) -> "Interactions":
        """The chosen events, with vocabularies of their own."""
        user_ids, users = compact(self.user_ids, self.users[keep])
        item_ids, items = compact(self.item_ids, self.items[keep])
        values: dict[str, Any] = {name: column[keep] for name, column in self.values.items()}
        return replace(
            self,
            user_ids=user_ids,
            item_ids=item_ids,
            users=users,
            items=items,
            origin=replace(self.origin, rows_read=len(users), rows_dropped={}),
            given_test=None,
            **values,
        )

    @cached_property
    def histories(self) -> Histories:
        """The events with repeats merged."""
        order = self.order()
        # Most logs are in order already, and a copy of a large one would set the peak of memory.
        rows = slice(None) if (order[1:] > order[:-1]).all() else order
        del order
        return merge_repeats(
            self.users[rows],
            self.items[rows],
            shape=(len(self.user_ids), len(self.item_ids)),
            quantities=self.quantities,
            **{name: column[rows] for name, column in self.values.items()},
        )

    @property
    def liked(self) -> Bools:
        """For each event, whether it is part of a like. `histories` holds these events alone."""
        return np.ones(len(self), bool)

    @property
    def disliked(self) -> sparse.csr_array:
        """[users, items], bool: the pairs that are never recommended, even where repeats are allowed."""
        return sparse.csr_array((len(self.user_ids), len(self.item_ids)), dtype=bool)

    def for_training(self) -> "Interactions":
        """The events that a model may learn from: never a given test set."""
        return self if self.given_test is None else replace(self, given_test=None)

    def release(self) -> None:
        """Free the histories until they are next needed. They are as large as the events."""
        vars(self).pop("histories", None)

    def summary(self) -> dict[str, Any]:
        """What became of the rows: rows_read = rows_dropped + rows_merged + interactions."""
        pairs = len(self.histories.items)
        return {
            "name": self.origin.name,
            "synthetic": self.origin.synthetic,
            "rows_read": self.origin.rows_read,
            "rows_dropped": dict(self.origin.rows_dropped),
            "rows_merged": len(self) - pairs,
            "interactions": pairs,
            "users": len(self.user_ids),
            "items": len(self.item_ids),
            "notes": list(self.origin.notes),
        }

    def fingerprint(self) -> str:
        """A SHA-256 of the events and any given test set. Row order, titles and origin do not count."""
        test = None if self.given_test is None else self.given_test.fingerprint()
        head = [self.user_ids.tolist(), self.item_ids.tolist(), list(self.values), self.quantities, test]
        digest = hashlib.sha256(json.dumps([*head, self.negatives], sort_keys=True).encode())
        order = self.order()
        for column in (self.users, self.items, *self.values.values()):
            digest.update(column[order].astype("<f8").data)
        return digest.hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """One row an event: user_id, item_id and, where the log has them, time, rating and weight."""
        ids = {"user_id": self.user_ids[self.users], "item_id": self.item_ids[self.items]}
        return pd.DataFrame(ids | {name.removesuffix("s"): column for name, column in self.values.items()})

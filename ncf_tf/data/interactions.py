"""A log of events, with its ids mapped to row numbers."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.arrays import NONE, Bools, Floats, Ints
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.features import Features, features_of
from ncf_tf.data.feedback import NO_OPINION, Scale, describe_rule, describe_types, find_likes, find_scale
from ncf_tf.data.histories import Histories, event_order, merge_repeats, run_starts, with_ages
from ncf_tf.data.ids import among, compact, type_code
from ncf_tf.data.sketch import Sketch, checksums
from ncf_tf.errors import DataError

SplitName = Literal["time", "leave-one-out", "random"]
EVENT_COLUMNS = ("times", "ratings", "weights", "opinions", "types", "baskets")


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
    event_types: Mapping[str, list[Any]] = field(default_factory=dict)
    """By name, how many rows have the type and what it means."""
    held_out: bool = False
    """Whether a split has taken rows away."""

    def option(self, name: str) -> Any:
        """What `load` was told for this option, or None."""
        return self.reading.get("options", {}).get(name)


class EventTitles(NamedTuple):
    """The title that each event gives its item. Models read titles, so a split must divide them too."""

    texts: pd.Index
    """Sorted."""
    codes: Ints
    """[events]: places in `texts`; -1 where the item's title does not depend on the rows."""

    def commonest(self, item_ids: pd.Index, items: Ints) -> dict[str, str]:
        """Each item's most frequent title; of equals, the first in the alphabet."""
        keep = (self.codes >= 0) & np.asarray(self.texts != "")[self.codes]
        keys = items[keep].astype(np.int64) * len(self.texts) + self.codes[keep]
        pairs, counts = np.unique(keys, return_counts=True)
        # The later of two entries wins in a dict, so the best come last.
        item, title = np.divmod(pairs[np.argsort(-counts, kind="stable")[::-1]], len(self.texts))
        return dict(zip(item_ids[item].tolist(), self.texts[title].tolist(), strict=True))

    def of(self, events: np.ndarray) -> "EventTitles | None":
        """Only the titles of the chosen events, or None if that leaves none."""
        codes = np.where(events, self.codes, -1)
        return EventTitles(self.texts, codes) if (codes >= 0).any() else None

    def where_they_differ(self, items: Ints) -> "EventTitles | None":
        """Only the titles of items that have more than one."""
        any_title = np.zeros(items.max() + 1, self.codes.dtype)
        any_title[items] = self.codes
        return self.of(np.isin(items, items[any_title[items] != self.codes]))


@dataclass(frozen=True, eq=False)
class Interactions:
    """Events, repeats included: event e is by `user_ids[users[e]]`, for `item_ids[items[e]]`.

    `ncf_tf.load` makes one. It never changes, so each method returns a new one. The vocabularies are sorted
    and hold only ids that occur in an event. Models learn from `histories`.

    Example:
        >>> log = ncf_tf.load("demo")
        >>> good = log.take(log.ratings >= 4)
        >>> good.to_frame().columns.tolist()
        ['user_id', 'item_id', 'time', 'rating']
    """

    user_ids: pd.Index
    item_ids: pd.Index
    users: Ints
    items: Ints
    ratings: Floats | None
    """float32. 0 stands for an unrated event, and a negative number for a dislike or a return."""
    times: Floats | None
    """float64: seconds since 1970 for dates; other numbers as they were written."""
    origin: Origin
    split: SplitName
    """How rows are held out from this log unless another way is asked for."""
    titles: Mapping[str, str] = field(default_factory=dict)
    given_test: "Interactions | None" = None
    """A test set that came as its own file."""
    follows: "Interactions | None" = None
    """For held-out events, the log that a model learns from. Its row numbers are that model's."""
    negatives: Mapping[str, tuple[str, ...]] | None = None
    """In a test set, each user's given negatives for the sampled protocol."""
    weights: Floats | None = None
    """float32, above 0: the weight of each event's type."""
    quantities: bool = False
    """The source calls the ratings quantities or counts, so those of a pair add up."""
    dislikes: bool = False
    """Whether an event can be a dislike. If not, every one is a like, as in the papers."""
    opinions: Ints | None = None
    """int8: what each row says by itself, as `feedback` lists."""
    fixed_scale: Scale | None = None
    """The scale of the log that these events follow. A few ratings cannot show their own."""
    min_events: tuple[int, int] = (1, 1)
    """The fewest events of a user and of an item that `for_training` keeps."""
    catalogue: Catalogue | None = None
    event_titles: EventTitles | None = None
    types: Ints | None = None
    """int32: the `type_code` of each event, or 0. In a run that has none, weights only scale strengths."""
    targets: tuple[str, ...] = ()
    """The types of event that count as success. With none, every like does."""
    baskets: Ints | None = None
    """int32: the `code` of each event's order, or 0."""
    attributes: Catalogue | None = None
    """The table of users. It may hold some who have no event."""

    def __len__(self) -> int:
        return len(self.users)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} events, {len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return f"<Interactions {self.origin.name}: {sizes}>"

    @property
    def values(self) -> dict[str, Any]:
        """The columns of the events that the log has, beside users and items, by field name."""
        fields = {name: getattr(self, name) for name in EVENT_COLUMNS}
        return {name: column for name, column in fields.items() if column is not None}

    def to_frame(self) -> pd.DataFrame:
        """One row an event: user_id, item_id, and any time, rating, weight, opinion, event and basket."""
        ids = {"user_id": self.user_ids[self.users], "item_id": self.item_ids[self.items]}
        columns: dict[str, Any] = ids | {
            name.removesuffix("s"): column for name, column in self.values.items()
        }
        if self.types is not None:
            names = {type_code(name): name for name in self.origin.event_types}
            columns["event"] = pd.Series(columns.pop("type")).map(names)
        return pd.DataFrame(columns)

    def order(self) -> Ints:
        """Event numbers by user, item, time, rating and weight: an order that ignores the file's."""
        return event_order(self.users, self.items, list(self.values.values()))

    # Likes and dislikes

    @cached_property
    def histories(self) -> Histories:
        """The likes, with repeats merged. A user or an item with only dislikes has an empty row or column."""
        rows: Any = self._sorting()
        if not self.liked.all():
            rows = self.liked if isinstance(rows, slice) else rows[self.liked[rows]]
        merged = merge_repeats(
            self.users[rows],
            self.items[rows],
            shape=(len(self.user_ids), len(self.item_ids)),
            quantities=self.scale.amounts if self.dislikes and self.scale else self.quantities,
            is_target=self.is_target[rows] if self.targets else None,
            **{name: each[rows] for name, each in self.values.items() if name not in ("opinions", "baskets")},
        )
        return with_ages(merged)

    def release(self) -> None:
        """Free the histories until they are next needed. They are as large as the events."""
        vars(self).pop("histories", None)

    @cached_property
    def scale(self) -> Scale | None:
        """What the ratings are. It is found from these events alone, so no test row can move it."""
        return None if self.ratings is None else self.fixed_scale or find_scale(self.ratings, self.quantities)

    @cached_property
    def liked(self) -> Bools:
        """For each event, whether it is part of a like. `histories` holds these events alone."""
        liked = np.ones(len(self), bool)
        if self.dislikes and len(self) and (self.ratings is not None or self.opinions is not None):
            rows = self._sorting()
            values = {name: column[rows] for name, column in self.values.items()}
            opinions = values.get("opinions", np.full(len(self), NO_OPINION))
            starts = run_starts(self.users[rows], self.items[rows])
            liked[rows] = find_likes(starts, self.scale, values.get("times"), values.get("ratings"), opinions)
        return liked

    @property
    def is_target(self) -> Bools:
        """For each event, whether it is of a type that counts as success, as one with no type is."""
        if not self.targets or self.types is None:
            return np.ones(len(self), bool)
        return np.isin(self.types, [0, *map(type_code, self.targets)])

    def lists_own(self, allow_repeats: bool) -> bool:
        """Whether any item of a history can be in a list, as one that was only looked at can."""
        return allow_repeats or bool(self.targets)

    @cached_property
    def disliked(self) -> sparse.csr_array:
        """[users, items], bool: the pairs that are never recommended, even where repeats are allowed."""
        others = self.pairs(~self.liked)
        return others > self.pairs(self.liked) if others.nnz else others

    def pairs(self, events: Bools) -> sparse.csr_array:
        """[users, items], bool: the pairs that have any of the chosen events."""
        users, items = self.users[events], self.items[events]
        shape = (len(self.user_ids), len(self.item_ids))
        return sparse.csr_array((np.ones(len(users), bool), (users, items)), shape=shape)

    def _sorting(self) -> Ints | slice:
        """Most logs are in order already, and a copy of a large one would set the peak of memory."""
        return slice(None) if self._is_sorted else self.order()

    @cached_property
    def _is_sorted(self) -> bool:
        order = self.order()
        return bool((order[1:] > order[:-1]).all())

    # Items and users

    @cached_property
    def cold_ids(self) -> pd.Index:
        """The catalogue's items that have no event."""
        listed = self.item_ids if self.catalogue is None else self.catalogue.ids
        return listed[~among(listed, self.item_ids)]

    @cached_property
    def all_item_ids(self) -> pd.Index:
        """What can be recommended: `item_ids`, which models learn, and then `cold_ids`."""
        return self.item_ids.append(self.cold_ids) if len(self.cold_ids) else self.item_ids

    @property
    def cold_status(self) -> Ints:
        """For each of `cold_ids`, whether it is a launch, as `Catalogue.status` says."""
        return self.catalogue.status(self.cold_ids, self.times, len(self)) if self.catalogue else NONE

    @cached_property
    def features(self) -> Features | None:
        """A row for each of `all_item_ids`, from the catalogue and the titles."""
        return features_of(self.all_item_ids, self.catalogue, self.titles)

    @cached_property
    def all_user_ids(self) -> pd.Index:
        """`user_ids`, and then the users who are only in the table."""
        listed = self.user_ids if self.attributes is None else self.attributes.ids
        return self.user_ids.append(listed[~among(listed, self.user_ids)])

    @cached_property
    def user_features(self) -> Features | None:
        """A row for each of `all_user_ids`."""
        return features_of(self.all_user_ids, self.attributes, {}) if self.attributes else None

    def has_tables_of(self, other: "Interactions") -> bool:
        """Whether the two say the same of their items and users, in their tables and the titles."""
        tables = ((self.catalogue, other.catalogue), (self.attributes, other.attributes))
        return self.titles == other.titles and all(
            a is b or (a is not None and a.same_as(b)) for a, b in tables
        )

    def labels(self, items: Iterable[str]) -> dict[str, str]:
        """What to show a person for each item that has any: its title, or else its categories."""
        labels = {}
        for item in items:
            if label := self.titles.get(item) or (self.catalogue and self.catalogue.label(item)):
                labels[item] = label
        return labels

    # Other logs made from this one

    def take(self, keep: Bools | Ints) -> "Interactions":
        """The events that a mask or a list of event numbers chooses, with vocabularies of their own."""
        user_ids, users = compact(self.user_ids, self.users[keep])
        item_ids, items = compact(self.item_ids, self.items[keep])
        titles, event_titles = self.titles, self.event_titles
        if event_titles:
            retitled = set(self.item_ids[np.unique(self.items[event_titles.codes >= 0])])
            event_titles = EventTitles(event_titles.texts, event_titles.codes[keep])
            unchanged = {item: text for item, text in titles.items() if item not in retitled}
            titles = unchanged | event_titles.commonest(item_ids, items)
        return replace(
            self,
            user_ids=user_ids,
            item_ids=item_ids,
            users=users,
            items=items,
            origin=replace(self.origin, rows_read=len(users), rows_dropped={}),
            titles=titles,
            event_titles=event_titles,
            given_test=None,
            **{name: column[keep] for name, column in self.values.items()},
        )

    def drop(self, rows: Bools, reason: str) -> "Interactions":
        """The other events. The summary counts these as dropped."""
        if not rows.any():
            return self
        dropped = dict(Counter(self.origin.rows_dropped) + Counter({reason: int(rows.sum())}))
        origin = replace(self.origin, rows_dropped=dropped)
        return replace(self.take(~rows), origin=origin, given_test=self.given_test)

    def for_training(self) -> "Interactions":
        """The events that a model may learn from: no given test set, and no user or item that is too rare."""
        if self.given_test is None and self.min_events == (1, 1):
            return self
        fewest_of_user, fewest_of_item = self.min_events
        log, before = replace(self, given_test=None, min_events=(1, 1)), None
        # Dropping a rare item can make a user rare, and the reverse, so repeat until neither happens.
        while log is not before:
            before = log
            log = log.drop((np.bincount(log.users) < fewest_of_user)[log.users], "below --min-user-events")
            log = log.drop((np.bincount(log.items) < fewest_of_item)[log.items], "below --min-item-events")
        if len(self) and not len(log):
            raise DataError(
                f"Every row of {self.origin.name} that could be learned from was dropped. "
                "Lower --min-user-events or --min-item-events."
            )
        return log

    def for_papers(self) -> "Interactions":
        """The log under the papers' protocol, where all events are alike, unless `load` was told."""
        log, asked = self, self.origin.option
        if log.targets and not asked("target"):
            log = replace(log, targets=())
        if log.baskets is not None and "basket" not in (asked("columns") or {}):
            log = replace(log, baskets=None)
        return log if asked("dislikes") or asked("min_rating") is not None else log._without_dislikes()

    def judged_like(self, other: "Interactions") -> "Interactions":
        """These events, with the targets, the rule and the rating scale of the log that they follow."""
        log = self if self.targets == other.targets else replace(self, targets=other.targets)
        return (
            replace(log, dislikes=True, fixed_scale=other.scale)
            if other.dislikes
            else log._without_dislikes()
        )

    def numbered_like(self, other: "Interactions") -> "Interactions":
        """The same events in the row numbers of a log that has all their ids."""
        users = other.user_ids.get_indexer(self.user_ids)[self.users].astype(np.int32)
        items = other.item_ids.get_indexer(self.item_ids)[self.items].astype(np.int32)
        renumbered = replace(self, user_ids=other.user_ids, item_ids=other.item_ids, users=users, items=items)
        return renumbered.judged_like(other)

    def with_fixed_scale(self) -> "Interactions":
        """The same events, on a rating scale that no added or erased event can move."""
        return self if self.fixed_scale == self.scale else replace(self, fixed_scale=self.scale)

    def _without_dislikes(self) -> "Interactions":
        if not self.dislikes:
            return self
        against = np.zeros(len(self), bool)
        for column in (self.ratings, self.opinions):
            if column is not None:
                against |= column < 0
        return replace(self.drop(against, "a dislike or a return"), dislikes=False, opinions=None)

    # Descriptions

    def summary(self) -> dict[str, Any]:
        """What became of the rows: rows_read = rows_dropped + rows_merged + interactions.

        Rows that are no like count as dropped, though the pairs are remembered, as `dislikes`.
        """
        log = self.for_training()
        likes, pairs = int(log.liked.sum()), log.pairs(log.liked).nnz
        unlearned = Counter({"disliked or returned, so never learned as a like": len(log) - likes})
        users, items = (", ".join(map(repr, ids[:3])) for ids in (log.user_ids, log.item_ids))
        return {
            "name": log.origin.name,
            "synthetic": log.origin.synthetic,
            "rows_read": log.origin.rows_read,
            "rows_dropped": dict(Counter(log.origin.rows_dropped) + unlearned),
            "rows_merged": likes - pairs,
            "interactions": pairs,
            "dislikes": log.disliked.nnz,
            "users": len(log.user_ids),
            "items": len(log.item_ids),
            "new_items": len(log.cold_ids),
            "targets": list(log.targets),
            "notes": [
                *log.origin.notes,
                *describe_types(log.origin.event_types, log.targets),
                *describe_rule(log.dislikes, log.scale, log.origin.option("min_rating")),
                *(log.catalogue.describe(len(log.item_ids), len(log.cold_ids)) if log.catalogue else ()),
                *log._describe_users(),
                f"Users are like {users}. Items are like {items}.",
            ],
        }

    def _describe_users(self) -> list[str]:
        if self.attributes is None:
            return []
        others = len(self.all_user_ids) - len(self.user_ids)
        return self.attributes.describe(len(self.user_ids), others, "table of users", "users")

    def fingerprint(self) -> str:
        """A SHA-256 of the events and any given test set. Row order, origin and items' data do not count."""
        test = None if self.given_test is None else self.given_test.fingerprint()
        head = [self.user_ids.tolist(), self.item_ids.tolist(), list(self.values), self.quantities, test]
        head += [self.dislikes, self.scale, self.min_events, *self.targets]
        digest = hashlib.sha256(json.dumps([*head, self.negatives], sort_keys=True).encode())
        order = self.order()
        for column in (self.users, self.items, *self.values.values()):
            digest.update(column[order].astype("<f8").data)
        return digest.hexdigest()

    @cached_property
    def sketch(self) -> Sketch:
        """Enough of it to tell whether another log comes from the same source."""
        sketch = Sketch.of(self.user_ids.tolist(), self.item_ids.tolist(), self.users, self.items, self.times)
        return replace(sketch, listed=checksums(self.all_user_ids[len(self.user_ids) :]))


def as_log(events: Any) -> Interactions:
    """Refuse what a caller may take for a log, such as a path or a DataFrame."""
    if not isinstance(events, Interactions):
        raise DataError(f"Pass what ncf_tf.load returns, not a {type(events).__name__}.")
    return events


def summary_lines(data: Mapping[str, Any]) -> list[str]:
    """`Interactions.summary` in words."""
    dislikes = f"{data['dislikes']:,} disliked, " if data["dislikes"] else ""
    details = [f"{count:,} dropped: {reason}" for reason, count in data["rows_dropped"].items()]
    if data["rows_merged"]:
        details.append(f"{data['rows_merged']:,} merged: repeats of a user and item")
    return [
        f"{data['name']}: {data['rows_read']:,} rows read; {data['interactions']:,} interactions, "
        f"{dislikes}{data['users']:,} users, {data['items']:,} items",
        *(f"  {line}" for line in [*details, *data["notes"]]),
    ]

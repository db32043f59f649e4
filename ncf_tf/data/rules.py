"""A shop's rules for every list: what is never shown, and how much of one kind a list may hold.

Serving sees a rule only as an array: the mask `Rules.eligible`, or the table `Rules.groups`. A new kind of
rule is a field of `Rules` that narrows one of the two. `Rules.of` takes it from the user, `__str__` names it,
and `entries` and `from_entries` let a `Shop` date and merge it.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from ncf_tf.arrays import Bools, Ints
from ncf_tf.data.catalogue import Catalogue, did_you_mean
from ncf_tf.data.conditions import Condition, Facet, fold, folded, is_comparison
from ncf_tf.data.ids import abridged, as_ids
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.numerals import MISSING
from ncf_tf.errors import SettingsError
from ncf_tf.settings import Settings

Where = Mapping[str, Any]
"""By column, one value or several. On numbers and dates they may be comparisons, such as "<20"."""
_LONGEST_TAG = 100
_MOST_GROUPS = 64


class Groups(NamedTuple):
    """The caps of `max_per`. A group is the items that share one value in one column."""

    of_items: Ints
    """[items, G]: each item's groups, padded with group 0, which has no cap."""
    caps: Ints
    """[groups]."""


class Rules(Settings):
    """What every list must keep to. Columns and values match in any letter case.

    Example:
        >>> rules = Rules.of(log, exclude=["tags=adult"], where={"price": "<20"}, max_per={"brand": 2})
        >>> on_offer = log.all_item_ids[rules.eligible(log)]
    """

    exclude: tuple[str, ...] = ()
    """Ids, or conditions such as COLUMN=VALUE. Those that are unknown now apply once such an item arrives."""
    where: Mapping[str, tuple[str, ...]] = {}
    """An item must have one of the values in each of these columns, and meet all their comparisons."""
    max_per: Mapping[str, PositiveInt] = {}
    """The most items of a list that may share a value in each of these columns."""

    @classmethod
    def of(
        cls,
        log: Interactions,
        exclude: Iterable[Any] | str = (),
        where: Where | None = None,
        max_per: Any = None,
    ) -> "Rules":
        """Check what a user asks for against the log, and spell it as the log does."""
        for name, given in (("where", where), ("max_per", max_per)):
            if not isinstance(given, Mapping | None):
                raise SettingsError(f"{name} takes a dict by column, not a {type(given).__name__}.")
        wanted: dict[str, Any] = {}
        for name, values in (where or {}).items():
            facet = _facet(log, name)
            wanted.setdefault(facet.column, []).extend(_known_values(facet, values))
        caps = {_facet(log, name).column: cap for name, cap in (max_per or {}).items()}
        entries = dict.fromkeys(filter(None, as_ids(exclude, log.all_item_ids)))
        rules = cls(exclude=tuple(entries), where=wanted, max_per=caps)
        rules.groups(log)  # It refuses a cap that cannot be kept.
        return rules

    def eligible(self, log: Interactions) -> Bools:
        """For each of `log.all_item_ids`, whether a list may hold it."""
        ids = log.all_item_ids
        eligible = ~ids.isin(self.exclude)
        if log.catalogue:
            eligible &= ~ids.isin(log.catalogue.ids[self.excluded_by_value(log.catalogue)])
        for column, values in self.where.items():
            facet = _facet(log, column)
            eligible &= ids.isin(facet.catalogue.ids[facet.within(values)])
        return eligible

    def excluded_by_value(self, catalogue: Catalogue) -> Bools:
        """For each of the catalogue's items, whether it meets an entry such as COLUMN=VALUE."""
        excluded = np.zeros(len(catalogue.ids), bool)
        for column, conditions in _by_column(self.exclude, catalogue).items():
            facet = Facet(catalogue, column)
            excluded |= facet.having(each.value for each in conditions if each.sign == "=")
            for condition in conditions:
                if condition.sign != "=":
                    excluded |= facet.meeting(condition, strict=True)
        return excluded

    def groups(self, log: Interactions) -> Groups | None:
        """None if nothing is capped. An item with no value in a column is in none of its groups."""
        no_cap = np.iinfo(np.int32).max
        memberships, caps = [], [no_cap]
        for column, cap in self.max_per.items():
            values = folded(_values(log, column))
            codes, distinct = pd.factorize(values)
            memberships.append(pd.Series(codes + len(caps), values.index))
            caps += [min(cap, no_cap)] * len(distinct)
        if len(caps) == 1:
            return None
        groups = pd.concat(memberships)
        places = groups.groupby(level=0).cumcount()
        if places.max() >= _MOST_GROUPS:
            raise SettingsError(f"--max-per cannot apply where an item has over {_MOST_GROUPS} values.")
        table = np.zeros((len(log.all_item_ids), places.max() + 1), np.int32)
        table[groups.index, places] = groups
        return Groups(table, np.array(caps, np.int32))

    def check(self, log: Interactions) -> None:
        """Raise a `SettingsError` unless every rule can be kept, and some item is left."""
        columns = [*self.where, *self.max_per]
        # Where ids look like conditions, such an entry may be an item that has yet to arrive.
        if not log.all_item_ids.str.contains("[<>=]").any():
            columns += [condition.column for condition in map(Condition.of, self.exclude) if condition]
        known = set(map(fold, log.catalogue.columns if log.catalogue else ()))
        if lacking := [column for column in columns if fold(column) not in known]:
            raise SettingsError(
                f"A rule is about {lacking[0]!r}, and the catalogue has no such column to test it on. "
                "Give a catalogue that has it with --items, give other rules of that kind, or say --no-rules."
            )
        self.groups(log)
        eligible = self.eligible(log)
        if not eligible.any():
            raise SettingsError(f"The rules ({self}) leave no item to recommend.")
        unwanted = list(self.exclude)
        for column, values in self.where.items():
            unwanted += [f"{column}={value[2:]}" for value in values if value.startswith("!=")]
        _refuse_leaks(unwanted, log, ~eligible)

    def entries(self) -> dict[str, Any]:
        """Each single rule, under a key that says what it is about, such as "where brand"."""
        found: dict[str, Any] = {f"exclude {entry}": entry for entry in self.exclude}
        for kind in ("where", "max_per"):
            for column, value in getattr(self, kind).items():
                found[f"{kind} {column.lower()}"] = (column, value)
        return found

    @classmethod
    def from_entries(cls, entries: Mapping[str, Any]) -> "Rules":
        def of(kind: str) -> list[Any]:
            return [rule for key, rule in entries.items() if key.startswith(kind)]

        return cls(exclude=tuple(of("exclude")), where=dict(of("where")), max_per=dict(of("max_per")))

    def __bool__(self) -> bool:
        return bool(self.exclude or self.where or self.max_per)

    def __str__(self) -> str:
        parts = [f"{len(self.exclude):,} excluded"] if self.exclude else []
        for column, values in self.where.items():
            wanted = ", ".join(map(_signed, values)).replace(", =", " or ")
            parts.append(f"only {column}{wanted}")
        parts += [f"at most {cap} per {column}" for column, cap in self.max_per.items()]
        return "; ".join(parts) or "none"

    def changes(self, before: "Rules", log: Interactions) -> list[str]:
        """Sentences on what holds now, and on what no longer does."""
        lines = []
        if self:
            eligible = self.eligible(log)
            lines.append(f"Rules: {self}. They leave {eligible.sum():,} of {len(eligible):,} items.")
        if dropped := sorted(before.entries().keys() - self.entries().keys()):
            lines.append(f"Rules dropped: {abridged(dropped, 3)}.")
        return lines


def tags(log: Interactions) -> pd.Series:
    """Every COLUMN=VALUE that may stand for items in a request, by row of `log.all_item_ids`."""
    found = [pd.Series([], pd.Index([], dtype=int), "str")]
    if log.catalogue:
        for column in log.catalogue.of_kind("category", "list", "number", "text", "launch date", "date"):
            values = _values(log, column, ancestors=True)
            written = f"{column}=" + values[values.str.len() <= _LONGEST_TAG]
            # The graph can only lower a request's letters, which is not always the same as folding them.
            found += [written, folded(written[~written.str.isascii()])]
    return pd.concat(found)


def for_request(entries: list[str], log: Interactions, deny: bool) -> list[str]:
    """A filter as a request can carry it: what no tag stands for is spelled out as ids."""
    if log.catalogue is None or not (by_column := _by_column(entries, log.catalogue)):
        return entries
    named = ~Rules(exclude=tuple(entries)).eligible(log)
    if deny:
        _refuse_leaks(entries, log, named)
    asked = [str(condition).lower() for conditions in by_column.values() for condition in conditions]
    every_tag = tags(log)
    tagged = every_tag[every_tag.str.isascii() & every_tag.str.lower().isin(asked)]
    named[tagged.index] = False
    return [*entries, *tagged.unique(), *log.all_item_ids[named]]


def unmatched(entries: Iterable[str], log: Interactions) -> list[str]:
    """Those that are neither an item's id nor a condition that any item meets."""
    unknown = [entry for entry in as_ids(entries, log.all_item_ids) if entry not in log.all_item_ids]
    if not (catalogue := log.catalogue):
        return unknown
    facets = {column: Facet(catalogue, column) for column in catalogue.columns}

    def is_met(entry: str) -> bool:
        for column, ((_, sign, value),) in _by_column([entry], catalogue).items():
            # A list may have thousands of entries, so plain words are only looked up.
            if sign == "=" and fold(value) in facets[column].known:
                return True
            if sign == "=" and re.fullmatch(r"[^\W\d][\w-]*", value):
                return value.lower() in ("true", "false", "yes", "no", *MISSING)
            return bool(Rules(exclude=(entry,)).excluded_by_value(catalogue).any())
        return False

    return [entry for entry in unknown if not is_met(entry)]


def _by_column(entries: Iterable[str], catalogue: Catalogue) -> dict[str, list[Condition]]:
    """The entries that are conditions on the catalogue's columns."""
    found: dict[str, list[Condition]] = {}
    columns = {fold(name): name for name in catalogue.columns}
    for entry in entries:
        condition = None if entry in catalogue.ids else Condition.of(entry)
        if condition and (column := columns.get(fold(condition.column))):
            found.setdefault(column, []).append(condition._replace(column=column))
    return found


def _refuse_leaks(entries: Iterable[str], log: Interactions, barred: Bools) -> None:
    if catalogue := log.catalogue:
        excluded = catalogue.ids.isin(log.all_item_ids[barred])
        for column, conditions in _by_column(entries, catalogue).items():
            values = [each.value for each in conditions if each.sign == "="]
            Facet(catalogue, column).refuse_leaks(values, excluded)


def _facet(log: Interactions, name: object) -> Facet:
    if log.catalogue is None:
        raise SettingsError(
            "--where and --max-per need a catalogue. Give one to train or update, with --items."
        )
    return Facet(log.catalogue, log.catalogue.column(str(name)))


def _values(log: Interactions, name: str, ancestors: bool = False) -> pd.Series:
    """A column's values, by row of `log.all_item_ids`."""
    facet = _facet(log, name)
    values = facet.catalogue.values(facet.column, ancestors)
    return values.set_axis(log.all_item_ids.get_indexer(facet.catalogue.ids)[values.index])


def _known_values(facet: Facet, asked: Any) -> list[str]:
    """One value or several as text. One that no item has is refused, as a likely slip."""
    if isinstance(asked, str) or not isinstance(asked, Iterable):
        asked = [asked]
    texts = as_ids([str(each) if isinstance(each, bool) else each for each in asked])
    values = [value.strip() for text in texts for value in text.split("|")]
    for value in values:
        if fold(value) not in facet.known and not facet.within([value]).any():
            hint = did_you_mean(fold(value), facet.known)
            raise SettingsError(f"No item has {facet.column}{_signed(value)}.{hint}")
    return [fold(value) if fold(value) in facet.known else value for value in values]


def _signed(value: str) -> str:
    return value if is_comparison(value) else f"={value}"

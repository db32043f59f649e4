"""A shop's rules for every list: what is never shown, and how much of one kind a list may hold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from ncf_tf.arrays import Bools, Ints
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.conditions import Condition, fold, folded, having, meeting, refuse_leaks
from ncf_tf.data.ids import as_ids
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.numerals import MISSING
from ncf_tf.errors import SettingsError
from ncf_tf.settings import Settings

Where = Mapping[str, Any]
"""By column, one value or several. On numbers and dates they may be comparisons, such as "<20"."""
LONGEST_VALUE, MOST_GROUPS = 100, 64


class Groups(NamedTuple):
    of_items: Ints
    """[items, G]: each item's groups, padded with group 0, which has no cap."""
    caps: Ints
    """[groups]."""


class Rules(Settings):
    """Columns and values match in any letter case."""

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
            column = _catalogue(log).column(str(name))
            wanted.setdefault(column, []).extend(_known_values(_catalogue(log), column, values))
        caps = {_catalogue(log).column(str(name)): cap for name, cap in (max_per or {}).items()}
        entries = dict.fromkeys(filter(None, as_ids(exclude, log.all_item_ids)))
        rules = cls(exclude=tuple(entries), where=wanted, max_per=caps)
        rules.groups(log)
        return rules

    def entries(self) -> dict[str, Any]:
        """Each single rule, under a key that says what it is about."""
        found: dict[str, Any] = {f"exclude {entry}": entry for entry in self.exclude}
        for kind in ("where", "max_per"):
            found |= {f"{kind} {rule[0].lower()}": rule for rule in getattr(self, kind).items()}
        return found

    @classmethod
    def from_entries(cls, entries: Mapping[str, Any]) -> "Rules":
        def of(kind: str) -> list[Any]:
            return [rule for key, rule in entries.items() if key.startswith(kind)]

        return cls(exclude=tuple(of("exclude")), where=dict(of("where")), max_per=dict(of("max_per")))

    def __bool__(self) -> bool:
        return bool(self.exclude or self.where or self.max_per)

    def __str__(self) -> str:
        parts = [f"{len(self.exclude):,} excluded"] * bool(self.exclude)
        parts += [
            f"only {column}{', '.join(map(_signed, values)).replace(', =', ' or ')}"
            for column, values in self.where.items()
        ]
        return (
            "; ".join(parts + [f"at most {cap} per {name}" for name, cap in self.max_per.items()]) or "none"
        )

    def changes(self, before: "Rules", log: Interactions) -> list[str]:
        """Sentences on what holds now, and on what no longer does."""
        eligible, dropped = self.eligible(log), sorted(before.entries().keys() - self.entries().keys())
        lines = [f"Rules: {self}. They leave {eligible.sum():,} of {len(eligible):,} items."] * bool(self)
        more = f", and {len(dropped) - 3:,} more" * (len(dropped) > 3)
        return lines + [f"Rules dropped: {', '.join(dropped[:3])}{more}."] * bool(dropped)

    def eligible(self, log: Interactions) -> Bools:
        """For each of `log.all_item_ids`, whether a list may hold it."""
        ids = log.all_item_ids
        eligible = ~ids.isin(self.exclude)
        if log.catalogue:
            eligible &= ~ids.isin(log.catalogue.ids[self.excluded_by_value(log.catalogue)])
        for column, values in self.where.items():
            catalogue = _catalogue(log)
            eligible &= ids.isin(catalogue.ids[_within(catalogue, catalogue.column(column), values)])
        return eligible

    def excluded_by_value(self, catalogue: Catalogue) -> Bools:
        """For each of the catalogue's items, whether it meets an entry such as COLUMN=VALUE."""
        excluded = np.zeros(len(catalogue.ids), bool)
        for column, conditions in _by_column(self.exclude, catalogue).items():
            excluded |= having(catalogue, column, (each.value for each in conditions if each.sign == "="))
            for condition in (each for each in conditions if each.sign != "="):
                excluded |= meeting(catalogue, condition, strict=True)
        return excluded

    def check(self, log: Interactions) -> None:
        """Raise a `SettingsError` unless every rule can be kept, and some item is left."""
        ids, known = log.all_item_ids, set(map(fold, log.catalogue.columns if log.catalogue else ()))
        columns = [*self.where, *self.max_per]
        # Where ids look like conditions, such an entry may be an item that has yet to arrive.
        if not ids.str.contains("[<>=]").any():
            columns += [condition.column for condition in map(Condition.of, self.exclude) if condition]
        if lacking := [column for column in columns if fold(column) not in known]:
            raise SettingsError(
                f"A rule is about {lacking[0]!r}, and the catalogue has no such column to test it on. "
                "Give a catalogue that has it with --items, give other rules of that kind, or say --no-rules."
            )
        self.groups(log)
        if not (eligible := self.eligible(log)).any():
            raise SettingsError(f"The rules ({self}) leave no item to recommend.")
        unwanted = [f"{name}={v[2:]}" for name, values in self.where.items() for v in values if v[:2] == "!="]
        _refuse_leaks([*self.exclude, *unwanted], log, ~eligible)

    def groups(self, log: Interactions) -> Groups | None:
        """An item with no value in a column is in none of its groups."""
        items, groups, caps = [], [], [np.iinfo(np.int32).max]
        for column, cap in self.max_per.items():
            values = folded(_values(log, column))
            codes, distinct = pd.factorize(values)
            items.append(values.index.to_numpy())
            groups.append(codes + len(caps))
            caps += [min(cap, caps[0])] * len(distinct)
        if len(caps) == 1:
            return None
        rows = pd.Series(np.concatenate(items))
        places = rows.groupby(rows).cumcount().to_numpy()
        if places.max() >= MOST_GROUPS:
            raise SettingsError(f"--max-per cannot apply where an item has over {MOST_GROUPS} values.")
        table = np.zeros((len(log.all_item_ids), places.max() + 1), np.int32)
        table[rows, places] = np.concatenate(groups)
        return Groups(table, np.array(caps, np.int32))


def tags(log: Interactions) -> pd.Series:
    """Every COLUMN=VALUE that may stand for items in a request, by row of `log.all_item_ids`."""
    found = [pd.Series([], pd.Index([], dtype=int), "str")]
    for name in log.catalogue.columns if log.catalogue else ():
        if log.catalogue and log.catalogue.kinds[name] != "title":
            values = _values(log, name, ancestors=True)
            found.append(f"{name}=" + values[values.str.len() <= LONGEST_VALUE])
            # The graph can only lower a request's letters, which is not always the same as folding them.
            found.append(folded(found[-1][~found[-1].str.isascii()]))
    return pd.concat(found)


def for_request(entries: list[str], log: Interactions, deny: bool) -> list[str]:
    """A filter as a request can carry it: what no tag stands for is spelled out as ids."""
    if log.catalogue is None or not (asked := _by_column(entries, log.catalogue)):
        return entries
    named = ~Rules(exclude=tuple(entries)).eligible(log)
    if deny:
        _refuse_leaks(entries, log, named)
    found, plain = tags(log), [str(each).lower() for conditions in asked.values() for each in conditions]
    tagged = found[found.str.isascii() & found.str.lower().isin(plain)]
    named[tagged.index] = False
    return [*entries, *tagged.unique(), *log.all_item_ids[named]]


def unmatched(entries: Iterable[str], log: Interactions) -> list[str]:
    """Those that are neither an item's id nor a condition that any item meets."""
    unknown = [entry for entry in as_ids(entries, log.all_item_ids) if entry not in log.all_item_ids]
    if not (catalogue := log.catalogue):
        return unknown
    known = {
        name: set(folded(catalogue.values(name, ancestors=True))) for name in _by_column(unknown, catalogue)
    }

    def is_met(entry: str) -> bool:
        for column, (condition,) in _by_column([entry], catalogue).items():
            is_plain = condition.sign == "=" and fold(condition.value) in known[column]
            if is_plain or (condition.sign == "=" and re.fullmatch(r"[^\W\d][\w-]*", condition.value)):
                return is_plain or condition.value.lower() in ("true", "false", "yes", "no", *MISSING)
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
            refuse_leaks(catalogue, column, (each.value for each in conditions if each.sign == "="), excluded)


def _within(catalogue: Catalogue, column: str, values: Sequence[str]) -> Bools:
    """The items that have any of the plain values, and meet all the comparisons."""
    signed = [value for value in values if _is_comparison(value)]
    # A value such as "<18" may be a category's name.
    signed = [value for value in signed if not having(catalogue, column, [value]).any()]
    plain = [value for value in values if value not in signed]
    within = having(catalogue, column, plain) if plain else np.ones(len(catalogue.ids), bool)
    for value in signed:
        if not (condition := Condition.of(f"{column}{value}")):
            raise SettingsError(f"{column}{value} needs a number or a date to compare with.")
        within &= meeting(catalogue, condition)
    return within


def _catalogue(log: Interactions) -> Catalogue:
    if log.catalogue is None:
        raise SettingsError(
            "--where and --max-per need a catalogue. Give one to train or update, with --items."
        )
    return log.catalogue


def _values(log: Interactions, column: str, ancestors: bool = False) -> pd.Series:
    catalogue = _catalogue(log)
    values = catalogue.values(catalogue.column(column), ancestors)
    return values.set_axis(log.all_item_ids.get_indexer(catalogue.ids)[values.index])


def _known_values(catalogue: Catalogue, column: str, asked: Any) -> list[str]:
    several = isinstance(asked, Iterable) and not isinstance(asked, str)
    texts = as_ids([str(one) if isinstance(one, bool) else one for one in (asked if several else [asked])])
    values = [value.strip() for text in texts for value in text.split("|")]
    known = set(folded(catalogue.values(column, ancestors=True)))
    for value in values:
        if fold(value) not in known and not _within(catalogue, column, [value]).any():
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(fold(value), known, 1))
            raise SettingsError(f"No item has {column}{_signed(value)}.{hint}")
    return [fold(value) if fold(value) in known else value for value in values]


def _is_comparison(value: str) -> bool:
    return value.startswith(("<", ">", "!="))


def _signed(value: str) -> str:
    return value if _is_comparison(value) else f"={value}"

"""A shop's rules for every list: what is never shown, and how much of one kind a list may hold."""

import unicodedata
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from ncf_tf.common.arrays import Bools, Ints
from ncf_tf.common.errors import SettingsError
from ncf_tf.common.settings import Settings
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.ids import as_ids
from ncf_tf.data.interactions import Interactions

Where = Mapping[str, Any]
"""By column, one value or several."""
LONGEST_VALUE, MOST_GROUPS = 100, 64


class Groups(NamedTuple):
    of_items: Ints
    """[items, G]: each item's groups, padded with group 0, which has no cap."""
    caps: Ints
    """[groups]."""


class Rules(Settings):
    """Columns and values match in any letter case."""

    exclude: tuple[str, ...] = ()
    """Ids, or COLUMN=VALUE. Those that are unknown now apply once such an item arrives."""
    where: Mapping[str, tuple[str, ...]] = {}
    """An item must have one of the values in each of these columns."""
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
        parts += [f"only {column}={' or '.join(values)}" for column, values in self.where.items()]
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
            found = _values(log, column)
            eligible &= np.bincount(found.index[found.isin(set(map(fold, values)))], minlength=len(ids)) > 0
        return eligible

    def excluded_by_value(self, catalogue: Catalogue) -> Bools:
        """For each of the catalogue's items, whether an entry COLUMN=VALUE names it."""
        excluded, asked = np.zeros(len(catalogue.ids), bool), _by_column(self.exclude, catalogue.ids)
        for column in catalogue.kinds:
            if values := asked.get(fold(column)):
                found = _folded(catalogue.values(column))
                excluded[found.index[found.isin(values)]] = True
        return excluded

    def check(self, log: Interactions) -> None:
        """Raise a `SettingsError` unless every rule can be tested, and some item is left."""
        ids, known = log.all_item_ids, set(map(fold, log.catalogue.kinds if log.catalogue else ()))
        columns = [*self.where, *self.max_per]
        # Where ids have "=" in them, such an entry may be an item that has yet to arrive.
        columns += [] if ids.str.contains("=", regex=False).any() else _by_column(self.exclude, ids)
        for column in (column for column in columns if fold(column) not in known):
            raise SettingsError(
                f"A rule is about {column!r}, and the catalogue has no such column, so it cannot be kept. "
                "Give a catalogue that has it with --items, give other rules of that kind, or say --no-rules."
            )
        self.groups(log)
        if not self.eligible(log).any():
            raise SettingsError(f"The rules ({self}) leave no item to recommend.")

    def groups(self, log: Interactions) -> Groups | None:
        """An item with no value in a column is in none of its groups."""
        items, groups, caps = [], [], [np.iinfo(np.int32).max]
        for column, cap in self.max_per.items():
            values = _values(log, column)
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


def fold(text: str) -> str:
    """One form for all that differs only in letter case or in how accents are encoded, Turkish i included."""
    folded = unicodedata.normalize("NFD", text.strip()).casefold()
    return unicodedata.normalize("NFC", folded.replace("i\u0307", "i").replace("\u0131", "i"))


def tags(log: Interactions) -> pd.Series:
    """Every COLUMN=VALUE that may stand for items in a request, by row of `log.all_item_ids`."""
    found = [pd.Series([], pd.Index([], dtype=int), "str")]
    for name, kind in log.catalogue.kinds.items() if log.catalogue else ():
        if kind != "title":
            values = _as_written(log, name)
            found.append(f"{name}=" + values[values.str.len() <= LONGEST_VALUE])
            # The graph can only lower a request's letters, which is not always the same as folding them.
            found.append(_folded(found[-1][~found[-1].str.isascii()]))
    return pd.concat(found)


def unmatched(entries: Iterable[str], log: Interactions) -> list[str]:
    """Those that are neither an item's id nor any item's COLUMN=VALUE."""
    ids = log.all_item_ids
    unknown = [entry for entry in as_ids(entries, ids) if entry not in ids]
    asked = _by_column(unknown, ids)
    columns = [name for name in (log.catalogue.kinds if log.catalogue else ()) if fold(name) in asked]
    known = {fold(name): set(_values(log, name)) for name in columns}
    return [
        entry
        for entry in unknown
        if not any(values & known.get(name, set()) for name, values in _by_column([entry], ids).items())
    ]


def _by_column(entries: Iterable[str], ids: pd.Index) -> dict[str, set[str]]:
    """The entries of the form COLUMN=VALUE, folded."""
    found: dict[str, set[str]] = {}
    for entry in (entry for entry in entries if "=" in entry.strip("=") and entry not in ids):
        column, _, value = entry.partition("=")
        found.setdefault(fold(column), set()).update(map(fold, [value, *value.split("|")]))
    return found


def _folded(values: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(values)
    return pd.Series(pd.Index([fold(text) for text in distinct.tolist()], dtype="str")[codes], values.index)


def _catalogue(log: Interactions) -> Catalogue:
    if log.catalogue is None:
        raise SettingsError(
            "--where and --max-per need a catalogue. Give one to train or update, with --items."
        )
    return log.catalogue


def _as_written(log: Interactions, column: str) -> pd.Series:
    catalogue = _catalogue(log)
    values = catalogue.values(catalogue.column(column))
    return values.set_axis(log.all_item_ids.get_indexer(catalogue.ids)[values.index])


def _values(log: Interactions, column: str) -> pd.Series:
    return _folded(_as_written(log, column))


def _known_values(catalogue: Catalogue, column: str, asked: Any) -> list[str]:
    known = set(_folded(catalogue.values(column)))
    several = isinstance(asked, Iterable) and not isinstance(asked, str)
    texts = as_ids([str(one) if isinstance(one, bool) else one for one in (asked if several else [asked])])
    values = [fold(value) for text in texts for value in text.split("|")]
    for value in (value for value in values if value not in known):
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(value, known, 1))
        raise SettingsError(f"No item has {column}={value}.{hint}")
    return values

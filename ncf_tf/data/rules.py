"""A shop's rules for every list: what is never shown, and how much of one kind a list may hold."""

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

    def replacing(self, log: Interactions, exclude: Any, where: Where | None, max_per: Any) -> "Rules":
        """These rules, with each kind that is not None in place of its own."""
        asked = {"exclude": exclude, "where": where, "max_per": max_per}
        new = Rules.of(log, () if exclude is None else exclude, where, max_per)
        return self.changed(
            **{kind: getattr(new, kind) for kind, given in asked.items() if given is not None}
        )

    def __bool__(self) -> bool:
        return bool(self.exclude or self.where or self.max_per)

    def __str__(self) -> str:
        parts = [f"{len(self.exclude):,} excluded"] * bool(self.exclude)
        parts += [f"only {column}={' or '.join(values)}" for column, values in self.where.items()]
        return (
            "; ".join(parts + [f"at most {cap} per {name}" for name, cap in self.max_per.items()]) or "none"
        )

    def eligible(self, log: Interactions) -> Bools:
        """For each of `log.all_item_ids`, whether a list may hold it."""
        ids = log.all_item_ids
        eligible = ~ids.isin(self.exclude)
        if others := {entry.lower() for entry in self.exclude if "=" in entry and entry not in ids}:
            found = tags(log)
            eligible[found.index[found.isin(others)]] = False
        for column, values in self.where.items():
            found = _values(log, column)
            eligible &= np.bincount(found.index[found.isin(values)], minlength=len(ids)) > 0
        return eligible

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


def tags(log: Interactions) -> pd.Series:
    """Every COLUMN=VALUE that may stand for items, in lower case, by row of `log.all_item_ids`."""
    kinds = log.catalogue.kinds if log.catalogue else {}
    columns = ((name, _values(log, name)) for name, kind in kinds.items() if kind != "title")
    found = [f"{name.lower()}=" + values[values.str.len() <= LONGEST_VALUE] for name, values in columns]
    return pd.concat(found) if found else pd.Series([], pd.Index([], dtype=int), "str")


def unmatched(entries: Iterable[str], log: Interactions) -> list[str]:
    """Those that are neither an item's id nor any item's COLUMN=VALUE."""
    unknown = [entry for entry in as_ids(entries, log.all_item_ids) if entry not in log.all_item_ids]
    known = set(tags(log).unique()) if any("=" in entry for entry in unknown) else ()
    return [entry for entry in unknown if entry.lower() not in known]


def _catalogue(log: Interactions) -> Catalogue:
    if log.catalogue is None:
        raise SettingsError("--where and --max-per need a catalogue. Give one with --items.")
    return log.catalogue


def _values(log: Interactions, column: str) -> pd.Series:
    catalogue = _catalogue(log)
    values = catalogue.values(catalogue.column(column))
    return values.set_axis(log.all_item_ids.get_indexer(catalogue.ids)[values.index])


def _known_values(catalogue: Catalogue, column: str, asked: Any) -> list[str]:
    known, several = set(catalogue.values(column)), isinstance(asked, Iterable) and not isinstance(asked, str)
    texts = as_ids([str(one) if isinstance(one, bool) else one for one in (asked if several else [asked])])
    values = [value.strip().lower() for text in texts for value in text.split("|")]
    for value in (value for value in values if value not in known):
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(value, known, 1))
        raise SettingsError(f"No item has {column}={value}.{hint}")
    return values

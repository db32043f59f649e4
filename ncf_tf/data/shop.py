"""What is true of a shop now, whichever model serves it: its rules, its catalogue and whom it has erased."""

import hashlib
import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data.catalogue import LISTED, Catalogue
from ncf_tf.data.dates import DAY, time_unit
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.rules import Rules, Where, unmatched
from ncf_tf.data.sketch import checksums
from ncf_tf.progress import logger
from ncf_tf.settings import Settings


class Erasure(NamedTuple):
    until: float
    """The user's events up to this Unix time are ignored."""
    checksums: tuple[str, ...] = ()
    """Hashes of the id's checksums, by which a sketch knows the user."""


class Forgotten(Settings):
    """Users who asked to be erased. Only salted hashes of their ids are kept, to stop events coming back."""

    by_salt: Mapping[str, Mapping[str, Erasure]] = {}
    """Then by the hash of the id. Runs that began apart have different salts."""

    def __bool__(self) -> bool:
        return bool(self.by_salt)

    def __contains__(self, user: str) -> bool:
        return bool(self._until([user])[0] > -np.inf)

    def including(self, users: list[str], log: Interactions) -> "Forgotten":
        """These users too, with all that they have done so far."""
        salt = min(self.by_salt, default=secrets.token_hex(16))
        # A day more, since the log may be in any time zone. The last entry is for users that it lacks.
        until = np.full(len(log.user_ids) + 1, time.time() + DAY)
        if (seconds := _seconds(log)) is not None:
            np.maximum.at(until, log.users, seconds)
        erased = {}
        for user, row in zip(users, log.user_ids.get_indexer(pd.Index(users)), strict=True):
            bare = user.removesuffix(".0")
            sums = tuple(_hash(salt, str(each)) for each in checksums([bare, f"{bare}.0"]).tolist())
            erased[_hash(salt, bare)] = Erasure(float(until[row]), sums)
        return self.merged(Forgotten(by_salt={salt: erased}))

    def merged(self, other: "Forgotten") -> "Forgotten":
        """Everyone whom either has erased, up to the later request."""
        both = {salt: dict(erased) for salt, erased in self.by_salt.items()}
        for salt, erased in other.by_salt.items():
            own = both.setdefault(salt, {})
            own |= {user: max(erasure, own.get(user, erasure)) for user, erasure in erased.items()}
        return Forgotten(by_salt=both)

    def removed_from(self, log: Interactions) -> Interactions:
        """The log without their attributes and events. Only a date can show that an event came later."""
        if self and log.attributes and (gone := self._until(log.attributes.ids.tolist()) > -np.inf).any():
            log = replace(log, attributes=None if gone.all() else log.attributes.take(~gone))
        if not self or not len(log):
            return log
        until, seconds = self._until(log.user_ids.tolist())[log.users], _seconds(log)
        return log.drop(until > -np.inf if seconds is None else seconds <= until, "by erased users")

    def any_among(self, sums: Ints) -> bool:
        """Whether any of these checksums of ids is an erased user's."""
        for salt, erased in self.by_salt.items():
            known = {each for erasure in erased.values() for each in erasure.checksums}
            if any(_hash(salt, str(each)) in known for each in sums.tolist()):
                return True
        return False

    def _until(self, users: list[str]) -> Floats:
        until, never = np.full(len(users), -np.inf), Erasure(-np.inf)
        for salt, erased in self.by_salt.items():
            found = [erased.get(_hash(salt, user.removesuffix(".0")), never).until for user in users]
            until = np.maximum(until, found)
        return until


def _hash(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt} {text}".encode()).hexdigest()[:32]


def _seconds(log: Interactions) -> Floats | None:
    """The events' times in seconds, if they are dates in any unit."""
    if log.times is None:
        return None
    unit = time_unit(float(np.median(log.times)))
    return log.times / unit if unit else None


@dataclass(frozen=True, eq=False)
class Shop:
    """Runs and export folders each hold one. Every fact has a date, so any two merge without losing one."""

    rules: Rules = field(default_factory=Rules)
    forgotten: Forgotten = field(default_factory=Forgotten)
    catalogue: Catalogue | None = None
    dates: Mapping[str, float] = field(default_factory=dict)
    """By rule, when it was last set or dropped."""
    cleared: Mapping[str, float] = field(default_factory=dict)
    """By kind of rule, when the user asked for none.

    That also drops the older ones of the run or folder that the change is made to. It is never saved, so
    it cannot reach one that the user did not name.
    """

    def asked(
        self, log: Interactions, exclude: Any = None, where: Where | None = None, max_per: Any = None
    ) -> "Shop":
        """The same, with each kind of rule that is not None in place of its own, all checked against `log`.

        `exclude` may be a function of the log.
        """
        exclude = exclude(log) if callable(exclude) else exclude
        new = Rules.of(log, () if exclude is None else exclude, where, max_per)
        given = {"exclude": exclude, "where": where, "max_per": max_per}
        changes = {kind: getattr(new, kind) for kind, value in given.items() if value is not None}
        rules = self.rules.changed(**changes)
        rules.check(log)
        if unknown := unmatched(new.exclude, log):
            logger.info("%d of the exclusions match no item yet, such as %r.", len(unknown), unknown[0])

        # Later than all that it has seen, even from a machine whose clock is ahead.
        now = max(time.time(), math.nextafter(max(self.dates.values(), default=0), math.inf))
        dates = {key: now for key in self.rules.entries() | rules.entries() if _kind(key) in changes}
        cleared = {kind: now for kind, value in changes.items() if not value}
        return replace(self, rules=rules, dates={**self.dates, **dates}, cleared={**self.cleared, **cleared})

    def merged(self, other: "Shop", events: int) -> "Shop":
        """All erasures, and the later word on each rule and each cell. `events` is the size of our log."""
        ours, theirs = self.rules.entries(), other.rules.entries()
        entries, dates = {}, {}
        for key in dict.fromkeys([*ours, *self.dates, *theirs, *other.dates]):
            our_date, their_date = self._date(key), other._date(key)
            dates[key] = max(our_date, their_date)
            # Of two words at one moment, one that sets the rule wins over one that drops it.
            if key in ours and our_date >= their_date:
                entries[key] = ours[key]
            elif key in theirs and their_date >= our_date:
                entries[key] = theirs[key]
        rules, forgotten = Rules.from_entries(entries), self.forgotten.merged(other.forgotten)
        catalogue = self._merged_catalogue(other.catalogue, rules, events)
        return Shop(rules, forgotten, catalogue, dates, {**other.cleared, **self.cleared})

    def _date(self, key: str) -> float:
        return max(self.dates.get(key, 0), self.cleared.get(_kind(key), 0))

    def _merged_catalogue(self, theirs: Catalogue | None, rules: Rules, events: int) -> Catalogue | None:
        ours = self.catalogue
        if theirs is None:
            return ours
        if ours is None:  # Their counts of events are of another log.
            return replace(theirs, added=theirs.added * 0, first_update=0)
        if ours.dates.equals(theirs.dates) and ours.same_as(theirs):
            return ours
        both = ours.updated(theirs, events)
        # An item that a later whole list leaves out is gone, but an excluded one needs its row to stay so.
        still_listed = (both.dates[LISTED] >= both.complete).to_numpy()
        return both.take(still_listed | rules.excluded_by_value(both))

    def same_as(self, other: "Shop") -> bool:
        """Whether the two say the same, whenever they said it."""
        listed = self.catalogue.same_as(other.catalogue) if self.catalogue else other.catalogue is None
        return listed and self.rules.entries() == other.rules.entries() and self.forgotten == other.forgotten

    def to_json(self) -> dict[str, Any]:
        """All but the catalogue, which is a table."""
        parts = {name: getattr(self, name).model_dump(mode="json") for name in ("rules", "forgotten")}
        return parts | {"dates": dict(self.dates)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], catalogue: Catalogue | None = None) -> "Shop":
        dates = {key: float(date) for key, date in saved["dates"].items()}
        return cls(Rules(**saved["rules"]), Forgotten(**saved["forgotten"]), catalogue, dates)


def _kind(key: str) -> str:
    """The kind of rule that a key of `Rules.entries` is of."""
    return key.partition(" ")[0]

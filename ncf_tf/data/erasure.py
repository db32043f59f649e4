"""Users who asked to be erased. Only salted hashes of their ids are kept, to stop events coming back."""

import hashlib
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data.dates import DAY, as_seconds
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.sketch import checksums
from ncf_tf.settings import Settings


class Erasure(NamedTuple):
    until: float
    """The user's events up to this Unix time are ignored."""
    checksums: tuple[str, ...] = ()
    """Hashes of the id's checksums, by which a sketch knows the user."""


class Forgotten(Settings):
    by_salt: Mapping[str, Mapping[str, Erasure]] = {}
    """Then by the hash of the id. Runs that began apart have different salts."""

    def __bool__(self) -> bool:
        return bool(self.by_salt)

    def __contains__(self, user: str) -> bool:
        return bool(self._until([user])[0] > -np.inf)

    def including(self, users: list[str], log: Interactions) -> "Forgotten":
        """These users too, with all that they have done so far."""
        salt, seconds = min(self.by_salt, default=secrets.token_hex(16)), _seconds(log)
        # A day more, since the log may be in any time zone.
        until, erased = np.full(len(log.user_ids) + 1, time.time() + DAY), {}
        if seconds is not None:
            np.maximum.at(until, log.users, seconds)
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
        """The log without those events. Only a date can show that an event came after the request."""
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
    middle = float(np.median(log.times))
    seconds = as_seconds(middle)
    return None if seconds is None else log.times / round(middle / seconds)

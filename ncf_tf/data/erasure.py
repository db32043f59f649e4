"""Users who asked to be erased. Only a salted hash of each id is kept, to stop their events coming back."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Mapping

import numpy as np

from ncf_tf.common.settings import Settings
from ncf_tf.data.catalogue import as_seconds
from ncf_tf.data.interactions import Interactions

DAY = 86_400
STILL_RUNNING = 90 * DAY
"""A log that ends this near to today may have later events that have yet to be extracted."""


class Forgotten(Settings):
    salt: str = ""
    until: Mapping[str, float | None] = {}
    """By hash, the time up to which that user's events are ignored. None for all of them."""

    def __bool__(self) -> bool:
        return bool(self.until)

    def __contains__(self, user: str) -> bool:
        return self._hash(user) in self.until

    def including(self, users: Iterable[str], log: Interactions) -> "Forgotten":
        """These users too, with all that they have done so far."""
        salted, until = self.changed(salt=self.salt or secrets.token_hex(16)), _present(log)
        return salted.changed(until={**self.until, **{salted._hash(user): until for user in users}})

    def removed_from(self, log: Interactions) -> Interactions:
        """The log without those events. What a user does after being erased is new, and stays."""
        if not self:
            return log
        ends = (self.until.get(self._hash(user), -np.inf) for user in log.user_ids.tolist())
        until = np.array([np.inf if end is None else end for end in ends])[log.users]
        return log.drop(until > -np.inf if log.times is None else log.times <= until, "by erased users")

    def _hash(self, user: str) -> str:
        return hashlib.sha256(f"{self.salt} {user.removesuffix('.0')}".encode()).hexdigest()[:32]


def _present(log: Interactions) -> float | None:
    """Now, in the log's own unit of time."""
    if log.times is None:
        return None
    end = float(log.times.max())
    seconds = as_seconds(end)
    if seconds is None or time.time() - seconds > STILL_RUNNING:
        return end
    # A day more, since the log may be in any time zone.
    return max(end, (time.time() + DAY) * end / seconds)

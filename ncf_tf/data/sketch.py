"""A small digest of a log, enough to tell later whether another log comes from the same source."""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ncf_tf.arrays import Floats, Ints, rows_per_block

SAMPLED_EVENTS = 10_000
_FEWEST_EVENTS = 10
"""A smaller sample says nothing."""
SOME, MOST, NEARLY_ALL = 0.25, 0.5, 0.9

_BLOCK = rows_per_block(cost=4)
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Sketch:
    """Hashes of every id, and a sample of the events. The hashes are stored, so they must never change."""

    users: Ints
    items: Ints
    pairs: Ints
    """Each sampled event's user and item. The lowest hashes are kept, so all logs sample the same pairs."""
    times: Floats
    """Of the sampled events; all 0 for a log without times."""
    period: Floats
    """The log's first and last time."""
    rate: float
    """The share of pairs that are sampled."""
    listed: Ints = field(default_factory=lambda: checksums([]))
    """The users who are only in the table of users."""

    @property
    def everyone(self) -> Ints:
        return np.append(self.users, self.listed)

    @classmethod
    def of(
        cls, user_ids: Iterable[str], item_ids: Iterable[str], users: Ints, items: Ints, times: Floats | None
    ) -> "Sketch":
        """The sketch of events that point into these ids."""
        user_hashes, item_hashes = checksums(user_ids), checksums(item_ids)
        times = np.broadcast_to(0.0, len(users)) if times is None else times
        rate = min(1, SAMPLED_EVENTS / len(users))
        pairs, when = [], []
        for start in range(0, len(users), _BLOCK):
            block = slice(start, start + _BLOCK)
            keys = user_hashes[users[block]].astype(np.uint64) << 32 | item_hashes[items[block]]
            keys *= _SCRAMBLE
            sampled = keys <= rate * 2.0**64
            pairs.append(keys[sampled])
            when.append(times[block][sampled])
        return cls(
            users=np.unique(user_hashes),
            items=np.unique(item_hashes),
            pairs=np.concatenate(pairs),
            times=np.concatenate(when),
            period=np.array([times.min(), times.max()]),
            rate=rate,
        )

    @classmethod
    def read(cls, path: Path) -> "Sketch":
        with np.load(path, allow_pickle=False) as arrays:
            return replace(cls(**arrays), rate=float(arrays["rate"]))

    def write(self, path: Path) -> None:
        np.savez(path, allow_pickle=False, **vars(self))

    def digest(self) -> str:
        """The same for any sketch of one log, whatever its rate."""
        parts = (self.users, self.items, np.unique(self.pairs)[:64])
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    def same_source(self, other: "Sketch") -> bool:
        """Whether the two are extracts of one log.

        Shared ids do not show it, as any two logs may number theirs from 1. Shared events do.
        """
        a, b = self._thinned(other.rate), other._thinned(self.rate)
        spans = np.ptp(a.period), np.ptp(b.period)
        enough = NEARLY_ALL if all(spans) else MOST
        if len(a.pairs) and len(b.pairs) and _shared(a.pairs, b.pairs) >= enough:
            return True
        if not all(spans):
            return False
        start, end = max(a.period[0], b.period[0]), min(a.period[1], b.period[1])
        ours, theirs = a._events(start, end), b._events(start, end)
        if min(len(ours), len(theirs)) >= _FEWEST_EVENTS:
            return _shared(ours, theirs) >= MOST
        # One takes up about where the other ends, so only the catalogue can be compared.
        return bool(start - end <= max(spans)) and _shared(a.items, b.items) >= SOME

    def _thinned(self, rate: float) -> "Sketch":
        kept = self.pairs <= rate * 2.0**64
        return replace(self, pairs=self.pairs[kept], times=self.times[kept])

    def _events(self, after: float, before: float) -> Ints:
        within = (after < self.times) & (self.times < before)
        return self.pairs[within] ^ self.times[within].astype(np.float64).view(np.uint64)


def checksums(ids: Iterable[str]) -> Ints:
    """A CRC-32 for each id."""
    return np.fromiter((zlib.crc32(name.encode()) for name in ids), np.uint32)


def _shared(a: Ints, b: Ints) -> float:
    """How much of the smaller set is in the larger."""
    return len(np.intersect1d(a, b)) / min(len(np.unique(a)), len(np.unique(b)))

"""What is true of a shop now, whichever model serves it: its rules, its catalogue and whom it has erased."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ncf_tf.data.catalogue import LISTED, Catalogue
from ncf_tf.data.erasure import Forgotten
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.rules import Rules, Where, unmatched
from ncf_tf.progress import logger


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
        kinds = {kind: getattr(new, kind) for kind, value in given.items() if value is not None}
        # Later than all that it has seen, even from a machine whose clock is ahead.
        now = max(time.time(), math.nextafter(max(self.dates.values(), default=0), math.inf))
        rules = self.rules.changed(**kinds)
        rules.check(log)
        if unknown := unmatched(new.exclude, log):
            logger.info("%d of the exclusions match no item yet, such as %r.", len(unknown), unknown[0])
        keys = [key for key in self.rules.entries() | rules.entries() if key.partition(" ")[0] in kinds]
        return replace(
            self,
            rules=rules,
            dates={**self.dates, **dict.fromkeys(keys, now)},
            cleared={**self.cleared, **{kind: now for kind in kinds if not kinds[kind]}},
        )

    def merged(self, other: "Shop", events: int) -> "Shop":
        """All erasures, and the later word on each rule and each cell. `events` is the size of our log."""
        sides = [(shop, shop.rules.entries()) for shop in (self, other)]
        entries, dates = {}, {}
        for key in dict.fromkeys(key for shop, own in sides for key in (*own, *shop.dates)):
            shop, own = max(sides, key=lambda side: (side[0]._date(key), key in side[1]))
            dates[key] = shop._date(key)
            if key in own:
                entries[key] = own[key]
        rules, forgotten = Rules.from_entries(entries), self.forgotten.merged(other.forgotten)
        catalogue = _merged(self.catalogue, other.catalogue, rules, events)
        return Shop(rules, forgotten, catalogue, dates, {**other.cleared, **self.cleared})

    def same_as(self, other: "Shop") -> bool:
        """Whether the two say the same, whenever they said it."""
        listed = self.catalogue.same_as(other.catalogue) if self.catalogue else other.catalogue is None
        return listed and self.rules.entries() == other.rules.entries() and self.forgotten == other.forgotten

    def _date(self, key: str) -> float:
        return max(self.dates.get(key, 0), self.cleared.get(key.partition(" ")[0], 0))

    def to_json(self) -> dict[str, Any]:
        """All but the catalogue, which is a table."""
        parts = {name: getattr(self, name).model_dump(mode="json") for name in ("rules", "forgotten")}
        return parts | {"dates": dict(self.dates)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], catalogue: Catalogue | None = None) -> "Shop":
        dates = {key: float(date) for key, date in saved["dates"].items()}
        return cls(Rules(**saved["rules"]), Forgotten(**saved["forgotten"]), catalogue, dates)


def _merged(ours: Catalogue | None, theirs: Catalogue | None, rules: Rules, events: int) -> Catalogue | None:
    if ours is None or theirs is None:
        return ours or (theirs and replace(theirs, added=theirs.added * 0, first_update=0))
    if ours.dates.equals(theirs.dates) and ours.same_as(theirs):
        return ours
    both = ours.updated(theirs, events)
    # An item that a later whole list leaves out is gone. But without its row an excluded one would be shown.
    kept = (both.dates[LISTED] >= both.complete).to_numpy() | rules.excluded_by_value(both)
    return both.take(kept)

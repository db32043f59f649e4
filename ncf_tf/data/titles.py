"""The titles that a log's own rows give its items."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Ints


class EventTitles(NamedTuple):
    """Each event's title. Models read titles, so a part of a log must go by its own rows alone."""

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
        one = np.zeros(items.max() + 1, self.codes.dtype)
        one[items] = self.codes
        return self.of(np.isin(items, items[one[items] != self.codes]))

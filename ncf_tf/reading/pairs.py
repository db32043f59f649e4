"""A table of user-item pairs, such as the lists that were sent last week."""

from pathlib import Path

import pandas as pd

from ncf_tf.data import Interactions
from ncf_tf.data.matching import respelled, spelled_like
from ncf_tf.errors import NoEventsError
from ncf_tf.reading.loading import read_log
from ncf_tf.reading.options import ReadOptions


def read_pairs(
    source: str | Path | pd.DataFrame, log: Interactions, encoding: str | None = None
) -> dict[str, list[str]]:
    """Each user's items, spelled as in `log`. Other columns are ignored."""
    if isinstance(source, pd.DataFrame) and source.empty:
        return {}
    options = ReadOptions(
        columns=dict.fromkeys(("time", "rating", "event"), "none"), missing_ids=[], encoding=encoding
    )
    try:
        pairs = read_log(source, options.changed(before={"names": log.origin.reading.get("names", {})}))
    except NoEventsError:
        return {}
    pairs = spelled_like(log, pairs)
    users, items = _as_meant(pairs.user_ids, log.user_ids), _as_meant(pairs.item_ids, log.all_item_ids)
    found: dict[str, list[str]] = {}
    for user, item in zip(users[pairs.users].tolist(), items[pairs.items].tolist(), strict=True):
        found.setdefault(user, []).append(item)
    return found


def _as_meant(ids: pd.Index, known: pd.Index) -> pd.Index:
    """Our own CSV files put an apostrophe before an id that looks like a formula."""
    bare = respelled(ids.str.removeprefix("'"), known)
    return ids.where(ids.isin(known) | ~bare.isin(known), bare)

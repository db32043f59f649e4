"""Turns lists of ids into requests, and replies into tables."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.errors import SettingsError
from ncf_tf.serving.blocks import Reply
from ncf_tf.serving.ranker import Ranker
from ncf_tf.serving.requests import MOST_VALUES

IDS_PER_BLOCK = 2**16
PAIRS_PER_BLOCK = 2**16


def _strings(ids: Sequence[str]) -> tf.Tensor:
    return tf.constant(np.asarray(ids, object), tf.string)


def _blocks(
    ids: Sequence[str], k: int, n_items: int, extra: int = 0
) -> Iterator[tuple[Sequence[str], tf.Tensor]]:
    """`extra` is how many ids each row sends."""
    if not isinstance(k, Integral) or k < 1:
        raise SettingsError(f"k must be a whole number of at least 1, not {k!r}.")
    if extra > max(MOST_VALUES, n_items):
        raise SettingsError(f"A list may hold at most {MOST_VALUES:,} ids.")
    k = min(int(k), n_items)
    size = max(1, IDS_PER_BLOCK // (k + extra))
    for start in range(0, max(len(ids), 1), size):
        block = ids[start : start + size]
        yield block, tf.fill([len(block)], k)


def _texts(ids: Sequence[str], rows: int) -> tf.Tensor:
    return tf.fill([rows], "\n".join(ids))


def _allowed(allow: Sequence[str] | None) -> list[str]:
    # To the graph an empty list means no limit. Ids have no surrounding spaces, so this one matches nothing.
    return [] if allow is None else list(allow) or [" "]


def _table(key: str, name: str, ids: Sequence[str], reply: Reply) -> pd.DataFrame:
    items = reply["item_ids"].numpy()
    rows, places = np.nonzero(items != b"")

    def text(values: np.ndarray) -> pd.Series:
        return pd.Series([value.decode() for value in values], dtype="str")

    columns = {
        key: pd.Series(np.asarray(ids, object)[rows], dtype="str"),
        name: text(items[rows, places]),
        "rank": places + 1,
        "score": reply["scores"].numpy()[rows, places],
    }
    return pd.DataFrame(
        columns | ({"source": text(reply["source"].numpy()[rows])} if "source" in reply else {})
    )


def recommendations(
    ranker: Ranker,
    users: Sequence[str],
    k: int,
    history: Sequence[str],
    allow: Sequence[str] | None,
    deny: Sequence[str],
    own_deny: Mapping[str, Sequence[str]],
) -> Iterator[pd.DataFrame]:
    """Yield the users' lists, a block at a time. `own_deny` holds what only some users may not get."""
    allow = _allowed(allow)
    longest = max(len(history), len(allow), len(deny) + max(map(len, own_deny.values()), default=0))
    for block, ks in _blocks(users, k, ranker.n_items, longest):
        recent, allowed, denied = (_texts(ids, len(block)) for ids in (history, allow, deny))
        if own_deny:
            denied += _strings(["\n".join(["", *own_deny.get(user, ())]) for user in block])
        reply = ranker.signatures["recommend"](_strings(block), ks, recent, allowed, denied)
        yield _table("user_id", "item_id", block, reply)


def related_items(
    ranker: Ranker,
    together: bool,
    items: Sequence[str],
    k: int,
    allow: Sequence[str] | None,
    deny: Sequence[str],
) -> Iterator[pd.DataFrame]:
    """Yield the items' neighbours, or what is bought `together` with them, a block at a time."""
    name, allow = "bought_together" if together else "similar", _allowed(allow)
    if not ranker.offers(name):
        raise SettingsError("This log has no baskets: its users hardly ever take several items at one time.")
    for block, ks in _blocks(items, k, ranker.n_items, max(len(allow), len(deny))):
        reply = ranker.signatures[name](
            _strings(block), ks, _texts(allow, len(block)), _texts(deny, len(block))
        )
        yield _table("similar_to", "item_id", block, reply)


def scores(ranker: Ranker, users: Sequence[str], items: Sequence[str]) -> pd.DataFrame:
    if len(users) != len(items):
        raise SettingsError(f"Scores are for pairs, but there are {len(users)} users and {len(items)} items.")
    blocks = [slice(start, start + PAIRS_PER_BLOCK) for start in range(0, len(users) or 1, PAIRS_PER_BLOCK)]
    replies = [ranker.signatures["score"](_strings(users[part]), _strings(items[part])) for part in blocks]
    columns = {name: np.concatenate([reply[name] for reply in replies]) for name in ("score", "known")}
    return pd.DataFrame({"user_id": users, "item_id": items}, dtype="str").assign(**columns)

"""Turns lists of ids into requests, and replies into tables."""

from collections.abc import Iterator, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.common.errors import SettingsError
from ncf_tf.serving.ranker import Ranker, Reply
from ncf_tf.serving.requests import MOST_VALUES

SCORES_PER_BLOCK = 2**22
PAIRS_PER_BLOCK = 2**16


def _strings(ids: Sequence[str]) -> tf.Tensor:
    return tf.constant(np.asarray(ids, object), tf.string)


def _blocks(ids: Sequence[str], k: int, n_items: int) -> Iterator[tuple[Sequence[str], tf.Tensor]]:
    if not isinstance(k, Integral) or k < 1:
        raise SettingsError(f"k must be a whole number of at least 1, not {k!r}.")
    k = min(int(k), n_items)
    # A row of a table takes about the memory of 16 scores.
    size = max(1, SCORES_PER_BLOCK // (n_items + 16 * k))
    for start in range(0, max(len(ids), 1), size):
        block = ids[start : start + size]
        yield block, tf.fill([len(block)], k)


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
) -> Iterator[pd.DataFrame]:
    """Yield the users' lists, a block at a time."""
    # To the graph an empty list means no limit. Ids have no surrounding spaces, so this one matches nothing.
    limit = [] if allow is None else [" ", *allow]
    lists = [_strings(ids)[None] for ids in (history, limit, deny)]
    for block, ks in _blocks(users, k, ranker.n_items + len(history) + len(limit) + len(deny)):
        try:
            reply = ranker.signatures["recommend"](
                _strings(block), ks, *(tf.tile(x, [len(block), 1]) for x in lists)
            )
        except tf.errors.InvalidArgumentError as error:
            if max(map(len, (history, limit, deny))) <= MOST_VALUES:
                raise
            raise SettingsError(f"A list may hold at most {MOST_VALUES:,} ids.") from error
        yield _table("user_id", "item_id", block, reply)


def similar_items(ranker: Ranker, items: Sequence[str], k: int) -> pd.DataFrame:
    ask = ranker.signatures["similar_items"]
    blocks = _blocks(items, k, ranker.n_items)
    tables = [_table("similar_to", "item_id", block, ask(_strings(block), ks)) for block, ks in blocks]
    return pd.concat(tables, ignore_index=True)


def scores(ranker: Ranker, users: Sequence[str], items: Sequence[str]) -> pd.DataFrame:
    if len(users) != len(items):
        raise SettingsError(f"Scores are for pairs, but there are {len(users)} users and {len(items)} items.")
    blocks = [slice(start, start + PAIRS_PER_BLOCK) for start in range(0, len(users) or 1, PAIRS_PER_BLOCK)]
    replies = [ranker.signatures["score"](_strings(users[part]), _strings(items[part])) for part in blocks]
    columns = {name: np.concatenate([reply[name] for reply in replies]) for name in ("score", "known")}
    return pd.DataFrame({"user_id": users, "item_id": items}, dtype="str").assign(**columns)

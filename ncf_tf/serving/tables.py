"""A model's answers as tables: lists with their reasons, scores, and vectors for a vector database."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
import tensorflow as tf

from ncf_tf.arrays import Floats, Ints, blocks
from ncf_tf.errors import SettingsError
from ncf_tf.models.scorer import Scorer, Users
from ncf_tf.models.vectors import ridge
from ncf_tf.serving.ranker import HISTORY_COST, Ranker
from ncf_tf.serving.requests import MOST_VALUES, Reply

ID_COST = 64
"""An id, as Python text, takes about the memory of this many scores."""
REASONS_SHOWN = 3
FEWEST_TRIED, MOST_TRIED = 20, 500
MOST_ENTRIES = 5_000_000
"""Each try reads the whole history, so a very long one gets fewer."""
PROBED_USERS, K = 100, 10
SMALL = 0.01
"""What only a ranking needs, such as an item's bias, is scaled by this, so that it moves no cosine."""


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
    for rows in blocks(len(ids), ID_COST * (k + extra)):
        yield ids[rows], tf.fill([len(ids[rows])], k)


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
    """The score of each user with the item in the same place."""
    if len(users) != len(items):
        raise SettingsError(f"Scores are for pairs, but there are {len(users)} users and {len(items)} items.")
    replies = [
        ranker.signatures["score"](_strings(users[part]), _strings(items[part]))
        for part in blocks(len(users), ID_COST)
    ]
    columns = {name: np.concatenate([reply[name] for reply in replies]) for name in ("score", "known")}
    return pd.DataFrame({"user_id": users, "item_id": items}, dtype="str").assign(**columns)


def reasons(ranker: Ranker, item_ids: pd.Index, table: pd.DataFrame, history: Sequence[str]) -> pd.Series:
    """For each row of `table`, the items whose removal from the history lowers its score most."""
    found: list[list[str]] = [[] for _ in range(len(table))]
    for user_id, rows in table[table["source"].isin(["model", "history"])].groupby("user_id"):
        user, items = ranker.user(str(user_id), history), item_ids.get_indexer(pd.Index(rows["item_id"]))
        own, falls = _falls(ranker.scorer, user, items)
        for row, fall in zip(rows.index, falls.T, strict=True):
            found[row] = [
                item_ids[own[i]] for i in np.argsort(-fall, kind="stable")[:REASONS_SHOWN] if fall[i] > 0
            ]
    return pd.Series(found, dtype=object)


def _falls(scorer: Scorer, user: Users, items: Ints) -> tuple[Ints, Floats]:
    """Take each of one user's newest items out of the history in turn.

    Return those items [H], and how far the score of each of `items` falls without them [H, len(items)].
    """
    own = user.history.indices.numpy()[:, 1]
    tried = np.argsort(user.age.values.numpy(), kind="stable")
    tried = tried[: np.clip(MOST_ENTRIES // len(own), FEWEST_TRIED, MOST_TRIED)]
    falls = []
    for some in blocks(len(tried), scorer.row_cost + HISTORY_COST * len(own)):
        # The first row lacks nothing. It is scored with the others, so that it is rounded as they are.
        variants = _without(user, np.append(-1, tried[some]))
        scores = tf.gather(scorer.scores(scorer.query(variants)), items, axis=1).numpy()
        falls.append(scores[0] - scores[1:])
    return own[tried], np.vstack(falls)


def _without(user: Users, left_out: Ints) -> Users:
    """A copy of one user for each of `left_out`, which lacks that entry."""
    rows, entries = np.nonzero(np.arange(len(user.history.values)) != left_out[:, None])
    indices = np.stack([rows, user.history.indices.numpy()[entries, 1]], 1)
    copies = user.gather(entries, indices, (len(left_out), user.history.shape[1]))
    return copies._replace(rows=tf.repeat(user.rows, len(left_out)))


class Embeddings:
    """Items are alike by the cosine of their vectors, and suit a user by the dot product with the user's."""

    def __init__(self, scorer: Scorer) -> None:
        alike, dot = scorer.item_vectors(), scorer.dot_product()
        if alike is None or dot is None:
            raise SettingsError("This model has no vectors. The networks, the blend, ALS and BPR have them.")
        self._scorer, self._histories, (self._users, items) = scorer, scorer.log.histories, dot
        self._scale = np.where(np.arange(items.shape[1]) < alike.shape[1], 1, SMALL).astype(np.float32)
        self.items: Floats = items * self._scale
        if (features := scorer.log.features) and len(scorer.log.cold_ids):
            mean, known = self.items.mean(0), features.matrix[: len(items)]
            predicted = features.matrix[len(items) :] @ ridge(known, self.items - mean, 1.0) + mean
            self.items = np.vstack([self.items, predicted])

    def users(self, rows: np.ndarray) -> Floats:
        """User rows [B] -> [B, D]."""
        return self._users(Users.of(self._histories, rows)).numpy() / self._scale

    def agreement(self) -> float:
        """The share of the model's own top 10 that the dot product puts in its own, for some of the users."""
        shares, active = [], np.flatnonzero(self._histories.lengths)
        probed, n_warm = active[:: -(-len(active) // PROBED_USERS)], self._histories.n_items
        for rows in (probed[some] for some in blocks(len(probed), self._scorer.row_cost)):
            both = np.stack(
                [self._scorer.user_scores(rows)[:, :n_warm], self.users(rows) @ self.items[:n_warm].T]
            )
            row, item = Users.of(self._histories, rows).hidden(False).numpy().T
            both[:, row, item] = -np.inf
            for exact, near in zip(*np.argsort(-both)[..., :K], strict=True):
                shares += np.isin(exact, near).tolist()
        return float(np.mean(shares))

    def tables(self, of_users: bool) -> Iterator[pd.DataFrame]:
        """The columns `user_id` or `item_id`, and `vector`."""
        rows = np.flatnonzero(self._histories.lengths) if of_users else np.arange(len(self.items))
        ids = self._scorer.log.user_ids if of_users else self._scorer.log.all_item_ids
        for block in (rows[some] for some in blocks(len(rows), 8 * self.items.shape[1])):
            vectors = self.users(block) if of_users else self.items[block]
            yield pd.DataFrame({"user_id" if of_users else "item_id": ids[block], "vector": list(vectors)})

"""The one ranking routine. The library calls these functions, and an export is these functions saved."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import tensorflow as tf

from ncf_tf.data import Interactions
from ncf_tf.scoring import Scorer, Users, frozen, rows_of
from ncf_tf.serving.histories import StoredHistories, UserItems
from ncf_tf.serving.requests import Vocabulary, checked, with_rows

Reply = dict[str, tf.Tensor]

DEFAULT_K = 10
WIDEST_PADDING = 10_000
"""Replies are padded to k, but never beyond this or the catalogue."""
VALUES_PER_BLOCK = 2**22
HISTORY_COST = 8
"""An item of a history takes about the memory of this many scores."""
OUT = -np.inf

IDS, KS, LISTS = ([None], tf.string), ([None], tf.int32), (None, tf.string)
SIGNATURES: dict[str, dict[str, tuple[list[None] | None, tf.DType]]] = {
    "serving_default": {"user_id": IDS},
    "recommend": {"user_id": IDS, "k": KS, "history": LISTS, "allow": LISTS, "deny": LISTS},
    "score": {"user_id": IDS, "item_id": IDS},
    "similar_items": {"item_id": IDS, "k": KS},
}


class Ranker:
    """Ids -> scores -> filters -> the top k, a block of rows at a time. It knows a model only as a scorer."""

    def __init__(self, scorer: Scorer, interactions: Interactions, allow_repeats: bool) -> None:
        histories, disliked = interactions.histories, interactions.disliked
        self.scorer, self.n_items, self._allow_repeats = scorer, histories.n_items, allow_repeats
        self._users, self._items = Vocabulary(interactions.user_ids), Vocabulary(interactions.item_ids)
        self._item_ids = frozen(np.append(interactions.item_ids.to_numpy(object), ""), tf.string)
        self._histories = StoredHistories(histories, scorer.reads)
        self._disliked = UserItems(disliked.indptr, disliked.indices) if disliked.nnz else None
        self._popularity = frozen(histories.popularity / histories.n_users)
        self._history_cost = HISTORY_COST * int(histories.lengths.max())
        self.signatures: dict[str, tf.types.experimental.PolymorphicFunction] = {
            name: tf.function(
                getattr(self, f"_{name}"),
                input_signature=[tf.TensorSpec(*spec, name=key) for key, spec in inputs.items()],
                autograph=False,
            )
            for name, inputs in SIGNATURES.items()
        }

    @cached_property
    def state(self) -> tf.Module:
        """What an export saves: the bare variables that the signatures read, and no Keras objects."""
        state, traced = (
            tf.Module(),
            [function.get_concrete_function() for function in self.signatures.values()],
        )
        state.vocabularies = [self._users, self._items]
        state.arrays = list({id(v): v for function in traced for v in function.variables}.values())
        return state

    def _serving_default(self, user_id: tf.Tensor) -> Reply:
        rows = self._within_limit(self._users.rows(user_id), DEFAULT_K)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users = self._histories.users(rows[start:stop])
            return self._best_for(users, tf.fill(tf.shape(users.rows), DEFAULT_K), DEFAULT_K, lambda x: x)

        return self._in_blocks(block, rows, self.n_items + self._history_cost, DEFAULT_K)

    def _recommend(
        self, user_id: tf.Tensor, k: tf.Tensor, history: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> Reply:
        width = self._width(with_rows(k, "k", user_id))
        rows = self._within_limit(self._users.rows(user_id), width)
        recent, _ = self._items.lists(history, "history", rows)
        allowed, limited = self._items.lists(allow, "allow", rows)
        denied, _ = self._items.lists(deny, "deny", rows)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            def filtered(scores: tf.Tensor) -> tf.Tensor:
                scores = _without(scores, denied.between(start, stop).pairs)
                return _only(scores, allowed.between(start, stop).pairs, limited[start:stop])

            users = self._histories.users(rows[start:stop], recent.between(start, stop))
            return self._best_for(users, k[start:stop], width, filtered)

        return self._in_blocks(block, rows, self.n_items + self._history_cost + width, None)

    def _score(self, user_id: tf.Tensor, item_id: tf.Tensor) -> Reply:
        items = self._items.rows(with_rows(item_id, "item_id", user_id))
        rows = self._within_limit(self._users.rows(with_rows(user_id, "user_id", items)), 1)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users, item = self._histories.users(rows[start:stop]), tf.maximum(items[start:stop], 0)
            raw = self.scorer.scores_of(self.scorer.query(users), item[:, None])[:, 0]
            score = tf.where(
                self._personal(users), self.scorer.prediction(raw), rows_of(self._popularity, item)
            )
            # Finite weights can still overflow, and JSON has no NaN.
            scored = (items[start:stop] >= 0) & tf.math.is_finite(score)
            return {"score": tf.where(scored, score, 0.0), "known": (users.rows >= 0) & scored}

        return self._in_blocks(block, rows, self.scorer.pair_cost + self._history_cost, None)

    def _similar_items(self, item_id: tf.Tensor, k: tf.Tensor) -> Reply:
        width = self._width(with_rows(k, "k", item_id))
        rows = self._within_limit(self._items.rows(item_id), width)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            items = tf.maximum(rows[start:stop], 0)
            scores = tf.where(rows[start:stop, None] >= 0, self.scorer.similarities(items), OUT)
            itself = tf.stack([tf.range(tf.size(items)), items], 1)
            return self._top(_without(scores, itself), k[start:stop], width, tf.identity)

        return self._in_blocks(block, rows, self.n_items + width, None)

    def user(self, user_id: str, history: Sequence[str]) -> Users:
        """One user, as the scorer would see them in a request."""
        rows = self._users.rows(tf.constant([user_id]))
        return self._histories.users(
            rows, self._items.lists(tf.constant([["", *history]]), "history", rows)[0]
        )

    def _best_for(
        self, users: Users, k: tf.Tensor, width: tf.Tensor | int, filtered: Callable[[tf.Tensor], tf.Tensor]
    ) -> Reply:
        personal = self._personal(users)
        scores = tf.where(personal[:, None], self.scorer.scores(self.scorer.query(users)), self._popularity)
        if not self._allow_repeats:
            scores = _without(scores, users.history.indices)
        if self._disliked:
            scores = _without(scores, self._disliked.of(users.rows)[0].pairs)

        def shown(best: tf.Tensor) -> tf.Tensor:
            return tf.where(personal[:, None], self.scorer.prediction(best), best)

        source = tf.where(personal, tf.where(users.rows >= 0, "model", "history"), "popular")
        return self._top(filtered(scores), k, width, shown) | {"source": source}

    def _personal(self, users: Users) -> tf.Tensor:
        """Whether the scorer has anything to go on. Other users get what is popular."""
        rows = users.history.indices[:, 0]
        has_items = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, tf.size(users.rows)) > 0
        return has_items if self.scorer.serves_visitors else has_items & (users.rows >= 0)

    def _width(self, k: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.reduce_max(k), 0, max(self.n_items, WIDEST_PADDING))

    def _within_limit(self, rows: tf.Tensor, width: tf.Tensor | int) -> tf.Tensor:
        values, limit = tf.size(rows, tf.int64) * tf.cast(tf.maximum(width, 1), tf.int64), self._items.limit
        return checked(rows, values <= limit, f"Rows times k is over {limit:,}. Send fewer rows at a time.")

    def _top(
        self, scores: tf.Tensor, k: tf.Tensor, width: tf.Tensor | int, shown: Callable[[tf.Tensor], tf.Tensor]
    ) -> Reply:
        """The best k of each row that are not OUT, then padding."""
        best, items = tf.math.top_k(scores, tf.minimum(width, self.n_items))
        filled = (best > OUT) & (tf.range(tf.shape(best)[1]) < k[:, None])
        padding = [[0, 0], [0, width - tf.shape(best)[1]]]
        items = tf.pad(tf.where(filled, items, self.n_items), padding, constant_values=self.n_items)
        return {
            "item_ids": rows_of(self._item_ids, items),
            "scores": tf.pad(tf.where(filled, shown(best), 0.0), padding),
        }

    def _in_blocks(
        self,
        block: Callable[[tf.Tensor, tf.Tensor], Reply],
        rows: tf.Tensor,
        cost: tf.Tensor | int,
        width: int | None,
    ) -> Reply:
        """Join the replies for as many rows at a time as fit in memory, at `cost` values a row."""
        size, total = tf.maximum(VALUES_PER_BLOCK // cost, 1), tf.size(rows)
        count = tf.maximum(-(-total // size), 1)
        answer = tf.function(block, autograph=False).get_concrete_function(*[tf.TensorSpec([], tf.int32)] * 2)
        shapes = {name: [None, width][: x.shape.rank] for name, x in answer.structured_outputs.items()}
        parts = {
            name: tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=shapes[name])
            for name, x in answer.structured_outputs.items()
        }

        def step(
            i: tf.Tensor, parts: dict[str, tf.TensorArray]
        ) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
            reply = answer(i * size, tf.minimum((i + 1) * size, total))
            return i + 1, {name: part.write(i, reply[name]) for name, part in parts.items()}

        _, parts = tf.while_loop(lambda i, _: i < count, step, (0, parts), parallel_iterations=1)
        return {name: tf.ensure_shape(part.concat(), shapes[name]) for name, part in parts.items()}


def _without(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, pairs, tf.fill(tf.shape(pairs)[:1], OUT))


def _only(scores: tf.Tensor, pairs: tf.Tensor, limited: tf.Tensor) -> tf.Tensor:
    """In the `limited` rows, leave only the scores of `pairs`."""

    def closed() -> tf.Tensor:
        return tf.tensor_scatter_nd_update(
            tf.where(limited[:, None], OUT, scores), pairs, tf.gather_nd(scores, pairs)
        )

    return tf.cond(tf.reduce_any(limited), closed, lambda: scores)

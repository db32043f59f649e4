"""The one ranking routine. The library calls these functions, and an export is these functions saved."""

from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from ncf_tf.models.scorer import Scorer, Users
from ncf_tf.networks.ops import Lists, rows_of
from ncf_tf.serving.masks import OUT, RuleMasks, within, without
from ncf_tf.serving.requests import BlockFilters, Filter, Reply, Vocabulary, checked, in_blocks, with_rows
from ncf_tf.serving.store import Store

DEFAULT_K = 10
WIDEST_PADDING = 10_000
"""Replies are padded to k, but never beyond this or the catalogue."""
HISTORY_COST = 8
"""An item of a history takes about the memory of this many scores."""
IDS, KS, LISTS = ([None], tf.string), ([None], tf.int32), (None, tf.string)
SIGNATURES: dict[str, dict[str, tuple[list[None] | None, tf.DType]]] = {
    "serving_default": {"user_id": IDS},
    "recommend": {"user_id": IDS, "k": KS, "history": LISTS, "allow": LISTS, "deny": LISTS},
    "score": {"user_id": IDS, "item_id": IDS},
    "similar": {"item_id": IDS, "k": KS, "allow": LISTS, "deny": LISTS},
    "similar_items": {"item_id": IDS, "k": KS},
    "bought_together": {"item_id": IDS, "k": KS, "allow": LISTS, "deny": LISTS},
}


class Ranker:
    """Ids -> scores -> masks -> the top k. It knows a model only as a scorer.

    Each of `SIGNATURES` is a method, such as `_recommend`. A network's scores come from `models/towers.py`.
    """

    search: Mapping[str, float] | None = None
    """How its first stage was set, if it has two."""

    def __init__(self, scorer: Scorer, store: Store, masks: RuleMasks) -> None:
        self.scorer, self.store, self.masks = scorer, store, masks
        self.log, self.n_items = scorer.log, scorer.n_items
        self._history_cost = HISTORY_COST * int(self.log.histories.lengths.max())
        self._cost = scorer.row_cost + self._history_cost + (masks.caps.row_cost if masks.caps else 0)
        # Several signatures call it, so an export traces, saves and loads it once.
        self._scores = tf.function(lambda users: scorer.scores(scorer.query(users)), autograph=False)
        self.signatures: dict[str, tf.types.experimental.PolymorphicFunction] = {
            name: tf.function(
                getattr(self, f"_{name}"),
                input_signature=[tf.TensorSpec(*spec, name=key) for key, spec in inputs.items()],
                autograph=False,
            )
            for name, inputs in SIGNATURES.items()
        }

    def _best_for(
        self, users: Users, k: tf.Tensor, width: tf.Tensor | int, filters: BlockFilters | None = None
    ) -> Reply:
        """Score every item for a block of users, mask what they may not get, and list the best k."""
        personal = self._personal(users)
        scores = tf.where(personal[:, None], self._scores(users), self.store.fallback(users))
        scores = without(scores, self._unwanted(users))
        if filters:
            scores = within(scores, filters)
        return self._listed(users, personal, scores, k, width)

    def _unwanted(self, users: Users) -> tf.Tensor:
        """[P, 2]: the rows and items that the users have already, or dislike."""
        seen = tf.cast(users.hidden(self.scorer.allow_repeats), tf.int32)
        if not self.store.disliked:
            return seen
        disliked, _ = self.store.disliked.of(users.rows)
        return tf.concat([seen, disliked.pairs], 0)

    def offers(self, signature: str) -> bool:
        """Whether the log has what this signature needs."""
        return signature != "bought_together" or self.store.together.baskets is not None

    def _serving_default(self, user_id: tf.Tensor) -> Reply:
        rows = self._within_limit(self.store.users.rows(user_id), DEFAULT_K)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users = self.store.histories.users(rows[start:stop])
            return self._best_for(users, tf.fill(tf.shape(users.rows), DEFAULT_K), DEFAULT_K)

        return in_blocks(block, rows, self._user_cost(rows), DEFAULT_K)

    def _recommend(
        self, user_id: tf.Tensor, k: tf.Tensor, history: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> Reply:
        width, rows, filters = self._read(self.store.users, user_id, k, allow, deny)
        recent = self.store.items.lists(history, "history", rows)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users = self.store.histories.users(rows[start:stop], recent.between(start, stop))
            return self._best_for(
                users, k[start:stop], width, self.store.filters.between(*filters, start, stop)
            )

        cost = self._user_cost(rows, recent, filters[0]) + self._filter_cost(*filters) + width
        return in_blocks(block, rows, cost, None)

    def _score(self, user_id: tf.Tensor, item_id: tf.Tensor) -> Reply:
        items = self.store.items.rows(with_rows(item_id, "item_id", user_id))
        rows = self._within_limit(self.store.users.rows(with_rows(user_id, "user_id", items)), 1)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users, item = self.store.histories.users(rows[start:stop]), tf.maximum(items[start:stop], 0)
            if self.scorer.pair_cost == self.scorer.row_cost:
                raw = tf.gather(self._scores(users), item, batch_dims=1)
            else:
                raw = self.scorer.scores_of(self.scorer.query(users), item[:, None])[:, 0]
            fallback = self.store.fallback(users)
            popular = (
                tf.gather(fallback, item, batch_dims=1)
                if self.store.by_attributes
                else tf.gather(fallback[0], item)
            )
            score = tf.where(self._personal(users), self.scorer.prediction(raw), popular)
            # Finite weights can still overflow, and JSON has no NaN.
            scored = (items[start:stop] >= 0) & tf.math.is_finite(score)
            return {"score": tf.where(scored, score, 0.0), "known": (users.rows >= 0) & scored}

        cost = self.scorer.pair_cost + self._history_cost + self.n_items * bool(self.store.by_attributes)
        return in_blocks(block, rows, cost, None)

    def _similar(self, item_id: tf.Tensor, k: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor) -> Reply:
        return self._related(self.scorer.similarities, item_id, k, allow, deny)

    def _similar_items(self, item_id: tf.Tensor, k: tf.Tensor) -> Reply:
        none = tf.fill(tf.shape(item_id), "")
        return self.signatures["similar"](item_id, k, none, none)

    def _bought_together(self, item_id: tf.Tensor, k: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor) -> Reply:
        return self._related(self.store.together.scores, item_id, k, allow, deny)

    def _related(
        self,
        scores_for: Callable[[tf.Tensor], tf.Tensor],
        item_id: tf.Tensor,
        k: tf.Tensor,
        allow: tf.Tensor,
        deny: tf.Tensor,
    ) -> Reply:
        width, rows, filters = self._read(self.store.items, item_id, k, allow, deny)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            items = tf.maximum(rows[start:stop], 0)
            scores = tf.where(rows[start:stop, None] >= 0, scores_for(items), OUT)
            scores = without(scores, tf.stack([tf.range(tf.size(items)), items], 1))
            scores = within(scores, self.store.filters.between(*filters, start, stop))
            return self._top(scores, k[start:stop], width, tf.identity)

        return in_blocks(block, rows, self._cost + self._filter_cost(*filters) + width, None)

    def user(self, user_id: str, history: Sequence[str]) -> Users:
        """One user, as the scorer would see them in a request."""
        rows = self.store.users.rows(tf.constant([user_id]))
        return self.store.histories.users(
            rows, self.store.items.lists(tf.constant([["", *history]]), "history", rows)
        )

    def _user_cost(
        self, rows: tf.Tensor, recent: Lists | None = None, allow: Filter | None = None
    ) -> tf.Tensor | int:
        """About how many values `_best_for` holds for one row of this request."""
        return self._cost

    def _listed(
        self,
        users: Users,
        personal: tf.Tensor,
        scores: tf.Tensor,
        k: tf.Tensor,
        width: tf.Tensor | int,
        columns: tf.Tensor | None = None,
    ) -> Reply:
        def shown(best: tf.Tensor) -> tf.Tensor:
            return tf.where(personal[:, None], self.scorer.prediction(best), best)

        fallback = tf.where(self.store.is_described(users), "attributes", "popular")
        source = tf.where(personal, tf.where(users.rows >= 0, "model", "history"), fallback)
        return self._top(scores, k, width, shown, columns) | {"source": source}

    def _filter_cost(self, *filters: Filter) -> tf.Tensor | int:
        named = sum(tf.size(each.tags.items) for each in filters if each.tags is not None)
        return tf.minimum(named, 1) * self.store.filters.row_cost

    def _personal(self, users: Users) -> tf.Tensor:
        """Whether the scorer has anything to go on. Other users get what is popular."""
        return (users.lengths > 0) & (self.scorer.serves_visitors | (users.rows >= 0))

    def _read(
        self, known: Vocabulary, ids: tf.Tensor, k: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tuple[Filter, Filter]]:
        """Check a request for lists. Return the reply's width, the ids' rows, and the filters."""
        width = tf.clip_by_value(tf.reduce_max(with_rows(k, "k", ids)), 0, max(self.n_items, WIDEST_PADDING))
        rows = self._within_limit(known.rows(ids), width)
        read = self.store.filters.read
        return width, rows, (read(allow, "allow", rows), read(deny, "deny", rows))

    def _within_limit(self, rows: tf.Tensor, width: tf.Tensor | int) -> tf.Tensor:
        values = tf.size(rows, tf.int64) * tf.cast(tf.maximum(width, 1), tf.int64)
        limit = self.store.items.limit
        return checked(rows, values <= limit, f"Rows times k is over {limit:,}. Send fewer rows at a time.")

    def _top(
        self,
        scores: tf.Tensor,
        k: tf.Tensor,
        width: tf.Tensor | int,
        shown: Callable[[tf.Tensor], tf.Tensor],
        columns: tf.Tensor | None = None,
    ) -> Reply:
        """The best k of each row that are not masked, then padding. `shown` turns scores into the reply's."""
        best, items = self.masks.top_k(scores, tf.minimum(width, tf.shape(scores)[1]), columns)
        filled = (best > OUT) & (tf.range(tf.shape(best)[1]) < k[:, None])
        padding = [[0, 0], [0, width - tf.shape(best)[1]]]
        items = tf.pad(tf.where(filled, items, self.n_items), padding, constant_values=self.n_items)
        return {
            "item_ids": rows_of(self.store.item_ids, items),
            "scores": tf.pad(tf.where(filled, shown(best), 0.0), padding),
        }

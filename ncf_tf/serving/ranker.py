"""The one ranking routine. The library calls these functions, and an export is these functions saved."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ncf_tf.data import Interactions
from ncf_tf.data.rules import Rules, tags
from ncf_tf.evaluation.fallback import fallback_scores
from ncf_tf.scoring import CompressedRows, Lists, Scorer, Users, frozen, rows_of
from ncf_tf.scoring.baskets import BoughtTogether
from ncf_tf.serving.blocks import Reply, in_blocks
from ncf_tf.serving.caps import OUT, Caps
from ncf_tf.serving.histories import StoredHistories
from ncf_tf.serving.requests import Filter, Filters, Limits, Vocabulary, checked, with_rows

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
    """Ids -> scores -> filters and rules -> the top k. It knows a model only as a scorer."""

    def __init__(
        self, scorer: Scorer, log: Interactions, allow_repeats: bool, half_life: float | None
    ) -> None:
        """`half_life` is that of the popularity which users with no history get."""
        self.scorer, self.n_items, self.allow_repeats, self.log = scorer, scorer.n_items, allow_repeats, log
        self._users, self._items = Vocabulary(log.user_ids), Vocabulary(log.all_item_ids)
        self._item_ids = frozen(np.append(log.all_item_ids.to_numpy(object), ""), tf.string)
        self._filters = Filters(self._items, tags(log))
        self._histories = StoredHistories(log.histories, scorer.reads, self.n_items)
        self._disliked = (
            CompressedRows(log.disliked.indptr, log.disliked.indices) if log.disliked.nnz else None
        )
        self._popularity = frozen(fallback_scores(log, half_life))
        self._history_cost = HISTORY_COST * int(log.histories.lengths.max())
        self._together = BoughtTogether(log, self.n_items)
        self._obey(Rules())

    @property
    def search(self) -> dict[str, float] | None:
        """How its first stage was set, if it has two."""
        return None

    def under(self, *rules: Rules) -> "Ranker":
        """A ranker that shares this one's state, and obeys all of these rules."""
        other = copy.copy(self)
        other._obey(*rules)
        return other

    def _obey(self, *rules: Rules) -> None:
        eligible = np.all([each.eligible(self.log) for each in rules], 0)
        self._eligible = None if eligible.all() else frozen(eligible, tf.bool)
        caps = sorted((pair for each in rules for pair in each.max_per.items()), key=lambda pair: -pair[1])
        groups = Rules(max_per=dict(caps)).groups(self.log)
        self._caps = groups and Caps(groups)
        self._cost = self.scorer.row_cost + self._history_cost + (self._caps.row_cost if self._caps else 0)
        self._sign()

    def _sign(self) -> None:
        self.signatures: dict[str, tf.types.experimental.PolymorphicFunction] = {
            name: tf.function(
                getattr(self, f"_{name}"),
                input_signature=[tf.TensorSpec(*spec, name=key) for key, spec in inputs.items()],
                autograph=False,
            )
            for name, inputs in SIGNATURES.items()
        }

    def offers(self, signature: str) -> bool:
        """Whether the log has what this signature needs."""
        return signature != "bought_together" or self._together.baskets is not None

    @property
    def vocabularies(self) -> list[Vocabulary]:
        return list(filter(None, [self._users, self._items, self._filters.tags]))

    def _serving_default(self, user_id: tf.Tensor) -> Reply:
        rows = self._within_limit(self._users.rows(user_id), DEFAULT_K)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users = self._histories.users(rows[start:stop])
            return self._best_for(users, tf.fill(tf.shape(users.rows), DEFAULT_K), DEFAULT_K)

        return in_blocks(block, rows, self._user_cost(rows), DEFAULT_K)

    def _recommend(
        self, user_id: tf.Tensor, k: tf.Tensor, history: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> Reply:
        width, rows, filters = self._read(self._users, user_id, k, allow, deny)
        recent = self._items.lists(history, "history", rows)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            users = self._histories.users(rows[start:stop], recent.between(start, stop))
            return self._best_for(users, k[start:stop], width, self._filters.between(*filters, start, stop))

        cost = self._user_cost(rows, recent, filters[0]) + self._filter_cost(*filters) + width
        return in_blocks(block, rows, cost, None)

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

        return in_blocks(block, rows, self.scorer.pair_cost + self._history_cost, None)

    def _similar(self, item_id: tf.Tensor, k: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor) -> Reply:
        return self._related(self.scorer.similarities, item_id, k, allow, deny)

    def _similar_items(self, item_id: tf.Tensor, k: tf.Tensor) -> Reply:
        none = tf.fill(tf.shape(item_id), "")
        return self.signatures["similar"](item_id, k, none, none)

    def _bought_together(self, item_id: tf.Tensor, k: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor) -> Reply:
        return self._related(self._together.scores, item_id, k, allow, deny)

    def _related(
        self,
        scores_for: Callable[[tf.Tensor], tf.Tensor],
        item_id: tf.Tensor,
        k: tf.Tensor,
        allow: tf.Tensor,
        deny: tf.Tensor,
    ) -> Reply:
        width, rows, filters = self._read(self._items, item_id, k, allow, deny)

        def block(start: tf.Tensor, stop: tf.Tensor) -> Reply:
            items = tf.maximum(rows[start:stop], 0)
            scores = tf.where(rows[start:stop, None] >= 0, scores_for(items), OUT)
            scores = _without(scores, tf.stack([tf.range(tf.size(items)), items], 1))
            scores = _within(scores, self._filters.between(*filters, start, stop))
            return self._top(scores, k[start:stop], width, tf.identity)

        return in_blocks(block, rows, self._cost + self._filter_cost(*filters) + width, None)

    def user(self, user_id: str, history: Sequence[str]) -> Users:
        """One user, as the scorer would see them in a request."""
        rows = self._users.rows(tf.constant([user_id]))
        return self._histories.users(rows, self._items.lists(tf.constant([["", *history]]), "history", rows))

    def _user_cost(
        self, rows: tf.Tensor, recent: Lists | None = None, allow: Filter | None = None
    ) -> tf.Tensor | int:
        """About how many values `_best_for` holds for one row of this request."""
        return self._cost

    def _best_for(
        self, users: Users, k: tf.Tensor, width: tf.Tensor | int, limits: Limits | None = None
    ) -> Reply:
        personal = self._personal(users)
        scores = tf.where(personal[:, None], self.scorer.scores(self.scorer.query(users)), self._popularity)
        scores = _without(scores, self._unwanted(users))
        return self._listed(users, personal, _within(scores, limits) if limits else scores, k, width)

    def _unwanted(self, users: Users) -> tf.Tensor:
        """[P, 2]: the rows and items that the users have already, or dislike."""
        seen = tf.cast(users.history.indices[: 0 if self.allow_repeats else None], tf.int32)
        return tf.concat([seen, self._disliked.of(users.rows)[0].pairs], 0) if self._disliked else seen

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

        source = tf.where(personal, tf.where(users.rows >= 0, "model", "history"), "popular")
        return self._top(scores, k, width, shown, columns) | {"source": source}

    def _filter_cost(self, *filters: Filter) -> tf.Tensor | int:
        named = sum(tf.size(each.tags.items) for each in filters if each.tags is not None)
        return tf.minimum(named, 1) * self._filters.row_cost

    def _personal(self, users: Users) -> tf.Tensor:
        """Whether the scorer has anything to go on. Other users get what is popular."""
        return (users.lengths > 0) & (self.scorer.serves_visitors | (users.rows >= 0))

    def _read(
        self, known: Vocabulary, ids: tf.Tensor, k: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tuple[Filter, Filter]]:
        """Check a request for lists. Return the reply's width, the ids' rows, and the filters."""
        width = tf.clip_by_value(tf.reduce_max(with_rows(k, "k", ids)), 0, max(self.n_items, WIDEST_PADDING))
        rows = self._within_limit(known.rows(ids), width)
        return width, rows, (self._filters.read(allow, "allow", rows), self._filters.read(deny, "deny", rows))

    def _within_limit(self, rows: tf.Tensor, width: tf.Tensor | int) -> tf.Tensor:
        values, limit = tf.size(rows, tf.int64) * tf.cast(tf.maximum(width, 1), tf.int64), self._items.limit
        return checked(rows, values <= limit, f"Rows times k is over {limit:,}. Send fewer rows at a time.")

    def _top(
        self,
        scores: tf.Tensor,
        k: tf.Tensor,
        width: tf.Tensor | int,
        shown: Callable[[tf.Tensor], tf.Tensor],
        columns: tf.Tensor | None = None,
    ) -> Reply:
        """The best k of each row that are not OUT and that the rules allow, then padding.

        The scores are of all items, or else of `columns` [B, C].
        """
        if self._eligible is not None:
            scores = tf.where(
                self._eligible if columns is None else rows_of(self._eligible, columns), scores, OUT
            )
        most = tf.minimum(width, tf.shape(scores)[1])
        best, items = self._caps.top_k(scores, most, columns) if self._caps else tf.math.top_k(scores, most)
        if columns is not None:
            items = tf.gather(columns, items, batch_dims=1)
        filled = (best > OUT) & (tf.range(tf.shape(best)[1]) < k[:, None])
        padding = [[0, 0], [0, width - tf.shape(best)[1]]]
        items = tf.pad(tf.where(filled, items, self.n_items), padding, constant_values=self.n_items)
        return {
            "item_ids": rows_of(self._item_ids, items),
            "scores": tf.pad(tf.where(filled, shown(best), 0.0), padding),
        }


def _without(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, pairs, tf.fill(tf.shape(pairs)[:1], OUT))


def _within(scores: tf.Tensor, limits: Limits) -> tf.Tensor:
    scores, pairs, limited = _without(scores, limits.denied), limits.allowed, limits.has_allow_list

    def closed() -> tf.Tensor:
        return tf.tensor_scatter_nd_update(
            tf.where(limited[:, None], OUT, scores), pairs, tf.gather_nd(scores, pairs)
        )

    return tf.cond(tf.reduce_any(limited), closed, lambda: scores)

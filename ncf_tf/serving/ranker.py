"""The one ranking routine. The library calls these functions, and an export is these functions saved."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ncf_tf.common.arrays import Floats
from ncf_tf.data import Interactions
from ncf_tf.models import Model
from ncf_tf.models.graph import run
from ncf_tf.models.scoring import Scoring, score_catalogue
from ncf_tf.serving.catalogue import Owned, StoredHistories, Vocabulary, check_finite, frozen, rows_of
from ncf_tf.serving.visitors import visitor_tower

Reply = dict[str, tf.Tensor]

DEFAULT_K = 10
# Replies are padded to k, but never beyond this or the catalogue, so that no request can exhaust memory.
WIDEST_PADDING = 10_000
OUT = -np.inf

IDS, LISTS = ([None], tf.string), ([None, None], tf.string)
SIGNATURES = {
    "serving_default": {"user_id": IDS},
    "recommend": {"user_id": IDS, "k": ([None], tf.int32), "history": LISTS, "allow": LISTS, "deny": LISTS},
    "score": {"user_id": IDS, "item_id": IDS},
    "similar_items": {"item_id": IDS, "k": ([None], tf.int32)},
}


class Ranker:
    """Both towers' outputs are worked out beforehand, so a request for a known user runs only the head."""

    def __init__(
        self,
        model: Model,
        scoring: Scoring,
        log: Interactions,
        visitors: Mapping[str, Floats],
        allow_repeats: bool,
    ) -> None:
        graph, histories = scoring.graph, log.histories
        self._model, self._head, self._allow_repeats = model, graph.head, allow_repeats
        self._reads_history, self.n_items = graph.reads_history, histories.n_items
        users = scoring.all_user_vectors()
        self._tower = (
            model.serving_tower(graph)
            if graph.reads_history
            else visitor_tower(visitors, [part.shape[1] for part in users])
        )
        # Only this is saved. It holds bare variables, as a Keras model would bring its own copy of each.
        self.state = state = tf.Module()
        state.user_rows, state.item_rows = Vocabulary(log.user_ids), Vocabulary(log.item_ids)
        state.item_ids = frozen(np.append(log.item_ids.to_numpy(object), ""), tf.string)
        self._bonus = graph.bonus
        readers = [self._tower, *([graph.bonus] if graph.bonus else [])]
        needed = {name for reader in readers for name in ("strength", *reader.input) if graph.reads_history}
        state.histories = StoredHistories(histories, needed)
        state.users = [frozen(part) for part in users]
        state.items = [frozen(part.numpy()) for part in scoring.items]
        state.inverse_lengths = frozen(1 / np.maximum(np.linalg.norm(scoring.items[0], axis=1), 1e-12))
        state.popularity = frozen(histories.popularity / histories.n_users)
        state.layers = [weight.value for part in (self._head, *readers) for weight in part.weights]
        for weight in state.layers:
            check_finite(weight.numpy())
        self.signatures: dict[str, tf.types.experimental.PolymorphicFunction] = {
            name: tf.function(
                getattr(self, f"_{name}"),
                input_signature=[tf.TensorSpec(*spec, name=key) for key, spec in inputs.items()],
                autograph=False,
            )
            for name, inputs in SIGNATURES.items()
        }

    def _serving_default(self, user_id: tf.Tensor) -> Reply:
        users = self.state.user_rows.rows(user_id)
        scores = self._scores(self._stored_vectors(users), users >= 0)
        owned = self.state.histories.owned(users)
        scores = self._with_bonus(scores, owned, users[:, None][:, :0])
        if not self._allow_repeats:
            scores = _without(scores, tf.stack([owned.rows, owned.items], 1))
        reply = self._top(scores, DEFAULT_K, lambda best: self._shown(best, users[:, None] >= 0))
        return reply | {"source": tf.where(users >= 0, "model", "popular")}

    def _recommend(
        self, user_id: tf.Tensor, k: tf.Tensor, history: tf.Tensor, allow: tf.Tensor, deny: tf.Tensor
    ) -> Reply:
        state = self.state
        users, recent = state.user_rows.rows(user_id), state.item_rows.rows(history)
        owned, has_history = state.histories.owned(users), tf.reduce_any(recent >= 0, 1)
        personal, stored = (users >= 0) | has_history, self._stored_vectors(users)
        vectors = tf.cond(
            tf.reduce_any(has_history),
            lambda: self._with_history(stored, users >= 0, has_history, owned, recent),
            lambda: stored,
        )
        vectors = tf.nest.flatten(vectors)  # tf.cond unwraps a list of one
        removed = [_listed(state.item_rows.rows(deny))]
        if not self._allow_repeats:
            removed += [tf.stack([owned.rows, owned.items], 1), _listed(recent)]
        scores = _without(
            self._with_bonus(self._scores(vectors, personal), owned, recent), tf.concat(removed, 0)
        )
        limited = tf.reduce_any(tf.not_equal(allow, ""), 1)
        scores = tf.cond(tf.reduce_any(limited), lambda: self._only(scores, allow, limited), lambda: scores)
        source = tf.where(users >= 0, "model", tf.where(has_history, "history", "popular"))
        return self._top(scores, k, lambda best: self._shown(best, personal[:, None])) | {"source": source}

    def _score(self, user_id: tf.Tensor, item_id: tf.Tensor) -> Reply:
        users, items = self.state.user_rows.rows(user_id), self.state.item_rows.rows(item_id)
        rows = tf.maximum(items, 0)
        chosen = [rows_of(part, rows[:, None]) for part in self.state.items]
        raw = self._head([*self._stored_vectors(users), *chosen])[:, 0]
        if self._bonus:
            owned = self.state.histories.owned(users)
            (bonus,) = run(self._bonus, self.state.histories.with_request(owned, users[:, None][:, :0]))
            asked = tf.where(tf.equal(owned.items, tf.gather(items, owned.rows)), bonus.values, 0.0)
            raw += tf.math.unsorted_segment_sum(asked, owned.rows, tf.size(users))
        score = tf.where(users >= 0, self._model.prediction(raw), rows_of(self.state.popularity, rows))
        # Finite weights can still overflow, and JSON has no NaN.
        scored = (items >= 0) & tf.math.is_finite(score)
        return {"score": tf.where(scored, score, 0.0), "known": (users >= 0) & scored}

    def _similar_items(self, item_id: tf.Tensor, k: tf.Tensor) -> Reply:
        state = self.state
        items = state.item_rows.rows(item_id)[:, None]
        rows = tf.maximum(items[:, 0], 0)
        asked = rows_of(state.items[0], rows) * rows_of(state.inverse_lengths, rows)[:, None]
        cosines = tf.matmul(asked, state.items[0], transpose_b=True) * state.inverse_lengths
        return self._top(_without(tf.where(items >= 0, cosines, OUT), _listed(items)), k, tf.identity)

    def _stored_vectors(self, users: tf.Tensor) -> list[tf.Tensor]:
        return [rows_of(part, tf.maximum(users, 0)) for part in self.state.users]

    def _with_history(
        self,
        stored: list[tf.Tensor],
        known: tf.Tensor,
        has_history: tf.Tensor,
        owned: Owned,
        recent: tf.Tensor,
    ) -> list[tf.Tensor]:
        fresh = run(self._tower, self.state.histories.with_request(owned, recent))
        if not self._reads_history:
            # A known user keeps what training learned, and moves by what the new items change.
            before = run(self._tower, self.state.histories.with_request(owned, recent[:, :0]))
            fresh = [
                tf.where(known[:, None], s + f - b, f) for s, f, b in zip(stored, fresh, before, strict=True)
            ]
        return [tf.where(has_history[:, None], f, s) for s, f in zip(stored, fresh, strict=True)]

    def _scores(self, users: list[tf.Tensor], personal: tf.Tensor) -> tf.Tensor:
        scores = score_catalogue(self._head, users, [part.read_value() for part in self.state.items])
        return tf.where(personal[:, None], scores, self.state.popularity)

    def _with_bonus(self, scores: tf.Tensor, owned: Owned, recent: tf.Tensor) -> tf.Tensor:
        if not self._bonus:
            return scores
        (bonus,) = run(self._bonus, self.state.histories.with_request(owned, recent))
        return tf.tensor_scatter_nd_add(scores, bonus.indices, bonus.values)

    def tower_inputs(self, user: str, history: Sequence[str]) -> dict[str, tf.SparseTensor]:
        """What the user tower reads for one request."""
        owned = self.state.histories.owned(self.state.user_rows.rows(tf.constant([user])))
        return self.state.histories.with_request(
            owned, self.state.item_rows.rows(tf.constant([["", *history]]))
        )

    def _shown(self, scores: tf.Tensor, personal: tf.Tensor) -> tf.Tensor:
        return tf.where(personal, self._model.prediction(scores), scores)

    def _only(self, scores: tf.Tensor, allow: tf.Tensor, limited: tf.Tensor) -> tf.Tensor:
        allowed = _listed(self.state.item_rows.rows(allow))
        closed = tf.where(limited[:, None], OUT, scores)
        return tf.tensor_scatter_nd_update(closed, allowed, tf.gather_nd(scores, allowed))

    def _top(self, scores: tf.Tensor, k: tf.Tensor | int, show: Callable[[tf.Tensor], tf.Tensor]) -> Reply:
        """The best k of each row that are not OUT, then padding."""
        fixed = isinstance(k, int)
        width = k if fixed else tf.clip_by_value(tf.reduce_max(k), 0, max(self.n_items, WIDEST_PADDING))
        if not fixed or self.n_items < width:
            scores = tf.pad(scores, [[0, 0], [0, tf.maximum(width - self.n_items, 0)]], constant_values=OUT)
        best, items = tf.math.top_k(scores, width)
        filled = best > OUT if fixed else (best > OUT) & (tf.range(width) < tf.expand_dims(k, 1))
        return {
            "item_ids": rows_of(self.state.item_ids, tf.where(filled, items, self.n_items)),
            "scores": tf.where(filled, show(best), 0.0),
        }


def _listed(items: tf.Tensor) -> tf.Tensor:
    """Lists [B, L] with -1 for none -> (row, item) pairs."""
    places = tf.where(items >= 0)
    return tf.stack([tf.cast(places[:, 0], tf.int32), tf.gather_nd(items, places)], 1)


def _without(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, pairs, tf.fill(tf.shape(pairs)[:1], OUT))

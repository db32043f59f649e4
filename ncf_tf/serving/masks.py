"""Rules and filters, as masks over the scores. `data/rules.py` says which items a rule masks."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ncf_tf.data import Interactions
from ncf_tf.data.rules import Groups, Rules
from ncf_tf.networks.ops import frozen, rows_of
from ncf_tf.serving.requests import BlockFilters

OUT = -np.inf
"""The score of an item that a list may not hold."""
SHORTLIST = 128


def without(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """Mask these pairs [P, 2] of a row and an item."""
    return tf.tensor_scatter_nd_update(scores, pairs, tf.fill(tf.shape(pairs)[:1], OUT))


def within(scores: tf.Tensor, filters: BlockFilters) -> tf.Tensor:
    """Mask what a request denies, and what it does not allow."""
    scores, pairs, limited = without(scores, filters.denied), filters.allowed, filters.has_allow_list

    def closed() -> tf.Tensor:
        return tf.tensor_scatter_nd_update(
            tf.where(limited[:, None], OUT, scores), pairs, tf.gather_nd(scores, pairs)
        )

    return tf.cond(tf.reduce_any(limited), closed, lambda: scores)


class RuleMasks:
    """What all of these rules ask of every list."""

    def __init__(self, log: Interactions, rules: Sequence[Rules] = ()) -> None:
        eligible = np.all([each.eligible(log) for each in (Rules(), *rules)], 0)
        self.eligible = None if eligible.all() else frozen(eligible, tf.bool)
        # Of two caps on one column, the lower comes last, and holds.
        caps = sorted((pair for each in rules for pair in each.max_per.items()), key=lambda pair: -pair[1])
        groups = Rules(max_per=dict(caps)).groups(log)
        self.caps = groups and Caps(groups)

    def top_k(self, scores: tf.Tensor, k: tf.Tensor, items: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """The best k scores of each row that the rules allow, and their items.

        The scores are of all items, or else of `items` [B, C].
        """
        if self.eligible is not None:
            scores = tf.where(self.eligible if items is None else rows_of(self.eligible, items), scores, OUT)
        best, columns = self.caps.top_k(scores, k, items) if self.caps else tf.math.top_k(scores, k)
        return best, columns if items is None else tf.gather(items, columns, batch_dims=1)


class Caps:
    """Walks down each row's ranking, and passes over an item if one of its groups is full."""

    def __init__(self, groups: Groups) -> None:
        self._groups, self._caps = frozen(groups.of_items, tf.int32), frozen(groups.caps, tf.int32)
        self.n_groups = len(groups.caps)
        self.row_cost = groups.of_items.size + len(groups.caps)

    def top_k(
        self, scores: tf.Tensor, k: tf.Tensor, columns: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Scores [B, items] -> the best, and their items, [B, k]. Where none is left, the score is OUT.

        With `columns` [B, C], the scores are those items', and places among them are returned.
        """
        size, n_items = tf.unstack(tf.shape(scores), 2)
        rows, length = tf.range(size), tf.minimum(SHORTLIST, n_items)

        def has_room(room: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
            return tf.reduce_min(tf.gather(room, groups, batch_dims=1), -1) > 0

        def pick(
            done: tf.Tensor, short: tf.Tensor, items: tf.Tensor, room: tf.Tensor, *found: tf.TensorArray
        ) -> tuple:
            groups = rows_of(
                self._groups, items if columns is None else tf.gather(columns, items, batch_dims=1)
            )
            first = tf.argmax(short, 1, tf.int32)
            score, item, joined = (tf.gather(x, first, batch_dims=1) for x in (short, items, groups))
            places = tf.stack([tf.broadcast_to(rows[:, None], tf.shape(joined)), joined], 2)
            room = tf.tensor_scatter_nd_sub(room, places, tf.ones_like(joined))
            short = tf.where(has_room(room, groups) & (tf.range(length) != first[:, None]), short, OUT)
            return done + 1, short, items, room, found[0].write(done, score), found[1].write(done, item)

        def one_shortlist(
            done: tf.Tensor, scores: tf.Tensor, room: tf.Tensor, *found: tf.TensorArray
        ) -> tuple:
            short, items = tf.math.top_k(scores, length)
            alive = short[:, 0] > OUT

            def can_go_on(done: tf.Tensor, short: tf.Tensor, *_: object) -> tf.Tensor:
                return (done < k) & tf.reduce_all((tf.reduce_max(short, 1) > OUT) == alive)

            done, short, _, room, *rest = tf.while_loop(can_go_on, pick, (done, short, items, room, *found))

            def what_is_left() -> tf.Tensor:
                places = tf.stack([tf.broadcast_to(rows[:, None], tf.shape(items)), items], 2)
                if columns is None:
                    is_open = tf.reduce_min(tf.gather(room, self._groups.read_value(), axis=1), -1) > 0
                else:
                    is_open = has_room(room, rows_of(self._groups, columns))
                return tf.where(is_open, tf.tensor_scatter_nd_update(scores, places, short), OUT)

            left = tf.cond(done < k, what_is_left, lambda: scores)
            return done, tf.ensure_shape(left, scores.shape), room, *rest

        found = [
            tf.TensorArray(kind, k, element_shape=[None], infer_shape=False)
            for kind in (tf.float32, tf.int32)
        ]
        done, _, _, best, items = tf.while_loop(
            lambda done, scores, *_: (done < k) & (tf.reduce_max(scores) > OUT),
            one_shortlist,
            (0, scores, tf.tile(self._caps[None], [size, 1]), *found),
        )

        def padded(values: tf.TensorArray, filler: float) -> tf.Tensor:
            written = tf.cond(
                done > 0, lambda: values.gather(tf.range(done)), lambda: tf.zeros([0, size], values.dtype)
            )
            return tf.pad(tf.transpose(written), [[0, 0], [0, k - done]], constant_values=filler)

        return padded(best, OUT), padded(items, 0)

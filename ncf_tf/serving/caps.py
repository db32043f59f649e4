"""The best k items such that no group has more than its cap."""

import numpy as np
import tensorflow as tf

from ncf_tf.data.rules import Groups
from ncf_tf.scoring import frozen, rows_of

SHORTLIST = 128
OUT = -np.inf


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
            groups, first = (
                rows_of(self._groups, items if columns is None else tf.gather(columns, items, batch_dims=1)),
                tf.argmax(short, 1, tf.int32),
            )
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

"""Checks a request inside the graph, and turns its ids into row numbers."""

import pandas as pd
import tensorflow as tf

from ncf_tf.serving.histories import Lists

MOST_VALUES = 5_000_000
"""The most ids in one input, and in one reply. A larger catalogue raises it to its own size."""


def checked(value: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """`value`, unless the request must fail. Nothing that needs it runs before the check."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def with_rows(value: tf.Tensor, name: str, ids: tf.Tensor) -> tf.Tensor:
    """The server compares the inputs' numbers of rows only when it batches."""
    rows = tf.concat([tf.shape(value), [-1]], 0)[0]
    return checked(value, tf.equal(rows, tf.size(ids)), f"{name} must have as many rows as the other inputs.")


class Vocabulary(tf.Module):
    def __init__(self, ids: pd.Index) -> None:
        super().__init__()
        rows = tf.lookup.KeyValueTensorInitializer(
            ids.to_numpy(object), tf.range(len(ids)), tf.string, tf.int32
        )
        self._table = tf.lookup.StaticHashTable(rows, -1)
        self.limit = max(MOST_VALUES, len(ids))

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """-1 for an unknown id, and for padding."""
        return self._table.lookup(ids)

    def lists(self, value: tf.Tensor, name: str, ids: tf.Tensor) -> tuple[Lists, tf.Tensor]:
        """Read lists [B, L], or texts [B] with an id on each line, for the B rows of `ids`.

        Return the known ids, and for each row whether it names any id at all.
        """
        value = checked(
            value, tf.rank(value) <= 2, f"{name} must hold a list of ids, or a text, for each row."
        )
        texts, n_rows = tf.reshape(with_rows(value, name, ids), [-1]), tf.size(ids)
        breaks = tf.strings.length(texts) - tf.strings.length(tf.strings.regex_replace(texts, "\n", ""))
        within = tf.size(texts, tf.int64) + tf.reduce_sum(tf.cast(breaks, tf.int64)) <= self.limit
        texts = checked(
            texts, within, f"{name} holds more than {self.limit:,} ids. Send fewer rows at a time."
        )
        places, lines, _ = tf.raw_ops.StringSplit(input=texts, delimiter="\n", skip_empty=True)
        rows = tf.cast(places[:, 0], tf.int32) // tf.maximum(tf.size(texts) // tf.maximum(n_rows, 1), 1)
        items = self.rows(tf.strings.strip(lines))
        known = tf.where(items >= 0)[:, 0]
        named = tf.math.unsorted_segment_sum(tf.cast(tf.not_equal(lines, "\r"), tf.int32), rows, n_rows) > 0
        return Lists(tf.gather(rows, known), tf.gather(items, known)), named

"""Checks a request inside the graph, turns its ids into row numbers, and answers it block by block."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from ncf_tf.arrays import rows_per_block
from ncf_tf.networks.ops import CompressedRows, Lists

Reply = dict[str, tf.Tensor]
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
    """A table from ids to their row numbers."""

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

    def lists(self, value: tf.Tensor, name: str, ids: tf.Tensor) -> Lists:
        """The known ids among `entries`."""
        rows, lines = self.entries(value, name, ids)
        return _known(rows, self.rows(lines))

    def entries(self, value: tf.Tensor, name: str, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Read lists [B, L], or texts [B] with an entry on each line, for the B rows of `ids`.

        Return each entry's row, and its text.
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
        kept = tf.where(lines != "\r")[:, 0]
        return tf.gather(rows, kept), tf.strings.strip(tf.gather(lines, kept))


class Filter(NamedTuple):
    """An `allow` or a `deny` input."""

    items: Lists
    tags: Lists | None
    is_given: tf.Tensor
    """[B]: whether the row names anything at all, known or not."""


class BlockFilters(NamedTuple):
    """The filters of a block of B rows. A pair is a row, counted from the block's first, and an item."""

    allowed: tf.Tensor
    has_allow_list: tf.Tensor
    """[B]."""
    denied: tf.Tensor


class FilterReader:
    """Reads filters, in which COLUMN=VALUE stands for all such items unless it is an item's id."""

    def __init__(self, items: Vocabulary, tags: pd.Series) -> None:
        self._items, self.row_cost = items, 4 * len(tags)
        codes, names = pd.factorize(tags)
        # Lowered as requests are, since Python's rules differ for a few letters.
        same, lowered = pd.factorize(_lower(tf.constant(names.to_numpy(object), tf.string)).numpy())
        self.tags = Vocabulary(pd.Index(lowered, dtype=object)) if len(tags) else None
        if self.tags:
            members = sparse.csr_array((np.ones(len(tags), bool), (same[codes], tags.index)))
            self._members, self._n_tags = CompressedRows(members.indptr, members.indices), len(lowered)

    def read(self, value: tf.Tensor, name: str, ids: tf.Tensor) -> Filter:
        rows, lines = self._items.entries(value, name, ids)
        items, tags = self._items.rows(lines), None
        if self.tags:
            others = tf.where(items < 0)[:, 0]
            tags = _known(tf.gather(rows, others), self.tags.rows(_lower(tf.gather(lines, others))))
        return Filter(
            _known(rows, items),
            tags,
            tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, tf.size(ids)) > 0,
        )

    def between(self, allow: Filter, deny: Filter, start: tf.Tensor, stop: tf.Tensor) -> BlockFilters:
        allowed, denied = (self._pairs(given, start, stop) for given in (allow, deny))
        return BlockFilters(allowed, allow.is_given[start:stop], denied)

    def _pairs(self, given: Filter, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
        pairs = given.items.between(start, stop).pairs
        if given.tags is None:
            return pairs
        rows, tags = given.tags.between(start, stop)
        # Each once, or a short request could name every item a million times.
        keys = tf.unique(rows * self._n_tags + tags).y
        (places, items), _ = self._members.of(keys % self._n_tags)
        return tf.concat([pairs, Lists(tf.gather(keys // self._n_tags, places), items).pairs], 0)


def _lower(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(texts, "utf-8")


def _known(rows: tf.Tensor, items: tf.Tensor) -> Lists:
    known = tf.where(items >= 0)[:, 0]
    return Lists(tf.gather(rows, known), tf.gather(items, known))


def in_blocks(
    block: Callable[[tf.Tensor, tf.Tensor], Reply], rows: tf.Tensor, cost: tf.Tensor | int, width: int | None
) -> Reply:
    """Join `block(start, stop)` for as many rows at a time as fit in memory, at `cost` values a row."""
    size, total = tf.maximum(rows_per_block(1) // cost, 1), tf.size(rows)
    count = tf.maximum(-(-total // size), 1)
    if tf.executing_eagerly():
        replies = [block(i * size, tf.minimum((i + 1) * size, total)) for i in range(count)]
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *replies)
    answer = tf.function(block, autograph=False).get_concrete_function(*[tf.TensorSpec([], tf.int32)] * 2)
    shapes = {name: [None, width][: x.shape.rank] for name, x in answer.structured_outputs.items()}
    parts = {
        name: tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=shapes[name])
        for name, x in answer.structured_outputs.items()
    }

    def step(i: tf.Tensor, parts: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
        reply = answer(i * size, tf.minimum((i + 1) * size, total))
        return i + 1, {name: part.write(i, reply[name]) for name, part in parts.items()}

    _, parts = tf.while_loop(lambda i, _: i < count, step, (0, parts), parallel_iterations=1)
    return {name: tf.ensure_shape(part.concat(), shapes[name]) for name, part in parts.items()}

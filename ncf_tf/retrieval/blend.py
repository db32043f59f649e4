"""The blend, with each member's proposals from its own retriever."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ncf_tf.retrieval.base import Effort, Retriever, Search
from ncf_tf.scoring import Users, blend
from ncf_tf.scoring.blend import BlendScorer
from ncf_tf.scoring.pairs import is_first, keys_of, look_up, pair_keys


class BlendRetriever(Retriever):
    def __init__(self, scorer: BlendScorer, members: Sequence[Retriever]) -> None:
        self._scorer, self._members = scorer, members

    def row_cost(self, effort: Effort, longest: tf.Tensor) -> tf.Tensor:
        head = 64 * blend.PROPOSALS * len(self._members)
        return head + tf.add_n([member.row_cost(effort, longest) for member in self._members])

    def search(self, users: Users, count: tf.Tensor, effort: Effort) -> Search:
        """The candidates are the proposals, whatever the `count`: no other item can pass one of them."""
        proposer, n_items = self._scorer.proposer, self._scorer.n_items
        seen = keys_of(users.history.indices[: 0 if proposer.allow_repeats else None], n_items)
        longest = (
            0 if proposer.allow_repeats else tf.cast(tf.reduce_max(tf.pad(users.lengths, [[0, 1]])), tf.int32)
        )
        each = min(blend.PROPOSALS, n_items)
        searches = [member.search(users, each + longest, effort) for member in self._members]

        def proposals(found: Search) -> tf.Tensor:
            scores = tf.where(is_first(found.items, seen, n_items), found.scores, -np.inf)
            best = tf.math.top_k(scores, tf.minimum(each, tf.shape(scores)[1])).indices
            return tf.gather(found.items, best, batch_dims=1)

        mean, variance = (
            tf.stack(part, 1)[:, None] for part in zip(*(s.moments() for s in searches), strict=True)
        )

        def z(items: tf.Tensor) -> tf.Tensor:
            return (tf.stack([s.scores_of(items) for s in searches], 2) - mean) * tf.math.rsqrt(
                variance + 1e-20
            )

        items = tf.concat(list(map(proposals, searches)), 1)
        own = z(items)
        logits = self._scorer.head(proposer.features(users, items, own))

        def scores_of(others: tf.Tensor) -> tf.Tensor:
            consensus = tf.reduce_sum(tf.concat([z(others), own], 1), 2)
            below = blend.below(consensus, logits)[:, : tf.shape(others)[1]]
            return tf.maximum(
                below, look_up(pair_keys(items, n_items), tf.reshape(logits, [-1]), others, n_items)
            )

        return Search(items, logits, scores_of, lambda: tf.nn.moments(logits, 1))

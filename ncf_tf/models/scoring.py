"""Scores from a trained graph, with each tower run once."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.data import Histories
from ncf_tf.models.graph import Graph, run
from ncf_tf.models.inputs import Audiences, stored_histories

TOWER_BLOCK = 16384
# Values in the head's widest layer at a time: enough to fill the cores, few enough to stay in cache.
HEAD_BLOCK = 2**19
PAIR_BLOCK = 2**22


def pair_width(head: keras.Model) -> int:
    """The most values that the head holds for one user-item pair."""
    return max((w.shape[0] for w in head.weights if w.name == "kernel"), default=1)


def score_catalogue(head: keras.Model, users: Sequence[tf.Tensor], items: Sequence[tf.Tensor]) -> tf.Tensor:
    """Score users [B, D] against all items [I, D], a block of users at a time. Returns [B, I]."""
    n_items = items[0].shape[0]
    shared = [tf.expand_dims(part, 0) for part in items]
    if pair_width(head) == 1:
        return head([*users, *shared])
    block = max(1, HEAD_BLOCK // (n_items * pair_width(head)))
    n_users = tf.shape(users[0])[0]

    def in_blocks() -> tf.Tensor:
        blocks = tf.TensorArray(
            tf.float32, -(-n_users // block), infer_shape=False, element_shape=[None, n_items]
        )
        _, blocks = tf.while_loop(
            lambda i, _: i * block < n_users,
            lambda i, done: (i + 1, done.write(i, head([*(u[i * block :][:block] for u in users), *shared]))),
            (0, blocks),
            parallel_iterations=2,
        )
        return blocks.concat()

    return tf.cond(n_users <= block, lambda: head([*users, *shared]), in_blocks)


def _in_blocks(count: int, tower: Callable[[Ints], list[tf.Tensor]]) -> list[Floats]:
    blocks = [tower(np.arange(i, min(i + TOWER_BLOCK, count))) for i in range(0, count, TOWER_BLOCK)]
    return [np.concatenate(part) for part in zip(*blocks, strict=True)]


class Scoring:
    """A graph and the histories it reads. Call `refresh` after its weights change."""

    def __init__(self, graph: Graph, histories: Histories) -> None:
        self.graph, self.histories = graph, histories
        self._audiences = Audiences(histories) if graph.reads_audience else None
        self._catalogue = tf.function(
            lambda u, i: score_catalogue(graph.head, u, i), reduce_retracing=True, autograph=False
        )
        self.refresh()

    def refresh(self) -> None:
        self.items = [tf.constant(part) for part in _in_blocks(self.histories.n_items, self._item_vectors)]

    def _item_vectors(self, items: Ints) -> list[tf.Tensor]:
        if self._audiences:
            return run(self.graph.item_tower, {"audience": tf.SparseTensor(*self._audiences.of(items))})
        return [part[0] for part in run(self.graph.item_tower, {"item": tf.constant(items[None], tf.int32)})]

    def user_vectors(self, users: Ints) -> list[tf.Tensor]:
        if self.graph.reads_history:
            return run(self.graph.user_tower, stored_histories(self.histories, users))
        return run(self.graph.user_tower, {"user": tf.constant(users, tf.int32)})

    def all_user_vectors(self) -> list[Floats]:
        return _in_blocks(self.histories.n_users, self.user_vectors)

    def scores(self, users: Ints) -> Floats:
        """[B] -> [B, items]."""
        scores = self._catalogue(self.user_vectors(users), self.items).numpy()
        if self.graph.bonus:
            bonus = self.bonus_matrix(stored_histories(self.histories, users)).tocoo()
            scores[bonus.coords] += bonus.data
        return scores

    def bonus_matrix(self, inputs: dict[str, tf.SparseTensor]) -> sparse.csr_array:
        (bonus,) = run(self.graph.bonus, inputs)
        return sparse.csr_array((bonus.values.numpy(), tuple(bonus.indices.numpy().T)), tuple(bonus.shape))

    def pair_scores(self, users: Ints, items: Ints) -> Floats:
        """[B], [B, G] -> [B, G]."""
        vectors = self.user_vectors(users)
        block = max(1, PAIR_BLOCK // (items.shape[1] * sum(part.shape[1] for part in self.items)))
        blocks = [
            self._pairs([part[i : i + block] for part in vectors], self.items, items[i : i + block])
            for i in range(0, len(users), block)
        ]
        scores = np.concatenate(blocks)
        if self.graph.bonus:
            bonus = self.bonus_matrix(stored_histories(self.histories, users))
            scores += bonus[np.arange(len(users))[:, None], items].toarray()
        return scores

    @tf.function(reduce_retracing=True, autograph=False)
    def _pairs(self, users: list[tf.Tensor], catalogue: list[tf.Tensor], items: tf.Tensor) -> tf.Tensor:
        return self.graph.head([*users, *(tf.gather(part, items) for part in catalogue)])

"""Learning from implicit feedback (He et al. 2017, section 3.1.1), for NCF and for DMF.

A pair in the log has label 1. Each epoch shuffles those pairs and draws, for each, a few items that its user
lacks, with label 0. In a batch, `item` is [B, 1 + negatives], and column 0 holds the observed item.
"""

import math

import numpy as np
import tensorflow as tf

from ncf_tf.backend import SMALL_LOG
from ncf_tf.data import Histories, Interactions
from ncf_tf.training.sampler import EpochEntries, StackedSampler


def binary_cross_entropy(logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """L = -Σ [y log ŷ + (1 - y) log(1 - ŷ)], where ŷ = sigmoid(logit) (equation 7).

    A term equals softplus(logit) - y * logit, which cannot overflow.
    """
    y = tf.one_hot(0, logits.shape[1])
    return tf.reduce_sum(weight * (tf.nn.softplus(logits) - y * logits))


def bpr(logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """-Σ log sigmoid(the observed item's logit - a negative's) (Rendle et al. 2009)."""
    return tf.reduce_sum(weight[:, 1:] * tf.nn.softplus(logits[:, 1:] - logits[:, :1]))


class SampledNegatives(StackedSampler):
    """Batches of `user` [B], `item` [B, 1 + negatives], the observed pair's `strength` [B], and `weight`.

    An epoch holds every pair once, and the oversampled ones more often. `weight` is that of the
    pair's events, which is 1 unless others were given, and 0 for padding.
    """

    catches_up = True
    grace_steps = 1500  # A model first learns popularity alone.

    def epoch(self, seed: tf.Tensor) -> tf.data.Dataset:
        """Shuffle the pairs, draw their negatives, and cut them into batches, a stack of them at a time."""
        entries = tf.concat([self.entries(seed), self.oversampled.astype(np.int32)], 0)
        order = tf.random.experimental.stateless_shuffle(entries, seed)
        size = self.stack_size * self._positives

        def stack(number: tf.Tensor) -> dict[str, tf.Tensor]:
            rows = tf.cast(number, tf.int32) * size + tf.range(size)
            pairs = tf.gather(self._pairs, tf.gather(order, tf.minimum(rows, self._rows - 1)))
            user, positive, strength, *weights = tf.unstack(pairs, axis=1)
            negatives, has_unseen = self.unseen.draw(user, self.negatives, tf.random.fold_in(seed, number))
            is_real = (rows < self._rows)[:, None]
            weight = tf.concat([is_real, tf.tile(is_real & has_unseen, [1, self.negatives])], 1)
            flat = {
                "user": user,
                "item": tf.concat([positive[:, None], negatives], 1),
                "strength": tf.bitcast(strength, tf.float32),
                "weight": tf.cast(weight, tf.float32)
                * (tf.bitcast(weights[0], tf.float32)[:, None] if weights else 1),
            }
            return {
                name: tf.reshape(x, [self.stack_size, self._positives, *x.shape[1:]])
                for name, x in flat.items()
            }

        return tf.data.Dataset.range(self.stacks).map(stack)

    def prepare(self, log: Interactions) -> None:
        histories, per_pair = self.histories, 1 + self.negatives
        self.unseen = UnseenItems(histories, self.session.jit_compile)
        # Side by side, so that fetching a shuffled pair misses the cache once.
        columns = [histories.users, histories.items]
        columns += [x.view(np.int32) for x in (histories.strengths, histories.weights) if x is not None]
        self._pairs = tf.constant(np.stack(columns, 1), tf.int32)
        self.entries = EpochEntries(histories, self.session.epoch_pairs)
        self._rows = self.entries.count + len(self.oversampled)
        self.count = self._rows * per_pair

        # By default an epoch has about 256 steps. A batch holds whole pairs, each with its negatives.
        # DMF's towers read much of the matrix whatever the batch, so its batches may be larger.
        largest = 2**17 if "user_slot" in self.inputs else 4096
        wanted = self.session.batch_size or int(
            np.clip(2 ** round(math.log2(self.count / 256)), 256, largest)
        )
        self._positives = int(np.clip(round(wanted / per_pair), 1, self._rows))
        self.batch_size = self._positives * per_pair
        self.steps = math.ceil(self._rows / self._positives)
        self.rate_scale = math.sqrt(np.clip(wanted / 256, 1, 64))
        self.prepare_stacks(self._positives)

    @staticmethod
    def activations(log: Interactions, negatives: int, batch_size: int, width: int) -> int:
        return min(batch_size, len(log) * (1 + negatives)) * width


class UnseenItems:
    """Draws uniformly from the items that a user lacks, with no retries.

    If a user's sorted items are s_0, s_1, ..., then s_j - j unseen items lie below s_j. So the r-th
    unseen item is r plus the number of j with s_j - j <= r, which a binary search finds.
    """

    def __init__(self, histories: Histories, jit_compile: bool) -> None:
        places = np.arange(len(histories.items)) - np.repeat(histories.indptr[:-1], histories.lengths)
        self._unseen_below = tf.constant(histories.items - places, tf.int32)
        self._indptr = tf.constant(histories.indptr, tf.int32)
        self._n_items = histories.n_items
        self._stride = tf.constant(2 ** (int(histories.lengths.max()).bit_length() - 1))
        self._search = (
            _compiled_seen_below if jit_compile and len(histories.items) > SMALL_LOG else _seen_below
        )

    def draw(self, users: tf.Tensor, count: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return `count` items for each user, and which users [B, 1] have an unseen item at all."""
        random = tf.random.stateless_uniform([users.shape[0], count], seed, 0, 2**31 - 1, tf.int32)
        start, end = tf.gather(self._indptr, users), tf.gather(self._indptr, users + 1)
        unseen = self._n_items - (end - start)
        rank = random % tf.maximum(unseen, 1)[:, None]
        items = rank + self._search(self._unseen_below, start[:, None], end[:, None], rank, self._stride)
        return tf.minimum(items, self._n_items - 1), unseen[:, None] > 0


def _seen_below(
    unseen_below: tf.Tensor, start: tf.Tensor, end: tf.Tensor, rank: tf.Tensor, stride: tf.Tensor
) -> tf.Tensor:
    def halve(stride: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        probe = tf.minimum(found + stride, end)
        return stride // 2, tf.where(tf.gather(unseen_below, probe - 1) <= rank, probe, found)

    first = (stride, tf.broadcast_to(start, tf.shape(rank)))
    return tf.while_loop(lambda stride, _: stride > 0, halve, first)[1] - start


_compiled_seen_below = tf.function(_seen_below, jit_compile=True, autograph=False)

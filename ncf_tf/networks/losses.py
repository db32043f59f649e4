"""Losses, each summed over a batch. In a batch of pairs, column 0 holds the observed item."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf


def binary_cross_entropy(logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """-Σ y log sigmoid(logit) + (1 - y) log(1 - sigmoid(logit)), with y = 1 for the observed item."""
    labels = tf.one_hot(0, logits.shape[1])
    return tf.reduce_sum(weight * (tf.nn.softplus(logits) - labels * logits))


def bpr(logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """-Σ log sigmoid(the observed item's logit - a negative's) (Rendle et al. 2009)."""
    return tf.reduce_sum(weight[:, 1:] * tf.nn.softplus(logits[:, 1:] - logits[:, :1]))


def softmax_cross_entropy(scores: tf.Tensor, temperature: float, batch: Mapping[str, Any]) -> tf.Tensor:
    """-Σ target * log softmax(scores / temperature + correction + offset), over users and candidates [B, C].

    `correction` [C] is for the chance that a candidate was sampled, and the sparse `offset` takes items out
    of a user's softmax. A user's sparse `target` adds up to their `weight`.
    """
    offset, target = batch["offset"], batch["target"]

    # The gradient is softmax - target. Left to TensorFlow, it would take several more passes over [B, C].
    @tf.custom_gradient
    def loss(scores: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        logits = scores * (1 / temperature) + batch["correction"]
        chances = tf.nn.softmax(tf.sparse.add(logits, offset))
        total = -tf.reduce_sum(target.values * tf.math.log(tf.gather_nd(chances, target.indices) + 1e-37))

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            scale = upstream / temperature
            expected = chances * (scale * batch["weight"][:, None])
            return tf.sparse.add(expected, target.with_values(-scale * target.values))

        return total, gradient

    return loss(scores)

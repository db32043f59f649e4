"""Losses, each summed over a batch. In a batch of pairs, column 0 holds the observed item."""

import tensorflow as tf


def binary_cross_entropy(logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """-Σ y log sigmoid(logit) + (1 - y) log(1 - sigmoid(logit)), with y = 1 for the observed item."""
    labels = tf.one_hot(0, logits.shape[1])
    return tf.reduce_sum(weight * (tf.nn.softplus(logits) - labels * logits))


def bpr(logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """-Σ log sigmoid(the observed item's logit - a negative's) (Rendle et al. 2009)."""
    return tf.reduce_sum(weight[:, 1:] * tf.nn.softplus(logits[:, 1:] - logits[:, :1]))


@tf.function(jit_compile=True)
def softmax_cross_entropy(logits: tf.Tensor, offset: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """-Σ target * log softmax(logits + offset), over users [B] and candidates [C].

    `offset` takes items out of a user's softmax, and corrects for the chance that one was sampled.
    """
    return -tf.reduce_sum(target * tf.nn.log_softmax(logits + offset))

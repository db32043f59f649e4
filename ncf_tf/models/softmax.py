"""The loss of the models that predict one part of a history from another."""

import tensorflow as tf

from ncf_tf.models.base import Batch


def softmax_loss(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Return -Σ target * log softmax(logits + offset), over users [B] and candidates [C].

    `offset` takes items out of a user's softmax, and corrects for the chance that one was sampled.
    """
    return _cross_entropy(logits, batch["offset"], batch["target"])


@tf.function(jit_compile=True)
def _cross_entropy(logits: tf.Tensor, offset: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(target * tf.nn.log_softmax(logits + offset))

"""The contract of a first stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from ncf_tf.scoring import Users


class Search(NamedTuple):
    """What a retriever has found for a batch of B users."""

    items: tf.Tensor
    """[B, C], int32: candidates. One may be there twice."""
    scores: tf.Tensor
    """[B, C]: the scorer's own."""
    scores_of: Callable[[tf.Tensor], tf.Tensor]
    """Any other items [B, G] -> their scores."""
    moments: Callable[[], tuple[tf.Tensor, tf.Tensor]]
    """The mean and the variance, [B], of each user's scores over all items."""


class Retriever(ABC):
    """Like a scorer, it uses only stock operations."""

    @abstractmethod
    def search(self, users: Users, count: tf.Tensor, effort: tf.Tensor) -> Search:
        """Look for each user's best `count` items. An `effort` of 2 looks twice as far as one of 1."""

    @abstractmethod
    def row_cost(self, effort: tf.Tensor, longest: tf.Tensor) -> tf.Tensor:
        """About how many values a search holds for a user, whose history has at most `longest` items."""

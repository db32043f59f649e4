"""The contract of a first stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ncf_tf.scoring import Users


class Effort(NamedTuple):
    """How far an approximate search looks. Numbers, or variables that hold them."""

    pages: Any
    """Of a clustered index, to be read."""
    spare: Any
    """Items to be scored exactly, beyond those asked for."""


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
    def search(self, users: Users, count: tf.Tensor, effort: Effort) -> Search:
        """Look for each user's best `count` items."""

    @abstractmethod
    def row_cost(self, effort: Effort, longest: tf.Tensor) -> tf.Tensor:
        """About how many values a search holds for a user, whose history has at most `longest` items."""

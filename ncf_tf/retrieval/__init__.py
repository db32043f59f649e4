"""The first of two stages: a few candidates from a large catalogue, without scoring all of it."""

from ncf_tf.retrieval.base import Effort, Retriever, Search
from ncf_tf.retrieval.choice import retriever_for

__all__ = ["Effort", "Retriever", "Search", "retriever_for"]

"""Ranks, metrics, baselines, the verdict and the report. A model is only a function that scores users."""

from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.intervals import Interval, paired_difference
from ncf_tf.evaluation.metrics import Ranking
from ncf_tf.evaluation.ranking import PairScorer, Scorer, rank_full, rank_sampled
from ncf_tf.evaluation.validation import validation_holdout

__all__ = [
    "Holdout",
    "Interval",
    "PairScorer",
    "Ranking",
    "Scorer",
    "paired_difference",
    "rank_full",
    "rank_sampled",
    "validation_holdout",
]

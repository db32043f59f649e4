"""Ranks, metrics, the verdict and the report. A model is only a function that scores users."""

from ncf_tf.evaluation.assessment import Assessment, Baseline
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.intervals import Interval, paired_difference
from ncf_tf.evaluation.metrics import Ranking
from ncf_tf.evaluation.ranking import PairScorer, Scorer, rank_full, rank_sampled
from ncf_tf.evaluation.report import Example, render_report
from ncf_tf.evaluation.validation import validation_holdout

__all__ = [
    "Assessment",
    "Baseline",
    "Example",
    "Holdout",
    "Interval",
    "PairScorer",
    "Ranking",
    "Scorer",
    "paired_difference",
    "rank_full",
    "rank_sampled",
    "render_report",
    "validation_holdout",
]

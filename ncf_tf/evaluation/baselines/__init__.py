"""Simple recommenders that a model has to beat."""

from ncf_tf.evaluation.baselines.fitting import BASELINES, Baseline, check_baselines, fit_baselines

__all__ = ["BASELINES", "Baseline", "check_baselines", "fit_baselines"]

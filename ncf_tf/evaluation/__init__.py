"""Held-out ranks, the verdict and the report. Here a model is only a function that scores users."""

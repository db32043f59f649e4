"""Whole jobs, from a log to a run folder and an export."""

"""Runs and export folders on disk, and how they change. Start with `run.py`."""

"""Runs and export folders on disk, and the one road by which they change."""

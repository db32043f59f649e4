"""Errors, settings, atomic writes and progress notes, which every other part uses."""

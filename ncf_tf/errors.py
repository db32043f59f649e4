"""Errors that a user can put right. The command line prints them as one message, with no traceback."""

from collections.abc import Sequence
from typing import Any


class NcfError(Exception):
    """Base of every error whose message names a cause and a remedy."""


class DataError(NcfError, ValueError):
    """The interactions cannot be read or used."""


class NoEventsError(DataError):
    """A source is well formed, but holds no event that counts."""


class SettingsError(NcfError, ValueError):
    """A setting is unknown, out of range or at odds with another."""


class TrainingError(NcfError, RuntimeError):
    """Training or scoring cannot go on."""


class LowMemoryError(TrainingError):
    """A job needs more memory than is free just now."""


class RunError(NcfError, RuntimeError):
    """A run folder or an export cannot be read or written."""


class RefusedError(RunError):
    """A model was not published, to protect the live version. `force` overrides it."""

    checks: Sequence[Any] = ()
    """What the gate found, if it was the gate that refused."""

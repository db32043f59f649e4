"""Progress bars and notes, all on standard error."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track as rich_track

T = TypeVar("T")

logger = logging.getLogger("ncf_tf")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the steps under a bar that vanishes at the end. A pipe or a log file gets no bar."""
    if console.is_terminal:
        steps = rich_track(steps, escape(description), total, console=console, transient=True)
    yield from steps

"""Work on several cores. NumPy and SciPy let other threads run while they compute."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

THREADS = min(os.cpu_count() or 1, 8)


def in_threads(work: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """Like `map`. Only one result for each thread is in memory at a time."""
    parts = iter(parts)
    with ThreadPoolExecutor(THREADS) as pool:
        while some := list(islice(parts, THREADS)):
            yield from pool.map(work, some)

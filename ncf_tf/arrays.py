"""Array types, index arithmetic, and how large work is divided into blocks, samples and threads."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
Floats = NDArray[np.floating]
Bools = NDArray[np.bool_]

NONE = np.empty(0, np.int32)
BLOCK = 2**22
"""Values in memory at once: enough to fill the cores, and few enough to stay in their cache."""
LARGE_CATALOGUE = 20_000


def row_entries(indptr: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Return, for every entry of the chosen CSR rows, its row's place in `rows` and its own position."""
    starts = indptr[rows]
    lengths = indptr[rows + 1] - starts
    places = np.repeat(np.arange(len(rows)), lengths)
    return places, np.arange(len(places)) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def best_columns(scores: Floats, k: int) -> Ints:
    """[B, min(k, N)]: the columns of each row's k highest scores, in no order."""
    rows, width = scores.shape
    depth = int((width / k) ** 0.5)
    if depth < 4:
        return np.argpartition(scores, -min(k, width), 1)[:, -k:]
    # The best k lie in the k groups of columns with the highest maxima, and a maximum is quick to find.
    groups = width // depth
    highest = scores[:, : groups * depth].reshape(rows, depth, groups).max(1)
    chosen = np.argpartition(highest, -k, 1)[:, -k:, None] + groups * np.arange(depth)
    rest = np.broadcast_to(np.arange(groups * depth, width), (rows, width - groups * depth))
    columns = np.hstack([chosen.reshape(rows, k * depth), rest])
    return np.take_along_axis(
        columns, np.argpartition(np.take_along_axis(scores, columns, 1), -k, 1)[:, -k:], 1
    )


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The same arrays with `prefix` before each name, to be saved beside others."""
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `prefixed`, and leave out the arrays with other names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


_SHARED: WeakValueDictionary[tuple[Any, int], Any] = WeakValueDictionary()
Part = TypeVar("Part")
Result = TypeVar("Result")
THREADS = min(os.cpu_count() or 1, 8)


def in_threads(work: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """Like `map`. Only one result for each thread is in memory at a time."""
    parts = iter(parts)
    with ThreadPoolExecutor(THREADS) as pool:
        while some := list(islice(parts, THREADS)):
            yield from pool.map(work, some)


def rows_per_block(cost: int) -> int:
    """How many rows to take at once, if each holds `cost` values. Every loop over blocks goes by this."""
    return max(1, BLOCK // max(cost, 1))


def blocks(rows: int, cost: int) -> list[slice]:
    """Divide `rows` rows of `cost` values each into blocks. No rows make one empty block."""
    size = rows_per_block(cost)
    return [slice(start, min(start + size, rows)) for start in range(0, max(rows, 1), size)]


def sample_size(n_items: int, fewest: int, most: int) -> int:
    """How many users to rank all items for: `most`, and fewer in proportion where the catalogue is large."""
    return int(np.clip(most * LARGE_CATALOGUE // n_items, fewest, most))


def shared(make: Callable[[Part], Result], source: Part) -> Result:
    """`make(source)`, or the same object again for as long as anyone holds it."""
    made: Any = _SHARED.get((make, id(source)))
    if made is None:
        made = _SHARED[make, id(source)] = make(source)
        made.source = source  # While the source lives, no other can have its id.
    return made

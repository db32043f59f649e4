"""Array types, and the index arithmetic on compressed rows that several layers share."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
Floats = NDArray[np.floating]
Bools = NDArray[np.bool_]

NONE = np.empty(0, np.int32)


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
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `prefixed`, and leave out the arrays with other names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

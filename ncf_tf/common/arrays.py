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


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `prefixed`, and leave out the arrays with other names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

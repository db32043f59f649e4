"""Items as vectors: TF-IDF of their categories, words and bands of numbers, and any vectors of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.arrays import Floats, Ints, blocks
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.cells import unpacked

WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{2,}"
"""Chinese and Japanese have no spaces, so there each character counts as a word."""
LONGEST_TEXT = 500
FULL_WEIGHT_WORDS = 8
"""More words share the weight of this many. A long description would otherwise drown the categories."""
BANDS = 8
LONGEST_VECTOR = 64
"""A longer one is projected on its main directions, so that it costs about what a description does."""


@dataclass(frozen=True, eq=False)
class Features:
    """What items are like, so that the dot product of two rows is their similarity."""

    matrix: sparse.csr_array
    """[items, features], float32. A row has length 1, or is empty. Only vectors have negative entries."""
    names: pd.Index
    """Of the first features, the terms: such as "brand=acme", or a bare word. The vectors follow."""


class _Terms(NamedTuple):
    """Entries of the matrix."""

    items: Ints
    codes: Ints
    """Places in `names`."""
    names: pd.Index
    weights: Floats

    def keys(self, all_names: pd.Index) -> Ints:
        """One number for each item and term, so that a term counts once however often an item has it."""
        return self.items * np.int64(len(all_names)) + all_names.get_indexer(self.names)[self.codes]


def features_of(ids: pd.Index, catalogue: Catalogue | None, titles: Mapping[str, str]) -> Features | None:
    """All of an item's terms count as much as each of its vectors. None if nothing tells any items apart."""
    terms, names = _tf_idf(list(_terms(ids, catalogue, titles)), len(ids))
    columns = [catalogue.cells[name] for name in catalogue.of_kind("vector")] if catalogue else []
    vectors = [_vectors(cells, ids) for cells in columns]
    matrix = _of_length_one(sparse.hstack([terms, *vectors], "csr")) if vectors else terms
    return Features(matrix.astype(np.float32).sorted_indices(), names) if matrix.nnz else None


def _tf_idf(found: list[_Terms], n_items: int) -> tuple[sparse.csr_array, pd.Index]:
    """A term weighs log(items / items that have it)."""
    names = pd.Index([], dtype="str").append([part.names for part in found]).unique().sort_values()
    if not len(names):
        return sparse.csr_array((n_items, 0)), names
    keys = np.concatenate([part.keys(names) for part in found])
    keys, first = np.unique(keys, return_index=True)
    items, codes = np.divmod(keys, len(names))
    holders = np.bincount(codes, minlength=len(names))
    # What one item alone has makes it like no other.
    useful = (holders > 1) & (holders < n_items)
    weights = np.concatenate([part.weights for part in found])[first] * np.log(n_items / holders)[codes]
    matrix = sparse.csr_array((weights, (items, codes)), (n_items, len(names)))
    return _of_length_one(matrix[:, useful]), names[useful]


def _of_length_one(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.data /= np.repeat(np.sqrt((matrix * matrix).sum(1)), np.diff(matrix.indptr))
    return matrix


def _terms(ids: pd.Index, catalogue: Catalogue | None, titles: Mapping[str, str]) -> Iterator[_Terms]:
    if titles:
        yield from _words(pd.Series(titles, dtype="str").reindex(ids).dropna(), ids)
    if catalogue is None:
        return
    for name, kind in catalogue.kinds.items():
        if kind == "text":
            yield from _words(catalogue.cells[name], ids)
        elif kind in ("category", "list"):
            values = catalogue.values(name, ancestors=True).str.lower()
            yield _entries(f"{name.lower()}=" + values.set_axis(catalogue.ids[values.index]), ids)
        elif kind in ("number", "launch date"):
            # Two sets of bands, half a band apart, so that near numbers always share one.
            places = catalogue.numbers[name].dropna().rank(pct=True) * BANDS
            for shift in (0, 0.5):
                bands = (np.ceil(places + shift) - shift).astype("str")
                yield _entries(f"{name.lower()}<" + bands, ids, 0.5**0.5)


def _words(texts: pd.Series, ids: pd.Index) -> Iterator[_Terms]:
    for rows in blocks(len(texts), cost=LONGEST_TEXT):
        block = texts.iloc[rows]
        words = block.str.slice(0, LONGEST_TEXT).str.lower().str.findall(WORD)
        counts = words.map(len).to_numpy(int)
        weights = np.sqrt(FULL_WEIGHT_WORDS / np.maximum(counts, FULL_WEIGHT_WORDS))
        codes, names = pd.factorize(np.array([word for each in words for word in each], object))
        items = np.repeat(ids.get_indexer(block.index).astype(np.int32), counts)
        yield _Terms(items, codes.astype(np.int32), pd.Index(names, dtype="str"), np.repeat(weights, counts))


def _entries(terms: pd.Series, ids: pd.Index, weight: float = 1.0) -> _Terms:
    codes, names = pd.factorize(terms.astype("str"))
    return _Terms(ids.get_indexer(terms.index), codes, names, np.full(len(terms), weight))


def _vectors(cells: pd.Series, ids: pd.Index) -> sparse.csr_array:
    filled = cells[cells != ""]
    vectors = unpacked(filled) if len(filled) else np.zeros((0, 0), np.float32)
    if vectors.shape[1] > LONGEST_VECTOR:
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -LONGEST_VECTOR:]
    placed = np.zeros((len(ids), vectors.shape[1]))
    placed[ids.get_indexer(filled.index)] = vectors
    return _of_length_one(sparse.csr_array(placed[:, placed.any(0)]))

"""Items as TF-IDF vectors: of their categories, the words of their text, and bands of their numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ncf_tf.data.catalogue import Catalogue

WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{2,}"
"""Chinese and Japanese have no spaces, so there each character counts as a word."""
LONGEST_TEXT, FULL_WEIGHT_WORDS = 500, 8
BANDS = 8


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    matrix: sparse.csr_array
    """[items, features], float32. A row has length 1, or is empty."""
    names: pd.Index
    """Such as "brand=acme", or a bare word."""


def item_features(
    ids: pd.Index, catalogue: Catalogue | None, titles: Mapping[str, str]
) -> ItemFeatures | None:
    """A feature weighs log(items / items that have it). None if no feature tells any items apart."""
    found = list(_terms(ids, catalogue, titles))
    if not found:
        return None
    terms = pd.concat(found, ignore_index=True).drop_duplicates(["item", "term"])
    codes, names = pd.factorize(terms["term"], sort=True)
    holders = np.bincount(codes, minlength=len(names))
    # What one item alone has makes it like no other.
    useful = (holders > 1) & (holders < len(ids))
    if not useful.any():
        return None
    weights = terms["weight"].to_numpy() * np.log(len(ids) / holders)[codes]
    matrix = sparse.csr_array((weights, (terms["item"], codes)), (len(ids), len(names)))[:, useful]
    lengths = np.sqrt((matrix * matrix).sum(1))
    matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
    return ItemFeatures(matrix.astype(np.float32).sorted_indices(), pd.Index(names)[useful])


def _terms(ids: pd.Index, catalogue: Catalogue | None, titles: Mapping[str, str]) -> Iterator[pd.DataFrame]:
    if titles:
        yield _words(pd.Series(titles, dtype="str").reindex(ids).dropna(), ids)
    if catalogue is None:
        return
    for name, kind in catalogue.kinds.items():
        if kind == "text":
            yield _words(catalogue.cells[name], ids)
        elif kind == "category":
            values = catalogue.values(name).str.lower()
            yield _frame(f"{name.lower()}=" + values.set_axis(catalogue.ids[values.index]), ids)
        elif name in catalogue.numbers:
            # Two sets of bands, half a band apart, so that near numbers always share one.
            places = catalogue.numbers[name].dropna().rank(pct=True) * BANDS
            for shift in (0, 0.5):
                bands = (np.ceil(places + shift) - shift).astype("str")
                yield _frame(f"{name.lower()}<" + bands, ids, 0.5**0.5)


def _words(texts: pd.Series, ids: pd.Index) -> pd.DataFrame:
    words = texts.str.slice(0, LONGEST_TEXT).str.lower().str.findall(WORD)
    # A long description would otherwise drown the item's categories.
    counts = words.map(len).to_numpy(int)
    weights = np.repeat(np.sqrt(FULL_WEIGHT_WORDS / np.maximum(counts, FULL_WEIGHT_WORDS)), counts)
    return _frame(words.explode().dropna(), ids, weights)


def _frame(terms: pd.Series, ids: pd.Index, weight: np.ndarray | float = 1.0) -> pd.DataFrame:
    return pd.DataFrame(
        {"item": ids.get_indexer(terms.index), "term": terms.astype("str").array, "weight": weight}
    )

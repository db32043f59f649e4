"""Readable names for items."""

import numpy as np
import pandas as pd

from ncf_tf.common.arrays import Bools, Ints
from ncf_tf.common.errors import DataError
from ncf_tf.data.ids import as_ids
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.reading.columns import find_column, names_among
from ncf_tf.reading.names import is_named, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import File, Table, open_frame, open_table
from ncf_tf.reading.tables.files import beside


def read_titles(source: File | pd.DataFrame, options: ReadOptions) -> dict[str, str]:
    """Read a table of item ids and titles: columns with usual names, or else the first two."""
    named = names_among({role: column for role, column in options.columns.items() if role == "item"})
    if isinstance(source, pd.DataFrame):
        table = open_frame(source)
    else:
        table = open_table(
            source,
            ReadOptions(encoding=_encoding(source) or options.encoding, quotes=options.quotes),
            [*named, "id", "name"],
        )
    if table.width < 2 or not table.sample:
        raise DataError(f"{table.name} needs rows of an item id and its title, to serve as --titles.")
    item, title = _positions(table, named)
    columns = table.read([item, title])
    ids, titles = as_ids(columns[item]), columns[title].astype("str").fillna("").str.strip()
    return {item_id: text for item_id, text in zip(ids, titles, strict=True) if item_id and text}


def commonest_titles(
    item_ids: pd.Index, items: Ints, texts: pd.Index, codes: Ints, keep: Bools
) -> dict[str, str]:
    """Each item's most frequent title in a log; of equals, the first in the alphabet."""
    texts, codes = sort_ids(texts, codes)
    keep = keep & np.asarray(texts != "")[codes]
    pairs, counts = np.unique(items[keep].astype(np.int64) * len(texts) + codes[keep], return_counts=True)
    # The later of two entries wins in a dict, so the best come last.
    item, title = np.divmod(pairs[np.argsort(-counts, kind="stable")[::-1]], len(texts))
    return dict(zip(item_ids[item].tolist(), texts[title].tolist(), strict=True))


def _encoding(file: File) -> str | None:
    """The old MovieLens releases are Latin-1, but for the 10M one, which alone has tags.dat."""
    if file.name == "u.item" or (file.name == "movies.dat" and not beside(file, "tags.dat").exists()):
        return "latin-1"
    return None


def _positions(table: Table, named: list[str]) -> tuple[int, int]:
    names = table.header or []
    asked = [at for name in named if (at := find_column(table, "item", name)) is not None]
    titles = recognise("title", names) or [at for at, name in enumerate(names) if is_named(name, "name")]
    titles = [at for at in titles if at not in asked][:1]
    others = ["" if at in titles else name for at, name in enumerate(names)]
    bare = [at for at, name in enumerate(others) if is_named(name, "id")]
    item = (asked or recognise("item", others) or bare or [int(titles == [0])])[0]
    return item, (titles or [int(item == 0)])[0]

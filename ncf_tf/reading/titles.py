"""Readable names for items."""

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data.ids import as_ids
from ncf_tf.reading.catalogues import open_items
from ncf_tf.reading.columns import find_column, names_among
from ncf_tf.reading.names import is_named, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import File, Table


def read_titles(source: File | pd.DataFrame, options: ReadOptions) -> dict[str, str]:
    """Read a table of item ids and titles: columns with usual names, or else the first two."""
    named = names_among({role: column for role, column in options.columns.items() if role == "item"})
    table = open_items(source, options, named)
    if table.width < 2 or not table.sample:
        raise DataError(f"{table.name} needs rows of an item id and its title, to serve as --titles.")
    item, title = _positions(table, named)
    columns = table.read([item, title])
    ids, titles = as_ids(columns[item]), columns[title].astype("str").fillna("").str.strip()
    return {item_id: text for item_id, text in zip(ids, titles, strict=True) if item_id and text}


def _positions(table: Table, named: list[str]) -> tuple[int, int]:
    names = table.header or []
    asked = [at for name in named if (at := find_column(table, "item", name)) is not None]
    titles = recognise("title", names) or [at for at, name in enumerate(names) if is_named(name, "name")]
    titles = [at for at in titles if at not in asked][:1]
    others = ["" if at in titles else name for at, name in enumerate(names)]
    bare = [at for at, name in enumerate(others) if is_named(name, "id")]
    item = (asked or recognise("item", others) or bare or [int(titles == [0])])[0]
    return item, (titles or [int(item == 0)])[0]

"""Tables of users or of orders, rewritten so that each row is a whole event."""

from dataclasses import replace

import pandas as pd

from ncf_tf.data.ids import as_ids
from ncf_tf.data.numerals import tidy
from ncf_tf.errors import DataError
from ncf_tf.reading.columns import find_column
from ncf_tf.reading.names import TOTALS, is_named, plain, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import Table, open_frame


def users_first(frame: pd.DataFrame) -> pd.DataFrame:
    """A pivot table has its users in the index, unless that has been reset."""
    reset = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    if frame.empty or recognise("user", as_ids(frame.columns)) or (reset and frame.iloc[:, 0].is_unique):
        return frame
    return frame.rename_axis("user").reset_index()


def as_events(table: Table, options: ReadOptions) -> Table:
    """In a matrix a column is an item and a cell its rating. In lists each cell is an item."""
    names, matrix = as_ids(table.header or range(table.width)), options.layout == "matrix"
    if matrix and pd.Index(filter(None, names)).has_duplicates:
        raise DataError(f"The first row of {table.name} must name each item once, for --layout matrix.")
    asked = find_column(table, "user", options.columns.get("user", "none"))
    columns = table.read(range(table.width))
    users = columns.pop([*recognise("user", names), 0][0] if asked is None else asked)
    # A pivot table ends in a row and a column of totals.
    if matrix and is_named(names[-1], TOTALS):
        columns.pop(table.width - 1, None)
    if matrix and len(users) and is_named(str(users.iloc[-1]), TOTALS):
        columns = {at: cells.iloc[:-1] for at, cells in columns.items()}
    nothing = ["", *(["0", "0.0", "0,0", "0.00", "False", 0] if matrix and options.unrated != "none" else [])]
    filled = {at: cells[cells.notna() & ~cells.isin(nothing)] for at, cells in columns.items()}
    cells = pd.concat(filled or {0: users[:0]})
    places, rows = (cells.index.get_level_values(level) for level in (0, 1))
    values = {"item": pd.Index(names)[places], "rating": cells.array} if matrix else {"item": cells.array}
    frame = pd.DataFrame({"user": users.array[rows.to_numpy()], **values})
    if matrix:
        frame = frame[(tidy(pd.Index(frame["rating"])) != "").to_numpy()]
    notes = [*table.notes, "Each filled cell counts as a row."]
    return replace(open_frame(frame, table.name), notes=notes, separator=table.separator)


def as_order_lines(table: Table) -> Table:
    """In Shopify's export, only an order's first line says that it was cancelled or refunded."""
    names = list(map(plain, table.header or ()))
    if not ({"name", "lineitemname", "lineitemquantity"} <= set(names) and table.sample):
        return table
    frame = pd.DataFrame(table.read(range(table.width))).set_axis(names, axis=1)
    said = frame.reindex(columns=["cancelledat", "financialstatus"]).astype("str").fillna("")
    undone = (said["cancelledat"] != "") | said["financialstatus"].str.lower().isin(["refunded", "voided"])
    kinds = undone.groupby(frame["name"]).transform("any").map({True: "cancelled", False: "purchase"})
    for name in {"email", "createdat"} & set(names):
        frame[name] = frame[name].mask(frame[name] == "").groupby(frame["name"]).ffill()
    frame = frame.set_axis(table.header or [], axis=1).assign(event_type=kinds)
    return replace(open_frame(frame, table.name), notes=table.notes, separator=table.separator)

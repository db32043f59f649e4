"""Tables with a row for each user, rewritten with a row for each event."""

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data.ids import as_ids
from ncf_tf.reading.columns import find_column
from ncf_tf.reading.names import recognise
from ncf_tf.reading.numerals import tidy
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
    parts = []
    for at, cells in columns.items():
        if matrix:
            empty = "" if options.unrated == "none" else "|0([.,]0*)?|False"
            cells = cells[~tidy(pd.Index(cells)).str.fullmatch(empty).to_numpy()]
            parts.append(pd.DataFrame({"user": users[cells.index], "item": names[at], "rating": cells}))
        else:
            parts.append(pd.DataFrame({"user": users, "item": cells})[cells.notna() & (cells != "")])
    events = open_frame(pd.concat(parts) if parts else pd.DataFrame(), table.name)
    notes = [*table.notes, "Each filled cell counts as a row."]
    return Table(table.name, events.header, events.sample, events.read, notes, table.separator)

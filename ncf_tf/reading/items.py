"""The one reader of tables of items: it finds their ids, and gives variants what their product says."""

from collections.abc import Collection
from functools import cache
from typing import Any

import pandas as pd

from ncf_tf.data.cells import dates, joined
from ncf_tf.data.ids import as_text
from ncf_tf.data.matching import respelled
from ncf_tf.data.numerals import MISSING, BadValue
from ncf_tf.errors import DataError
from ncf_tf.reading import movielens
from ncf_tf.reading.columns import find_column
from ncf_tf.reading.names import PARENTS, PROPERTIES, is_named, plain, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.rows import as_written
from ncf_tf.reading.tables import File, Table, open_frame, open_table

MOST_ITEMS, MOST_COLUMNS, MOST_CELLS = 10_000_000, 500, 100_000_000
_SHOWN = "published|visibility.*|status"


def read_items(
    source: File | pd.DataFrame, options: ReadOptions, named: Collection[str]
) -> tuple[Table, pd.DataFrame]:
    """Return the table, and all its cells as stripped text, by position. `named` may be in its header."""
    if isinstance(source, pd.DataFrame):
        table = open_frame(source)
    else:
        own = ReadOptions(encoding=movielens.encoding(source) or options.encoding, quotes=options.quotes)
        table = movielens.with_header(source, open_table(source, own, [*named, "id", "name"]))
    _check_size(table.name, len(table.read([0])[0]), table.width)
    columns = {}
    for at, cells in table.read(range(table.width)).items():
        if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.StringDtype):
            cells = cells.astype(object).map(as_written)
        columns[at] = pd.Series(as_text(pd.Index(cells))).fillna("")
    return table, pd.DataFrame(columns)


def _check_size(name: str, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(f"{name} has over {MOST_COLUMNS} columns or nested keys. Keep the main ones.")
    if rows > MOST_ITEMS or rows * columns > MOST_CELLS:
        raise DataError(
            f"{name} has over {MOST_ITEMS:,} rows or {MOST_CELLS:,} cells. Keep what is on offer."
        )


def id_column(table: Table, cells: pd.DataFrame, known: pd.Index, named: Collection[str]) -> int | None:
    """Which column of `cells` holds the items, by its name and by the `known` ids. None if in doubt."""

    @cache
    def matches(at: int) -> float:
        filled = cells[at][cells[at] != ""]
        distinct = pd.Index(filled.unique())
        return known.isin(respelled(distinct, known)).sum() * len(distinct) / max(len(filled), 1)

    places: list[Any] = list(cells.columns)
    header = [name if at in places else "" for at, name in enumerate(table.header or ())]
    titles = recognise("title", header)
    sure = [at for name in named if (at := find_column(table, "item", name)) is not None and at in places]
    sure += recognise("item", ["" if at in titles else name for at, name in enumerate(header)])
    likely = sure + [at for at, name in enumerate(header) if is_named(name, "id|ref|handle")]
    # A column of stock or ranks may hold some ids by chance, so it must hold far more than a named one.
    least = 2 * max(map(matches, likely), default=0)
    rivals = likely + titles if any(map(matches, sure)) else places
    rivals = [at for at in rivals if matches(at) > max(least / 2, len(known) / 2 if likely else 0)]
    best = [at for at in rivals if matches(at) == max(map(matches, rivals)) > least]
    found = best or sorted(likely, key=lambda at: matches(at) < least / 4)[:1] or places
    return found[0] if found and all(cells[at].equals(cells[found[0]]) for at in found[1:]) else None


def title_column(names: pd.Index) -> str | None:
    named = [name for name in names if is_named(name, "name")]
    found = [names[at] for at in recognise("title", names.tolist())]
    ranked = named + found if found and "description" in plain(found[0]) else found + named
    return next(iter(ranked), None)


def records(
    cells: pd.DataFrame, key: str, known: pd.Index, is_update: bool, day_first: bool | None
) -> pd.DataFrame:
    """The rows of `cells`, whose columns have names, each whole by itself and indexed by its id in `key`."""
    for name in cells.columns.drop(key):
        cells[name] = cells[name].mask(cells[name].str.lower().isin(MISSING), "")
    cells = _from_properties(cells, key, day_first)
    parents, are_variants = _parents(cells, key, is_update)
    own = [name for name in cells.columns if name == key or is_named(name, "(variant|option).*")]
    inherited = cells.loc[parents].set_axis(parents.index).drop(columns=own)
    # A variant is hidden with its product, whatever its own row says.
    hides = inherited.isin(["0", "-1", "hidden", "draft"]) & inherited.columns.str.fullmatch(
        _SHOWN, case=False
    )
    cells.update(inherited.where(hides | (cells.loc[parents.index, inherited.columns] == "")))
    if not are_variants and not known.isin(cells[key][parents]).any():
        cells = cells.drop(parents.unique())
    elif not are_variants and not known.isin(cells[key][parents.index]).any():
        # The log goes by products, so their variants are further rows of theirs.
        cells.loc[parents.index, key] = cells[key][parents].array
        cells = cells[::-1]
    return cells.set_index(key).rename_axis(None)


def _from_properties(cells: pd.DataFrame, key: str, day_first: bool | None) -> pd.DataFrame:
    """A row for each property of an item, where the latest value stands, becomes a column for each."""
    names = [name for name in cells.columns if is_named(name, f"{PROPERTIES}(name|key|code)?|key")][:1]
    values = [name for name in cells.columns if is_named(name, f"{PROPERTIES}?value")][:1]
    if not (names and values):
        return cells
    _check_size("The catalogue", cells[key].nunique(), cells[names[0]].nunique())
    if times := cells.columns[recognise("time", cells.columns.tolist())[:1]].tolist():
        try:
            when = pd.Series(dates(cells[times[0]], day_first)[0]).fillna(0)
        except BadValue as error:
            raise DataError(f"{cells[times[0]][error.place][:60]!r} in {times[0]!r} {error}.") from None
        cells = cells[when == when.groupby([cells[key], cells[names[0]]]).transform("max")]
    wide = joined(cells[values[0]], [cells[key], cells[names[0]]]).unstack(fill_value="")
    others = cells.drop(columns=names + values + times).drop_duplicates(ignore_index=True)
    return others.join(wide.drop(columns="", errors="ignore"), key, suffixes=("", "_"))


def _parents(cells: pd.DataFrame, key: str, is_update: bool) -> tuple[pd.Series, bool]:
    """Return each variant's product's row, and whether that row is a variant too."""
    rows, title = cells.index.to_series(), title_column(cells.columns)
    for name, column in cells.items():
        if name != key and is_named(str(name), PARENTS):  # As in WooCommerce's export.
            asked = column[~column.isin(["", "0"])].str.removeprefix("id:").str.removesuffix(".0")
            ids = pd.concat(
                [cells[c].drop(asked.index) for c in cells.columns if c == key or is_named(c, "id|sku")]
            )
            ids = ids.str.removesuffix(".0").drop_duplicates()
            found = asked.map(pd.Series(ids.index, ids))
            if is_update and (cells.loc[found.index[found.isna()]] == "").any(axis=None):
                raise DataError(f"A variant's empty cells are its {name}'s, so give that row too.")
            if found.count() > len(asked) / 2:
                return found.dropna().astype(int), False
        if is_named(str(name), "(item|row)(type)?") and column.str.lower().isin(["variant", "sku"]).any():
            products = rows.where(column.str.lower() == "product").ffill()  # As in BigCommerce's.
            return products[products < rows].astype(int), False
    for name in cells.columns[(cells != "").all()]:  # As in Shopify's, where only a first row has a title.
        later = cells[name].duplicated()
        untitled = (
            title
            and later.any()
            and (cells[title][~later] != "").all()
            and (cells[title][later] == "").mean() > 0.5
        )
        if untitled or is_named(name, ".*handle(id)?"):
            return rows.groupby(cells[name]).transform("first")[later], True
    return rows[:0], True

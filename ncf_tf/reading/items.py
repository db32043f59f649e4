"""The one reader of tables of items: it finds their ids, and gives variants what their product says."""

from collections.abc import Collection
from functools import cache
from typing import Any

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data.cells import dates
from ncf_tf.data.ids import as_text
from ncf_tf.data.matching import respelled
from ncf_tf.data.numerals import MISSING
from ncf_tf.reading import movielens
from ncf_tf.reading.columns import find_column
from ncf_tf.reading.names import PARENTS, PRODUCT_KEYS, PROPERTIES, is_named, plain, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.rows import as_written
from ncf_tf.reading.tables import File, Table, open_frame, open_table

MOST_ITEMS, MOST_COLUMNS, MOST_CELLS = 10_000_000, 500, 100_000_000


def read_items(
    source: File | pd.DataFrame, options: ReadOptions, named: Collection[str], limited: bool = True
) -> tuple[Table, pd.DataFrame]:
    """Return the table, and all its cells as stripped text, by position. `named` may be in its header."""
    if isinstance(source, pd.DataFrame):
        table = open_frame(source)
    else:
        own = ReadOptions(encoding=movielens.encoding(source) or options.encoding, quotes=options.quotes)
        table = movielens.with_header(source, open_table(source, own, [*named, "id", "name"]))
    _check_size(table.name, len(table.read([0])[0]) if limited else 0, table.width)
    columns = {}
    for at, cells in table.read(range(table.width)).items():
        if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.StringDtype):
            cells = cells.astype(object).map(as_written)
        columns[at] = pd.Series(as_text(pd.Index(cells))).fillna("")
    return table, pd.DataFrame(columns)


def _check_size(name: str, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows > MOST_ITEMS or rows * columns > MOST_CELLS:
        raise DataError(
            f"{name} has over {MOST_COLUMNS} columns, {MOST_ITEMS:,} rows or {MOST_CELLS:,} cells. "
            "Keep what is on offer, and what describes it best."
        )


def id_column(
    table: Table,
    cells: pd.DataFrame,
    known: pd.Index,
    named: Collection[str],
    role: str = "item",
    guess: bool = True,
) -> int:
    """Of the columns of `cells` that are named like an id, or else of all, the one with most `known` ids.

    With `guess`, an only column needs neither.
    """

    @cache
    def matches(at: int) -> float:
        filled = cells[at][cells[at] != ""]
        distinct = pd.Index(filled.unique())
        return known.isin(respelled(distinct, known)).sum() * len(distinct) / max(len(filled), 1)

    places: list[Any] = list(cells.columns)
    header = [name if at in places else "" for at, name in enumerate(table.header or ())]
    likely = [at for name in named if (at := find_column(table, role, name)) is not None and at in places]
    likely += [at for at, name in enumerate(header) if is_named(name, "id")] + recognise(role, header)
    likely += [at for at, name in enumerate(header) if is_named(name, "ref|code|handle")]
    best = max(map(matches, likely), default=0)
    # A column of stock or prices may hold a few of the ids by chance.
    enough = max(2 * best, len(known) / 2) if likely else 0
    others = [] if best > len(known) / 2 else [at for at in places if matches(at) > enough]
    found = [at for at in others if matches(at) == max(map(matches, others))]
    # A title is an id only where the log's items are titles.
    likely = [at for at in likely if matches(at) == best and (best or not recognise("title", [header[at]]))]
    found = found or likely[:1] or places * guess
    if not found or any(not cells[at].equals(cells[found[0]]) for at in found[1:]):
        example = f" The log's are like {known[0]!r}." if len(known) else ""
        raise DataError(
            f"Cannot tell which column of {table.name} holds the {role}s.{example} "
            f"Call it {[*named, f'{role}_id'][0]!r} or, in a catalogue, name it with --items-id-col."
        )
    return found[0]


def title_column(names: pd.Index) -> str | None:
    named = [name for name in names if is_named(name, "name")]
    found = [names[at] for at in recognise("title", names.tolist())]
    return next(iter(named if named and found and "description" in plain(found[0]) else found or named), None)


def records(cells: pd.DataFrame, key: str, known: pd.Index) -> pd.DataFrame:
    """The rows of `cells`, whose columns have names, each whole by itself and indexed by its id in `key`."""
    for name in cells.columns.drop(key):
        cells[name] = cells[name].mask(cells[name].str.lower().isin(MISSING), "")
    cells = _under_parents(_under_first_rows(_from_properties(cells, key), key), key, known)
    return cells.set_index(key).rename_axis(None)


def _from_properties(cells: pd.DataFrame, key: str) -> pd.DataFrame:
    """A row for each property of an item, where the latest value stands, becomes a column for each."""
    names = [name for name in cells.columns if is_named(name, f"{PROPERTIES}(name|key|code)?|key")]
    values = [name for name in cells.columns if is_named(name, f"{PROPERTIES}?value")]
    if not (names and values):
        return cells
    _check_size("The catalogue", cells[key].nunique(), cells[names[0]].nunique())
    if timed := recognise("time", list(cells.columns)):
        when = pd.Series(dates(cells.iloc[:, timed[0]], None)[0]).fillna(0)
        cells = cells[when == when.groupby([cells[key], cells[names[0]]]).transform("max")]
    joined = (cells[values[0]] + "|").groupby([cells[key], cells[names[0]]]).sum().str.removesuffix("|")
    return joined.unstack(fill_value="").drop(columns=[key, ""], errors="ignore").reset_index()


def _under_first_rows(cells: pd.DataFrame, key: str) -> pd.DataFrame:
    """As in Shopify's export, what only a product's first row says holds for its other rows."""
    filled, title = cells != "", title_column(cells.columns)
    for name in cells.columns[filled.all()]:
        later = cells[name].duplicated()
        if later.any() and (is_named(name, PRODUCT_KEYS) or (title and (filled[title] != later).all())):
            shared = [c for c in cells.columns[~filled[later].any()] if not is_named(c, "variant.*")]
            return cells.assign(
                **cells[shared].drop(columns=key, errors="ignore").groupby(cells[name]).transform("first")
            )
    return cells


def _under_parents(cells: pd.DataFrame, key: str, known: pd.Index) -> pd.DataFrame:
    """As in WooCommerce's export, a variant names its parent's row, which fills its empty cells."""
    for name in (name for name in cells.columns.drop(key) if is_named(name, PARENTS)):
        asked = cells[name].str.removeprefix("id:").str.removesuffix(".0")
        is_variant = ~asked.isin(["", "0"])
        own = [cells[c][~is_variant] for c in cells.columns if c == key or is_named(c, "id|sku")]
        ids = pd.concat(own).str.removesuffix(".0").drop_duplicates()
        parents = asked[is_variant].map(pd.Series(ids.index, ids)).dropna().astype(int)
        if len(parents) > is_variant.sum() / 2:
            inherited = cells.loc[parents].set_axis(parents.index).assign(**{key: ""})
            cells = cells.mask(cells == "", inherited.reindex(cells.index, fill_value=""))
            # A parent is no item of its own, unless the log goes by parents.
            return cells if known.isin(cells[key][parents]).any() else cells.drop(parents.unique())
    return cells

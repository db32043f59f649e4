"""The one reader of tables of items, be they catalogues, titles or lists of ids. It finds their ids."""

import re
from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ncf_tf.data import Catalogue, Interactions, as_ids
from ncf_tf.data.cells import joined
from ncf_tf.data.dates import parse_date_cells
from ncf_tf.data.ids import as_text, refuse_respellings, respelled, without_point_zero
from ncf_tf.data.numerals import MISSING, BadValue
from ncf_tf.errors import DataError
from ncf_tf.reading.files import TYPED_SUFFIXES, File, format_suffix, line_blocks, locate, open_text
from ncf_tf.reading.formats import open_frame, open_table
from ncf_tf.reading.identifiers import refuse_damaged
from ncf_tf.reading.names import ID, PARENTS, PROPERTIES, TOTALS, is_named, plain, recognise
from ncf_tf.reading.options import ReadOptions, names_among
from ncf_tf.reading.rows import as_written
from ncf_tf.reading.sources import films_encoding, with_movielens_header
from ncf_tf.reading.tables import Table

ItemSource = File | pd.DataFrame

_MOST_ITEMS, _MOST_COLUMNS, _MOST_CELLS = 10_000_000, 500, 100_000_000
_VISIBILITY = "published|visibility.*|status"


class ItemTable:
    """A table with all its cells as stripped text, by position.

    `id_names` holds what its column of ids may be called, such as the name that the log has for it.
    """

    def __init__(self, source: ItemSource, options: ReadOptions, id_names: Sequence[str] = ()) -> None:
        if isinstance(source, pd.DataFrame):
            table = open_frame(source)
        else:
            own = ReadOptions(encoding=films_encoding(source) or options.encoding, quotes=options.quotes)
            table = with_movielens_header(open_table(source, own, [*id_names, "id", "name"]))
        self.table, self.id_names = table, id_names
        columns = table.read(check=partial(_check_size, columns=table.width))
        self.cells = pd.DataFrame({at: _texts(cells) for at, cells in columns.items()})

    def id_column(self, known: pd.Index, ruled_out: Collection[int] = (), role: str = "item") -> int | None:
        """Which column holds the items or users, by its name and by the `known` ids. None if in doubt."""
        places = [at for at in range(self.table.width) if at not in ruled_out]
        names = ["" if at in ruled_out else name for at, name in enumerate(self.table.names)]
        titles = recognise("title", names)
        asked = (self.table.find(role, name) for name in self.id_names)
        surely = [at for at in asked if at is not None and at in places]
        surely += recognise(role, ["" if at in titles else name for at, name in enumerate(names)])
        named = surely + [at for at, name in enumerate(names) if is_named(name, "id|ref|handle")]

        @cache
        def matches(at: int) -> float:
            """How many known ids the column holds, and less in proportion where it repeats its values."""
            filled = self.cells[at][self.cells[at] != ""]
            distinct = pd.Index(filled.unique())
            return known.isin(respelled(distinct, known)).sum() * len(distinct) / max(len(filled), 1)

        # A column of stock or ranks may hold some ids by chance, so it must hold far more than a named one.
        best_named = max(map(matches, named), default=0)
        to_beat = max(2 * best_named, len(known) / 2) if named else 0
        rivals = titles if any(map(matches, surely)) else places
        best = max(map(matches, rivals), default=0)
        if best > to_beat:
            return self._only([at for at in rivals if matches(at) == best])
        if named:
            return next(at for at in named if matches(at) >= best_named / 2)
        return self._only(places)

    def _only(self, places: list[int]) -> int | None:
        """The first of these columns, if any others are copies of it."""
        are_alike = all(self.cells[at].equals(self.cells[places[0]]) for at in places[1:])
        return places[0] if places and are_alike else None


def _texts(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object).map(as_written)
    return pd.Series(as_text(pd.Index(cells))).fillna("")


def _check_size(name: str, rows: int, columns: int) -> None:
    """A table of items is held whole, so its limits are lower than a log's."""
    if columns > _MOST_COLUMNS:
        raise DataError(f"{name} has over {_MOST_COLUMNS} columns or nested keys. Keep the main ones.")
    if rows > _MOST_ITEMS or rows * columns > _MOST_CELLS:
        raise DataError(
            f"{name} has over {_MOST_ITEMS:,} rows or {_MOST_CELLS:,} cells. Keep what is on offer."
        )


def read_ids(path: str | Path, encoding: str | None = None, known: pd.Index | None = None) -> list[str]:
    """Read a list of items, or of conditions such as COLUMN=VALUE.

    Args:
        path: A file with one id a line, or a table with a column of items.
        encoding: For text that is not UTF-8.
        known: A log's items. They show which column is meant where its name does not.

    Example:
        >>> model.recommend("C17", deny=read_ids("sold_out.csv"))
    """
    file = locate(path)
    if format_suffix(file) not in TYPED_SUFFIXES:
        lines = _lines(file, encoding)
        # The value in COLUMN=VALUE may have any mark in it.
        divided = sum(bool(re.match(r"[^<>=]*[,;|\t]", line)) for line in lines)
        if not divided:
            return lines
        # An id may have such a mark too.
        are_ids = divided < len(lines) / 2 if known is None else known.isin(as_ids(lines, known)).any()
        if are_ids:
            return lines
    items = ItemTable(file, ReadOptions(encoding=encoding))
    at = items.id_column(pd.Index([], dtype="str") if known is None else known)
    if at is None:
        raise DataError(f"Cannot tell which column of {file.name} holds the items. Call it item_id.")
    return [item for item in as_ids(items.cells[at]) if item]


def _lines(file: File, encoding: str | None) -> list[str]:
    with open_text(file, encoding) as stream:
        lines = [line.strip() for text in line_blocks(file, stream) for line in text.split("\n")]
    # A spreadsheet pads its rows with separators, for columns that were once in use, and adds quotes.
    if all(line.endswith((",", ";")) for line in lines if line):
        lines = [line.rstrip(",;") for line in lines]
    lines = [re.sub(r'^"((?:[^"]|"")*)"$', lambda found: found[1].replace('""', '"'), line) for line in lines]
    return [line for line in as_ids(lines) if line]


def read_titles(source: ItemSource, options: ReadOptions, log: Interactions) -> dict[str, str]:
    """Read the column that is named like a title, or else the first beside the ids."""
    items = ItemTable(source, options, _id_names(options, log))
    if items.table.width < 2 or not len(items.cells):
        raise DataError(f"{items.table.name} needs rows of an item id and its title, to serve as --titles.")
    ids = items.id_column(log.all_item_ids) or 0
    others = [at for at in range(items.table.width) if at != ids]
    names = [items.table.names[at] for at in others]
    titles = items.cells[others[names.index(title_column(names) or names[0])]]
    return {
        item: text
        for item, text in zip(as_ids(items.cells[ids], log.all_item_ids), titles, strict=True)
        if text
    }


def _id_names(options: ReadOptions, log: Interactions, role: str = "item") -> list[str]:
    """What the log's column of items, or of users, is called."""
    return names_among([options.columns.get(role), log.origin.reading.get("names", {}).get(role)])


def title_column(names: list[str]) -> str | None:
    """Such as `product title`, or else `name`, or else a description."""
    titles = [names[at] for at in recognise("title", names)]
    named = [name for name in names if is_named(name, "name")]
    ranked = named + titles if titles and "description" in plain(titles[0]) else titles + named
    return ranked[0] if ranked else None


# A catalogue's rows, however a shop exports them: by product, by variant or by property


class Records(NamedTuple):
    """A catalogue's rows, each whole by itself. An item may have several."""

    name: str
    """Of the file."""
    id_column: str
    """Its name, or else its number."""
    rows: pd.DataFrame
    """Text, indexed by id."""


def read_records(source: ItemSource, options: ReadOptions, log: Interactions) -> Records:
    """Ids are spelled as `log` spells them, and come from the same column as in its catalogue."""
    earlier, known = log.catalogue, log.all_item_ids
    key = options.items_id or (earlier and earlier.id_column) or "none"
    items = ItemTable(source, options, [*names_among([key]), *_id_names(options, log)])
    table = items.table
    if not len(items.cells):
        raise DataError(f"{table.name} has a header but no items.")
    at = table.find("items-id", key)
    if at is None and not options.items_id:
        at = _guess_id_column(items, known, earlier)
    if at is None:
        raise DataError(
            f"Cannot tell which column of {table.name} holds the items, whose ids are like {known[0]!r}. "
            f"Call it {[*items.id_names, 'item_id'][0]!r}, or name it with --items-id-col."
        )

    key, rows = _named_rows(items, at)
    rows = _from_properties(rows, key, options.day_first)
    records = _by_id(table, at, _with_variants_filled(rows, key, known, bool(earlier)), key, known, "item")
    if earlier:
        _refuse_lone_products(table.name, records.rows.index, earlier)
    return records


def read_user_records(source: ItemSource, options: ReadOptions, log: Interactions) -> Records:
    """The same for a table of users."""
    names = [
        *names_among([(log.attributes and log.attributes.id_column) or None]),
        *_id_names(options, log, "user"),
    ]
    users, known = ItemTable(source, options, names), log.all_user_ids
    if not len(users.cells) or users.table.width < 2:
        raise DataError(f"{users.table.name} needs rows of a user id and attributes, for --user-features.")
    at = users.id_column(known, role="user")
    if at is None:
        raise DataError(
            f"Cannot tell which column of {users.table.name} holds the users, whose ids are like "
            f"{known[0]!r}. Call it {[*names, 'user_id'][0]!r}."
        )
    key, rows = _named_rows(users, at)
    return _by_id(users.table, at, _from_properties(rows, key, options.day_first), key, known, "user")


def _named_rows(items: ItemTable, at: int) -> tuple[str, pd.DataFrame]:
    """The name of the column of ids, and the cells under distinct names, with "" for what is missing."""
    table, names = items.table, list[str]()
    for place, name in enumerate(table.names):
        names.append(column_name(name or f"column{place + 1}", names))
    # The row numbers of a frame say nothing.
    kept = [place for place, name in enumerate(table.names) if name or place == at or not table.header]
    rows = items.cells.set_axis(names, axis=1).iloc[:, kept]
    for name in rows.columns.drop(names[at]):
        rows[name] = rows[name].mask(rows[name].str.lower().isin(MISSING), "")
    return names[at], rows


def _by_id(table: Table, at: int, rows: pd.DataFrame, key: str, known: pd.Index, role: str) -> Records:
    rows, label = rows.set_index(key).rename_axis(None), f"{table.label(at)} of {table.name}"
    is_footer = rows.index.str.fullmatch(f"(?i)({TOTALS}):?|[-=`*_#.]*|{re.escape(table.names[at])}")
    rows = rows[~is_footer | rows.index.isin(known)]
    if not len(rows):
        raise DataError(f"{label} holds no ids.")
    ids = respelled(without_point_zero(rows.index), known)
    refuse_damaged(label, role, ids)
    refuse_respellings(table.name, role, ids, known)
    return Records(table.name, table.names[at] or str(at + 1), rows.set_axis(ids))


def _guess_id_column(items: ItemTable, known: pd.Index, earlier: Catalogue | None) -> int | None:
    """New products match no known id, while their stock or price may. So a later file is held to more."""
    if earlier is None:
        return items.id_column(known)
    names, described = items.table.names, set(map(plain, earlier.kinds))
    at = items.id_column(known, ruled_out=[at for at, name in enumerate(names) if plain(name) in described])
    if at is None or not (earlier.id_column and items.table.header):
        return at
    return at if is_named(names[at], f".*{ID}") or recognise("item", [names[at]]) else None


def column_name(written: str, taken: Collection[str], earlier: Collection[str] = ()) -> str:
    """As an `earlier` file spelled it, or else fit for a condition; and none of the names `taken`."""
    name = next((known for known in earlier if plain(known) == plain(written)), re.sub("[<>=]", "_", written))
    while name.lower() in map(str.lower, taken):
        name += "_"
    return name


def _from_properties(rows: pd.DataFrame, key: str, day_first: bool | None) -> pd.DataFrame:
    """A row for each property of an item, where the latest value stands, becomes a column for each."""
    names = [name for name in rows.columns if is_named(name, f"{PROPERTIES}(name|key|code)?|key")]
    values = [name for name in rows.columns if is_named(name, f"{PROPERTIES}?value")]
    if not (names and values):
        return rows
    name, value = names[0], values[0]
    _check_size("The catalogue", rows[key].nunique(), rows[name].nunique())
    used = [name, value]
    if times := recognise("time", rows.columns.tolist()):
        time = rows.columns[times[0]]
        try:
            when = pd.Series(parse_date_cells(rows[time], day_first)[0]).fillna(0)
        except BadValue as error:
            raise DataError(f"{rows[time][error.place][:60]!r} in {time!r} {error}.") from None
        rows = rows[when == when.groupby([rows[key], rows[name]]).transform("max")]
        used.append(time)
    wide = joined(rows[value], [rows[key], rows[name]]).unstack(fill_value="")
    others = rows.drop(columns=used).drop_duplicates(ignore_index=True)
    return others.join(wide.drop(columns="", errors="ignore"), key, suffixes=("", "_"))


def _with_variants_filled(rows: pd.DataFrame, key: str, known: pd.Index, is_update: bool) -> pd.DataFrame:
    """Give variants what their product's row says, and keep the products or the variants, as the log does."""
    products = _product_rows(rows, key, is_update)
    parents = _first_variants(rows) if products is None else products
    own = [name for name in rows.columns if name == key or is_named(name, "(variant|option).*")]
    inherited = rows.loc[parents].set_axis(parents.index).drop(columns=own)
    is_empty = rows.loc[parents.index, inherited.columns] == ""
    # A variant is hidden with its product, whatever its own row says.
    says_hidden = inherited.isin(["0", "-1", "hidden", "draft"])
    hides = says_hidden & inherited.columns.str.fullmatch(_VISIBILITY, case=False)
    rows.update(inherited.where(is_empty | hides))
    if products is None:
        return rows
    if not known.isin(rows[key][products]).any():
        return rows.drop(products.unique())
    if not known.isin(rows[key][products.index]).any():
        # The log goes by products, so their variants are further rows of theirs.
        rows.loc[products.index, key] = rows[key][products].array
        return rows[::-1]
    return rows


def _product_rows(rows: pd.DataFrame, key: str, is_update: bool) -> pd.Series | None:
    """By a variant's row, its product's. None unless products have rows of their own."""
    for name in rows.columns:
        cells = rows[name]
        if name != key and is_named(name, PARENTS):  # As in WooCommerce's export.
            parents = cells[~cells.isin(["", "0"])].str.removeprefix("id:").str.removesuffix(".0")
            id_columns = [each for each in rows.columns if each == key or is_named(each, "id|sku")]
            ids = pd.concat([rows[each].drop(parents.index) for each in id_columns])
            ids = ids.str.removesuffix(".0").drop_duplicates()
            found = parents.map(pd.Series(ids.index, ids))
            if is_update and (rows.loc[found.index[found.isna()]] == "").any(axis=None):
                raise DataError(f"A variant's empty cells are its {name}'s, so give that row too.")
            if found.count() > len(parents) / 2:
                return found.dropna().astype(int)
        if is_named(name, "(item|row)(type)?") and cells.str.lower().isin(["variant", "sku"]).any():
            numbers = rows.index.to_series()  # As in BigCommerce's, where variants follow their product.
            found = numbers.where(cells.str.lower() == "product").ffill()
            return found[found < numbers].astype(int)
    return None


def _first_variants(rows: pd.DataFrame) -> pd.Series:
    """By a later variant's row, the first one's. In Shopify's export only that has the title and the rest."""
    numbers, title = rows.index.to_series(), title_column(rows.columns.tolist())
    for name in rows.columns[(rows != "").all()]:
        later = rows[name].duplicated()
        only_first_is_titled = False
        if title and later.any():
            untitled = rows[title] == ""
            only_first_is_titled = not untitled[~later].any() and untitled[later].mean() > 0.5
        if only_first_is_titled or is_named(name, ".*handle(id)?"):
            return numbers.groupby(rows[name]).transform("first")[later]
    return numbers[:0]


def _refuse_lone_products(name: str, ids: pd.Index, earlier: Catalogue) -> None:
    """Variants hold copies of their product's cells, which would go stale."""
    for column, parents in earlier.cells.items():
        if is_named(str(column), PARENTS):
            left_out = parents[parents.isin(ids) & ~parents.index.isin(ids)]
            if len(left_out):
                raise DataError(f"{name} changes {left_out.iloc[0]!r}, so give its variants too.")

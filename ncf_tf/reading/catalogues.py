"""A catalogue, or a table of titles: one record for each item, and then a kind for each column."""

import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from ncf_tf.data import Catalogue, Interactions
from ncf_tf.data.cells import Column, without_nesting
from ncf_tf.data.ids import as_ids, without_point_zero
from ncf_tf.data.matching import refuse_respellings, respelled
from ncf_tf.data.numerals import BadValue
from ncf_tf.errors import DataError
from ncf_tf.reading.columns import find_column, names_among
from ncf_tf.reading.identifiers import are_lists, elements, refuse_damaged
from ncf_tf.reading.items import id_column, read_items, records, title_column
from ncf_tf.reading.kinds import judge
from ncf_tf.reading.names import ID, PARENTS, TOTALS, is_named, plain, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import File


def read_titles(source: File | pd.DataFrame, options: ReadOptions, log: Interactions) -> dict[str, str]:
    """Read the column that is named like a title, or else the first beside the ids."""
    table, cells = read_items(source, options, named := _item_names(options, log))
    if table.width < 2 or not len(cells):
        raise DataError(f"{table.name} needs rows of an item id and its title, to serve as --titles.")
    ids = cells[at := id_column(table, cells, log.all_item_ids, named) or 0]
    others = cells.set_axis(table.header or [""] * table.width, axis=1).iloc[:, cells.columns != at]
    titles = others.iloc[:, others.columns.tolist().index(title_column(others.columns) or others.columns[0])]
    return {item: text for item, text in zip(as_ids(ids, log.all_item_ids), titles, strict=True) if text}


def read_catalogue(source: File | pd.DataFrame, options: ReadOptions, log: Interactions) -> Catalogue:
    """Ids are spelled as `log` spells them, and columns that its catalogue has are read as they were."""
    rows, key, file = _records(source, options, log)
    earlier, kinds, columns = log.catalogue, log.catalogue.kinds if log.catalogue else {}, dict[str, Column]()
    title = None if "title" in kinds.values() else title_column(rows.columns)
    asked: dict[str, Any] = {plain(name): kind for name, kind in options.kinds.items()}
    if unknown := asked.keys() - set(map(plain, rows.columns)):
        raise DataError(f"--kind names {min(unknown)!r}, but {file} has only {', '.join(rows.columns)}.")
    for written in rows.columns:
        name = _name(re.sub(r":(token|float)(_seq)?$", "", written), kinds, columns)
        text = _with_bars(rows[written], f"{name!r} of {file}")
        if earlier and name in kinds and plain(name) not in asked:
            kind, form = kinds[name], earlier.format(name)
        elif name in kinds or (text != "").any():
            kind, form = judge(written, text, asked.get(plain(name), "title" if written == title else None))
            form = earlier.format_for(name, kind, form, rows.index) if earlier else form
        else:
            continue  # An empty column says nothing, unless it clears an earlier one.
        try:
            columns[name] = Column.of(text, kind, form, options.decimal, options.day_first, options.before)
        except BadValue as error:
            raise DataError(f"{error.cell[:60]!r} in {name!r} of {file} {error}. See also --kind.") from None
    return Catalogue.of(rows.index.unique().sort_values(), columns, key)


def _item_names(options: ReadOptions, log: Interactions) -> list[str]:
    return names_among([options.columns.get("item"), log.origin.reading.get("names", {}).get("item")])


def _records(
    source: File | pd.DataFrame, options: ReadOptions, log: Interactions
) -> tuple[pd.DataFrame, str, str]:
    """Return the records by id, the name or number of the column of ids, and the file's name."""
    earlier, known = log.catalogue, log.all_item_ids
    key = options.items_id or (earlier and earlier.id_column) or "none"
    table, rows = read_items(source, options, named := [*names_among([key]), *_item_names(options, log)])
    if not len(rows):
        raise DataError(f"{table.name} has a header but no items.")
    header, at = table.header or [""] * table.width, find_column(table, "items-id", key)
    if at is None and not options.items_id:
        # New products match no known id, while their stock or price may.
        free = [plain(name) not in map(plain, earlier.kinds if earlier else ()) for name in header]
        at = id_column(table, rows.loc[:, free], known, named)
        at = None if at is not None and key != "none" and table.header and not _is_id(header[at]) else at
    if at is None:
        raise DataError(
            f"Cannot tell which column of {table.name} holds the items, whose ids are like {known[0]!r}. "
            f"Call it {[*named, 'item_id'][0]!r}, or name it with --items-id-col."
        )
    names: list[str] = []
    for place, name in enumerate(header):
        names.append(_name(name or f"column{place + 1}", (), names))
    # The row numbers of a frame say nothing.
    kept = [place for place, name in enumerate(header) if name or place == at or not table.header]
    rows = records(
        rows.set_axis(names, axis=1).iloc[:, kept], names[at], known, bool(earlier), options.day_first
    )
    footer = rows.index.str.fullmatch(f"(?i)({TOTALS}):?|[-=`*_#.]*|{re.escape(header[at])}")
    if not len(rows := rows[~footer | rows.index.isin(known)]):
        raise DataError(f"{table.label(at)} of {table.name} holds no ids.")
    ids = respelled(without_point_zero(rows.index), known)
    refuse_damaged(f"{table.label(at)} of {table.name}", "item", ids)
    refuse_respellings(table.name, "item", ids, known)
    for parents in (
        (earlier.cells[name] for name in earlier.kinds if is_named(name, PARENTS)) if earlier else ()
    ):
        if (alone := parents.isin(ids) & ~parents.index.isin(ids)).any():
            raise DataError(f"{table.name} changes {parents[alone].iloc[0]!r}, so give its variants too.")
    return rows.set_axis(ids), header[at] or str(at + 1), table.name


def _is_id(name: str) -> bool:
    return is_named(name, f".*{ID}") or bool(recognise("item", [name]))


def _name(name: str, earlier: Collection[str], taken: Collection[str]) -> str:
    name = next((known for known in earlier if plain(known) == plain(name)), re.sub("[<>=]", "_", name))
    while name.lower() in map(str.lower, taken):
        name += "_"
    return name


def _with_bars(text: pd.Series, label: str) -> pd.Series:
    """Lists in brackets as `a|b`, and whole numbers without the ".0" that a float gave them."""
    text = without_nesting(text.mask(text == "[]", "").str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True))
    if (listed := are_lists(pd.Index(text))).any():
        text[listed] = text[listed].map(lambda cell: "|".join(elements(label, cell))).array
    return text

"""A catalogue, or a table of titles: one record for each item, and then a kind for each column."""

import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data import Catalogue, Interactions
from ncf_tf.data.cells import BETWEEN_NUMBERS, Column
from ncf_tf.data.ids import without_point_zero
from ncf_tf.data.matching import refuse_respellings, respelled
from ncf_tf.data.numerals import BadValue
from ncf_tf.reading.columns import find_column, names_among
from ncf_tf.reading.identifiers import are_lists, elements, refuse_damaged
from ncf_tf.reading.items import id_column, read_items, records, title_column
from ncf_tf.reading.kinds import judge
from ncf_tf.reading.names import TOTALS, plain
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import File


def read_titles(source: File | pd.DataFrame, options: ReadOptions, log: Interactions) -> dict[str, str]:
    """Read the column that is named like a title, or else the first beside the ids."""
    rows, _, file = _read(source, options.changed(items_id=None), log, None)
    if not rows.size:
        raise DataError(f"{file} needs rows of an item id and its title, to serve as --titles.")
    titles = rows[title_column(rows.columns) or rows.columns[0]]
    return {str(item): title for item, title in titles.items() if title}


def read_catalogue(source: File | pd.DataFrame, options: ReadOptions, log: Interactions) -> Catalogue:
    """Ids are spelled as `log` spells them, and columns that its catalogue has are read as they were."""
    earlier, known, columns = log.catalogue, log.catalogue.kinds if log.catalogue else {}, dict[str, Column]()
    rows, key, file = _read(source, options, log, earlier)
    title = None if "title" in known.values() else title_column(rows.columns)
    asked: dict[str, Any] = {plain(name): kind for name, kind in options.kinds.items()}
    if unknown := asked.keys() - set(map(plain, rows.columns)):
        raise DataError(f"--kind names {min(unknown)!r}, but {file} has only {', '.join(rows.columns)}.")
    for written in rows.columns:
        name = _name(re.sub(r":(token|float)(_seq)?$", "", written), known, columns)
        text = _with_bars(rows[written], f"{name!r} of {file}")
        if earlier and name in known and plain(name) not in asked:
            kind, form = known[name], earlier.format(name)
        elif (text != "").any():
            kind, form = judge(written, text, asked.get(plain(name), "title" if written == title else None))
            form = form._replace(day_first=options.before.get("day_first"))
        else:
            continue  # An empty column says nothing, unless it clears an earlier one.
        try:
            columns[name] = Column.of(text, kind, form, options.decimal, options.day_first)
        except BadValue as error:
            raise DataError(f"{error.cell[:60]!r} in {name!r} of {file} {error}.") from None
    return Catalogue.of(rows.index.unique().sort_values(), columns, key)


def _read(
    source: File | pd.DataFrame, options: ReadOptions, log: Interactions, earlier: Catalogue | None
) -> tuple[pd.DataFrame, str, str]:
    """Return the records by id, the name or number of the column of ids, and the file's name."""
    key, known = options.items_id or (earlier and earlier.id_column) or "none", log.all_item_ids
    named = names_among([key, options.columns.get("item"), log.origin.reading.get("names", {}).get("item")])
    table, rows = read_items(source, options, named)
    header, at = table.header or [""] * table.width, find_column(table, "items-id", key)
    if not len(rows):
        raise DataError(f"{table.name} has a header but no items.")
    if at is None and options.items_id:
        raise DataError(f"{table.name} has no column {key!r}, only {', '.join(header)}.")
    if at is None and earlier and table.header:
        # By name alone: new products match no known id, while their stock or price may.
        free = [at for at, name in enumerate(header) if plain(name) not in map(plain, earlier.kinds)]
        at = id_column(table, rows[free], known[:0], named, guess=not earlier.id_column)
    at, names = id_column(table, rows, known, named) if at is None else at, list[str]()
    for place, name in enumerate(header):
        names.append(_name(name or f"column{place + 1}", (), names))
    # The row numbers of a frame say nothing.
    kept = [place for place, name in enumerate(header) if name or place == at or not table.header]
    rows, label = records(rows.set_axis(names, axis=1).iloc[:, kept], names[at], known), table.label(at)
    ids = rows.index
    footer = ids.str.fullmatch(f"(?i)({TOTALS}):?|[-=`*_#.]*") | (ids.str.lower() == header[at].lower())
    if not len(rows := rows[~footer | ids.isin(known)]):
        raise DataError(f"{label} of {table.name} holds no ids.")
    ids = respelled(without_point_zero(rows.index), known)
    refuse_damaged(f"{label} of {table.name}", "item", ids)
    refuse_respellings(table.name, "item", ids, known)
    return rows.set_axis(ids), header[at] or str(at + 1), table.name


def _name(name: str, earlier: Collection[str], taken: Collection[str]) -> str:
    name = next((known for known in earlier if plain(known) == plain(name)), re.sub("[<>=]", "_", name))
    while name.lower() in map(str.lower, taken):
        name += "_"
    return name


def _with_bars(text: pd.Series, label: str) -> pd.Series:
    """Lists in brackets as `a|b`, and whole numbers without the ".0" that a float gave them."""
    text = text.mask(text == "[]", "").str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True)
    # Vectors are too long to be parsed cell by cell.
    numeric = text.str.fullmatch(r"[\[({][-+0-9.eE\s,\"]+[\])}]").to_numpy()
    bare = text[numeric].str.replace(r'^.\s*|\s*.$|"', "", regex=True)
    text[numeric] = bare.str.replace(BETWEEN_NUMBERS, "|", regex=True).array
    if (listed := are_lists(pd.Index(text)) & ~text.str.match(r"\[\s*[\[{]|\{.*:").to_numpy()).any():
        text[listed] = text[listed].map(lambda cell: "|".join(elements(label, cell))).array
    return text

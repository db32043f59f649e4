"""A table of items: an id column, and any others, each judged by its values."""

import time
from collections.abc import Collection

import numpy as np
import pandas as pd

from ncf_tf.common.arrays import Floats
from ncf_tf.common.errors import DataError
from ncf_tf.data import Catalogue, Interactions
from ncf_tf.data.catalogue import LISTED, Kind, as_seconds
from ncf_tf.data.ids import as_text, without_point_zero
from ncf_tf.data.matching import refuse_respellings, respelled
from ncf_tf.reading import movielens
from ncf_tf.reading.candidates import TIME
from ncf_tf.reading.columns import find_column, names_among
from ncf_tf.reading.dates import parse_dates, plain_times
from ncf_tf.reading.identifiers import are_lists, elements, refuse_damaged
from ncf_tf.reading.names import ID, LAUNCHES, TOTALS, is_named, plain, recognise
from ncf_tf.reading.numerals import MISSING, BadValue, look_numeric, parse_numbers, tidy
from ncf_tf.reading.options import Column, ReadOptions
from ncf_tf.reading.rows import as_written
from ncf_tf.reading.tables import File, Table, open_frame, open_table
from ncf_tf.reading.times import from_day_numbers, is_day_number

MOST_ITEMS, MOST_COLUMNS, MOST_CELLS = 10_000_000, 500, 100_000_000
MOST_VALUES_IN_A_CELL = 200
FEW_NUMBERS = 12
"""A column with no more distinct numbers holds codes or sizes, not amounts."""
_CURRENCY = r"^\s*[$£€¥₹]\s*|\s*[$£€¥₹%]\s*$"


def open_items(source: File | pd.DataFrame, options: ReadOptions, named: Collection[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        return open_frame(source)
    own = ReadOptions(encoding=movielens.encoding(source) or options.encoding, quotes=options.quotes)
    return movielens.with_header(source, open_table(source, own, [*named, "id", "name"]))


def read_catalogue(source: File | pd.DataFrame, options: ReadOptions, log: Interactions) -> Catalogue:
    """Ids are spelled as `log` spells them, and columns that its catalogue has keep their name and kind."""
    asked = {"item": options.columns.get("item") or log.origin.reading.get("names", {}).get("item") or "none"}
    table = open_items(source, options, names_among(asked))
    if not table.sample:
        raise DataError(f"{table.name} has a header but no items.")
    columns = _columns(table)
    if log.catalogue:
        at = _same_id_column(table, log.catalogue, asked["item"])
    else:
        at = _id_column(table, columns, names_among(asked), log.all_item_ids)
    ids, header = pd.Index(columns.pop(at)), table.header or [""] * table.width
    footer = ids.str.fullmatch(f"(?i)({TOTALS}):?|[-=`*_#.]*") | (ids.str.lower() == header[at].lower())
    rows = np.asarray(~footer | ids.isin(log.all_item_ids))
    if not rows.any():
        raise DataError(f"{table.label(at)} of {table.name} holds no ids.")
    ids = respelled(without_point_zero(ids[rows]), log.all_item_ids)
    refuse_damaged(f"{table.label(at)} of {table.name}", "item", ids)
    refuse_respellings(table.name, "item", ids, log.all_item_ids)

    earlier = log.catalogue.kinds if log.catalogue else {}
    cells, numbers = {}, {}
    kinds: dict[str, Kind] = {}
    for place, column in columns.items():
        name = _name(header[place] or f"column{place + 1}", earlier, kinds)
        text = column[rows].mask(column.str.lower().isin(MISSING), "").reset_index(drop=True)
        text = _with_bars(text, f"{table.label(place)} of {table.name}").set_axis(ids)
        # An empty column says nothing, unless it clears an earlier one. The row numbers of a frame never do.
        if name not in earlier and (not (text != "").any() or (table.header and not header[place])):
            continue
        titled = place in _title_columns(header, at) and "title" not in {**earlier, **kinds}.values()
        kinds[name] = kind = earlier.get(name) or ("title" if titled else _kind(name, text))
        cells[name] = text = _one_row_each(text, kind)
        if kind in ("number", "launch date"):
            text = tidy(pd.Index(text))
            try:
                numbers[name] = _numbers(text, options) if kind == "number" else _dates(text, options)
            except BadValue as error:
                shown = text.iloc[error.place][:60]
                raise DataError(f"{shown!r} in {table.label(place)} of {table.name} {error}.") from None
    ids = ids.unique().sort_values().rename(None)
    frames = pd.DataFrame(cells, ids), kinds, pd.DataFrame(numbers, ids), pd.Series(0, ids)
    dates = pd.DataFrame(time.time(), ids, [LISTED, *kinds])
    return Catalogue(*frames, dates, id_column=header[at] or str(at + 1))


def _columns(table: Table) -> dict[int, pd.Series]:
    """Every column as stripped text."""
    if table.width > MOST_COLUMNS:
        raise DataError(
            f"{table.name} has over {MOST_COLUMNS} columns. Keep those that describe an item best."
        )
    rows = len(table.read([0])[0])
    if rows > MOST_ITEMS or rows * table.width > MOST_CELLS:
        raise DataError(
            f"{table.name} has over {MOST_ITEMS:,} rows or {MOST_CELLS:,} cells. Keep what is on offer."
        )
    columns = {}
    for at, cells in table.read(range(table.width)).items():
        if cells.dtype.kind == "O" and not isinstance(cells.dtype, pd.StringDtype):
            cells = cells.astype(object).map(as_written)
        columns[at] = pd.Series(as_text(pd.Index(cells))).fillna("")
    return columns


def _same_id_column(table: Table, earlier: Catalogue, asked: Column) -> int:
    """By name alone: new products match no known id, while their stock or price may."""
    if table.header is None:
        return int(earlier.id_column) - 1 if earlier.id_column.isdecimal() else 0
    described = set(map(plain, earlier.kinds))
    others = ["" if plain(name) in described else name for name in table.header]
    named = [find_column(table, "item", name) for name in names_among({"a": earlier.id_column, "b": asked})]
    found = [at for at in named if at is not None and others[at]][:1]
    found = (
        found or [at for at, name in enumerate(others) if is_named(name, "id")] or recognise("item", others)
    )
    found = found or [at for at, name in enumerate(others) if name and not earlier.id_column]
    if len(found) != 1:
        raise DataError(
            f"Cannot tell which column of {table.name} holds the items. "
            f"Call it {earlier.id_column or 'item_id'!r}, as the catalogue does."
        )
    return found[0]


def _id_column(table: Table, columns: dict[int, pd.Series], named: list[str], known: pd.Index) -> int:
    """Of the columns named like an id, or else of all, the one that holds most of the log's items."""
    header = table.header or []
    likely = [at for name in named if (at := find_column(table, "item", name)) is not None]
    likely += [at for at, name in enumerate(header) if is_named(name, "id")] + recognise("item", header)

    def matches(at: int) -> float:
        distinct = pd.Index(columns[at].unique())
        return known.isin(respelled(distinct, known)).sum() * len(distinct) / len(columns[at])

    best = max(likely or columns, key=matches)
    if not matches(best) and matches(other := max(columns, key=matches)) > len(known) / 2:
        return other
    # A title is an id only where the log's items are titles.
    untitled = [at for at in likely if not recognise("title", [header[at]])]
    return best if matches(best) else (untitled or [0])[0]


def _title_columns(header: list[str], id_column: int) -> list[int]:
    others = ["" if at == id_column else name for at, name in enumerate(header)]
    named = [at for at, name in enumerate(others) if is_named(name, "name")]
    found = recognise("title", others)
    return (named if named and found and "description" in plain(others[found[0]]) else found or named)[:1]


def _name(name: str, earlier: Collection[str], taken: Collection[str]) -> str:
    name = next((known for known in earlier if plain(known) == plain(name)), name.replace("=", "_"))
    while name.lower() in map(str.lower, taken):
        name += "_"
    return name


def _with_bars(text: pd.Series, label: str) -> pd.Series:
    """Lists in brackets as `a|b`, and whole numbers without the ".0" that a float gave them."""
    listed = are_lists(pd.Index(text)) & ~text.str.match(r"\[\s*[\[{]|\{.*:").to_numpy()
    text = text.mask(text == "[]", "")
    if listed.any():
        text[listed] = ["|".join(elements(label, cell)) for cell in text[listed]]
    if (text.str.count(r"\|") >= MOST_VALUES_IN_A_CELL).any():
        raise DataError(f"A cell in {label} has over {MOST_VALUES_IN_A_CELL} values. Keep the main ones.")
    return text.str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True)


def _kind(name: str, text: pd.Series) -> Kind:
    filled = text[text != ""]
    sample = tidy(pd.Index(filled.iloc[:: len(filled) // 2000 + 1]))
    if is_named(name, LAUNCHES) and sample.str.fullmatch(r"[3-5][0-9]{4}(\.[0-9]+)?").all():
        return "launch date"
    if sample.str.fullmatch(TIME).mean() > 0.9 and not is_named(name, f".*({ID}|ean|upc|isbn.*|gtin)"):
        return "launch date" if is_named(name, LAUNCHES) else "date"
    if look_numeric(sample.str.replace(_CURRENCY, "", regex=True)).mean() > 0.9:
        return "category" if is_named(name, f".*{ID}") or filled.nunique() <= FEW_NUMBERS else "number"
    values = sample.str.split("|", regex=False).explode()
    wordy = values.str.count(r"\s+|[\u3040-\u9fff]").mean() >= 1
    distinct = min(filled.nunique() / len(filled), values.nunique() / len(values))
    return "text" if wordy and distinct > 0.5 else "category"


def _one_row_each(text: pd.Series, kind: Kind) -> pd.Series:
    """An item on several rows has all their categories, and otherwise the last value."""
    if text.index.is_unique:
        return text.sort_index()
    filled = text[text != ""]
    if kind == "category":
        filled = filled[~filled.reset_index(name="value").duplicated().to_numpy()]
        filled = (filled + "|").groupby(level=0).sum().str.removesuffix("|")
    return filled.groupby(level=0).last().reindex(text.index.unique().sort_values(), fill_value="")


def _numbers(text: pd.Series, options: ReadOptions) -> Floats:
    text = text.str.replace(_CURRENCY, "", regex=True)
    return parse_numbers(text.where(look_numeric(text), ""), options.decimal)


def _dates(text: pd.Series, options: ReadOptions) -> Floats:
    times = plain_times(text.mask(text == ""))
    if times is None:
        return parse_dates(text, options.day_first, options.before.get("day_first"), None)[0]
    middle = float(np.nanmedian(times)) if (text != "").any() else 0
    if is_day_number(middle):
        return from_day_numbers(times)
    return times * ((as_seconds(middle) or middle) / middle if middle else 1)

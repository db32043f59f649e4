"""From a table of items or users to a `Catalogue`: tell each column's kind and format, and parse it."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats
from ncf_tf.data import Catalogue, Interactions
from ncf_tf.data.catalogue import LISTED
from ncf_tf.data.cells import Format, Kind, is_repeat, joined, pack_vector
from ncf_tf.data.dates import TIME, parse_date_cells
from ncf_tf.data.numerals import BadValue, parse_amounts, require, split_amounts, tidy
from ncf_tf.errors import DataError, SettingsError
from ncf_tf.reading.items import (
    ItemSource,
    Records,
    column_name,
    read_records,
    read_user_records,
    title_column,
)
from ncf_tf.reading.names import CODES, LAUNCHES, LINKS, LISTS, PATHS, PERSONAL, is_named, plain
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.rows import are_lists, elements

_SAMPLED = 2_000
_FEW_NUMBERS = 12
"""A column with no more distinct numbers holds codes or sizes."""
_SENTENCE = 6
"""A value with this many words is prose."""
_MOST_VALUES = 200
_DECLARED: dict[str, Kind] = {"token_seq": "list", "float_seq": "vector"}
_BETWEEN_NUMBERS = r"[\s,;|]+"
_QUOTED = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""


def read_catalogue(source: ItemSource, options: ReadOptions, log: Interactions) -> Catalogue:
    """Read items for `log`. Columns that its catalogue has already are read as they were."""
    records = read_records(source, options, log)
    if unknown := set(map(plain, options.kinds)) - set(map(plain, names := records.rows.columns.tolist())):
        raise DataError(f"--kind names {min(unknown)!r}, but {records.name} has only {', '.join(names)}.")
    has_title = log.catalogue and log.catalogue.of_kind("title")
    title = None if has_title else title_column(names)
    return _parsed(records, options, log.catalogue, {title: "title"} if title else {})


def read_attributes(source: ItemSource, options: ReadOptions, log: Interactions) -> Catalogue:
    """Read users likewise. What names or reaches a person says nothing of taste, and is not kept."""
    records = read_user_records(source, options, log)
    ignored: dict[str, Kind] = {name: "ignore" for name in records.rows.columns if is_named(name, PERSONAL)}
    table = _parsed(records, options, log.attributes, ignored)
    # No model reads a date, or a value that each user has alone.
    distinct = (table.cells[name][table.cells[name] != ""] for name in table.of_kind("category"))
    alone = [str(cells.name) for cells in distinct if cells.nunique() > max(_FEW_NUMBERS, 0.95 * len(cells))]
    ignored |= dict.fromkeys([*alone, *table.of_kind("date")], "ignore")
    return _parsed(records, options, log.attributes, ignored)


def _parsed(
    records: Records, options: ReadOptions, earlier: Catalogue | None, usual: Mapping[str, Kind]
) -> Catalogue:
    """`usual` has the kinds that some columns get unless others are asked for."""
    file, id_column, rows = records
    ids, earlier_kinds = rows.index.unique().sort_values(), earlier.kinds if earlier else {}
    asked: dict[str, Kind] = {plain(name): kind for name, kind in options.kinds.items()}
    columns: dict[str, _Column] = {}
    for written in rows.columns:
        name = column_name(re.sub(r":(token|float)(_seq)?$", "", written), columns, earlier_kinds)
        label = f"{name!r} of {file}"
        text = _with_bars(rows[written], label)
        if earlier and name in earlier_kinds and plain(name) not in asked:
            kind, form = earlier_kinds[name], earlier.format(name)
        elif name in earlier_kinds or (text != "").any():
            kind, form = _judge(written, text, asked.get(plain(name), usual.get(written)))
            if earlier and name in earlier_kinds:
                form = _reconciled(earlier, name, kind, form, ids)
        else:
            continue  # An empty column says nothing, unless it clears an earlier one.
        cells = _one_for_each_item(text, kind).reindex(ids, fill_value="")
        try:
            columns[name] = _parse(cells, kind, form, options)
        except BadValue as error:
            raise DataError(
                f"{cells.iloc[error.place][:60]!r} in {label} {error}. See also --kind."
            ) from None

    numbers = {name: column.numbers for name, column in columns.items() if column.numbers is not None}
    return Catalogue(
        cells=pd.DataFrame({name: column.cells for name, column in columns.items()}, ids),
        kinds={name: column.kind for name, column in columns.items()},
        formats={name: column.format for name, column in columns.items()},
        numbers=pd.DataFrame(numbers, ids),
        added=pd.Series(0, ids),
        dates=pd.DataFrame(time.time(), ids, [LISTED, *columns]),
        id_column=id_column,
    )


def _reconciled(earlier: Catalogue, name: str, kind: Kind, found: Format, ids: pd.Index) -> Format:
    """A column's format, where a later file of these items states its kind. It holds for all cells."""
    if kind == earlier.kinds[name]:
        own = earlier.format(name)
        marks = {*own.separators, *found.separators}
        if (own.separators or own.path) and " " not in own.separators:
            marks.discard(" ")  # Spaces divide a list only where nothing else does.
        return own._replace(separators="".join(sorted(marks)), path=own.path or found.path)
    filled = earlier.ids[(earlier.cells[name] != "") | (earlier.kinds[name] == "ignore")]
    if kind != "ignore" and len(others := filled.difference(ids)):
        raise SettingsError(f"To change the kind of {name!r}, list every item, {others[0]!r} too.")
    return found


# Parsing a column


class _Column(NamedTuple):
    kind: Kind
    format: Format
    cells: pd.Series
    numbers: Floats | None = None


def _parse(cells: pd.Series, kind: Kind, form: Format, options: ReadOptions) -> _Column:
    if kind == "number":
        return _Column(kind, form, cells, parse_amounts(cells, form.unit, options.decimal))
    if kind == "vector":
        return _vectors(cells, form)
    if kind == "ignore":
        return _Column(kind, form, cells.str[:0])
    # How the log was read settles the order of day and month, where nothing else does.
    before = options.before.get("day_first") if form.day_first is None else form.day_first
    if kind == "launch date":
        seconds, day_first = parse_date_cells(cells, options.day_first, before)
        form = form._replace(day_first=before if day_first is None else day_first)
        return _Column(kind, form, cells, seconds)
    if kind == "date":
        form = form._replace(day_first=before if options.day_first is None else options.day_first)
    marks = cells.str.count(f"[|{form.separators}{re.escape(form.path)}]")
    require(marks < _MOST_VALUES, f"has over {_MOST_VALUES} values. Keep the main ones")
    return _Column(kind, form, cells)


def _vectors(cells: pd.Series, form: Format) -> _Column:
    """All must have one length: that of an earlier file's, or else of the first."""
    length, packed = form.unit, []
    for place, cell in enumerate(cells):
        if not cell:
            packed.append("")
            continue
        try:
            vector = np.array(re.split(_BETWEEN_NUMBERS, cell), np.float64)
        except ValueError:
            vector = np.array([np.nan])
        length = length or str(len(vector))
        if str(len(vector)) != length or not np.isfinite(vector).all():
            raise BadValue(np.arange(len(cells)) == place, f"is not a vector of {length} numbers")
        packed.append(pack_vector(vector))
    return _Column("vector", form._replace(unit=length), pd.Series(packed, cells.index, "str"))


def _one_for_each_item(text: pd.Series, kind: Kind) -> pd.Series:
    """An item on several rows has all their categories or texts, or else the last value."""
    cells = text[text != ""]
    if kind in ("category", "list", "text") and not cells.index.is_unique:
        cells = cells[~is_repeat(cells)]
        return joined(cells, cells.index)
    return cells[~cells.index.duplicated("last")]


def _with_bars(text: pd.Series, label: str) -> pd.Series:
    """Lists in brackets as `a|b`, and whole numbers without the ".0" that a float gave them."""
    text = text.mask(text == "[]", "").str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True)
    numeric = text.str.fullmatch(r"[\[({][-+0-9.eE\s,\"]+[\])}]")
    bare = text[numeric].str.replace(r'^.\s*|\s*.$|"', "", regex=True)
    text[numeric] = bare.str.replace(_BETWEEN_NUMBERS, "|", regex=True).array
    nested = text.str.match(r"""\[\s*[\[{]|\{\s*["'].*:""")
    text[nested] = text[nested].map(_flattened).array
    if (listed := are_lists(pd.Index(text))).any():
        text[listed] = text[listed].map(lambda cell: "|".join(elements(label, cell))).array
    return text


def _flattened(cell: str) -> str:
    """As `a|b`: a mapping's keys, the names in a list of objects, or a list of paths."""

    def texts(pattern: str, part: str) -> list[str]:
        found = re.findall(pattern, part)
        with suppress(ValueError):
            return list(map(json.loads, found))
        return [each[1:-1] for each in found]

    if cell.startswith("{"):
        return "|".join(texts(rf"{_QUOTED}\s*:", cell))
    if "{" in cell:
        return "|".join(texts(rf"""["']name["']\s*:\s*{_QUOTED}""", cell)) or cell.strip("[]{} ")
    return "|".join(" > ".join(texts(_QUOTED, path)) for path in re.split(r"\]\s*,?\s*\[", cell))


# What a column is, to judge by its name and its values


def _judge(name: str, text: pd.Series, asked: Kind | None) -> tuple[Kind, Format]:
    """Return the kind, unless it is asked for, and the format that the cells have as that."""
    filled = text[(text != "") & ~is_repeat(text)]
    sample = tidy(pd.Index(filled.iloc[:: len(filled) // _SAMPLED + 1]))
    marks, has_bars = _separators(name, sample), filled.str.contains("|", regex=False).any()
    if asked == "title" and "description" in name.lower() and sample.str.count(" ").mean() > _SENTENCE:
        return "text", Format()
    asked = asked or _DECLARED.get(name.rpartition(":")[2])
    kind = asked or _kind(name, filled, sample, marks)
    if kind == "number":
        _, units = split_amounts(sample)
        return kind, Format(unit=next(filter(None, units), ""))
    if kind == "date" and is_named(name, LAUNCHES):
        return "launch date", Format()
    if kind not in ("category", "list"):
        return kind, Format()
    if not asked and (marks or has_bars or not filled.index.is_unique):
        kind = "list"
    if asked == "list" and not marks:
        usual = ";,\n" if has_bars or _path_mark(name, sample) else ";,\n/ "
        marks = next((mark for mark in usual if filled.str.contains(mark, regex=False).any()), "")
    form = Format(marks if kind == "list" else "")
    return kind, form._replace(path=_path_mark(name, form.split(sample)))


def _kind(name: str, filled: pd.Series, sample: pd.Series, marks: str) -> Kind:
    are_day_numbers = is_named(name, LAUNCHES) and sample.str.fullmatch(r"[3-5][0-9]{4}(\.[0-9]+)?").all()
    if are_day_numbers or (sample.str.fullmatch(TIME).mean() > 0.9 and not is_named(name, CODES)):
        return "date"

    numbers, units = split_amounts(sample)
    if (numbers != "").mean() > 0.9 and units[units != ""].nunique() < 2:
        is_code = is_named(name, CODES) or sample.str.match("0[0-9]").mean() > 0.05
        is_amount = (units != "").any() or is_named(name, ".*(price|cost)") or filled.nunique() > _FEW_NUMBERS
        return "number" if is_amount and not is_code else "category"

    lengths = sample.str.count(_BETWEEN_NUMBERS) + 1
    if sample.str.fullmatch(r"[-+0-9.eE\s,;|]+").all() and lengths.median() > 1:
        are_alike = lengths.min() == lengths.max() > 3 and sample.str.contains(".", regex=False).mean() > 0.9
        return "vector" if are_alike or is_named(name, ".*(emb|vec).*") else "category"

    if (is_named(name, LINKS) and filled.nunique() > 2) or sample.str.match("https?://").mean() > 0.9:
        return "ignore"

    values = Format(marks).split(sample)
    words = values.str.count(r"\s+|[\u3040-\u9fff]").mean() + 1
    distinct = min(filled.nunique() / len(filled), values.nunique() / max(len(values), 1))
    is_prose = words >= _SENTENCE or (words >= 2 and distinct > 0.5 and not (marks or is_named(name, LISTS)))
    return "text" if is_prose and not _path_mark(name, values) else "category"


def _separators(name: str, sample: pd.Series) -> str:
    """A mark divides a list if its parts turn up alone, or in other places. That in "Acme, Inc." does not."""
    if is_named(name, ".*(description|body|summary|text|price|cost).*"):
        return ""
    cells = sample.drop_duplicates().str.lower().reset_index(drop=True)
    is_named_a_list = is_named(name, LISTS) and not cells.str.contains("|", regex=False).any()
    marks = ""
    for mark in ";,\n":
        parts = Format(mark).split(Format(marks).split(cells).reset_index(drop=True))
        in_a_list = parts.index.duplicated(keep=False)
        if not in_a_list.any() or parts[in_a_list].str.count(" ").mean() >= _SENTENCE - 1:
            continue
        places = parts.groupby(level=0).cumcount().where(in_a_list, -1)
        moves = places.groupby(parts.to_numpy()).transform("nunique") > 1
        if (is_named_a_list and not marks) or moves[in_a_list].groupby(level=0).any().mean() > 0.5:
            marks += mark
    return marks


def _path_mark(name: str, values: pd.Series) -> str:
    """Slashes and points also occur within names, so they count only in most of a column of categories."""
    values = values.drop_duplicates()
    for mark in (">", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}", "»", "::", "/", "\\", "."):
        escaped = re.escape(mark)
        paths = values[values.str.contains(rf"^[^<]*[^\s\d<]\s?{escaped}\s?\S|\d {escaped} \S")]
        if len(paths) and (mark not in "/\\." or (is_named(name, PATHS) and len(paths) > len(values) / 2)):
            words_per_level = paths.str.count(" ") / (paths.str.count(escaped) + 1)
            return mark if words_per_level.mean() < _SENTENCE else ""
    return ""

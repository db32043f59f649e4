"""What a catalogue's column is, to judge by its name and its values."""

import re

import numpy as np
import pandas as pd

from ncf_tf.data.cells import BETWEEN_NUMBERS, Format, Kind, amounts
from ncf_tf.data.dates import TIME
from ncf_tf.data.numerals import tidy
from ncf_tf.reading.names import CODES, LAUNCHES, LINKS, LISTS, PATHS, is_named

SAMPLED, FEW_NUMBERS, SENTENCE = 2_000, 12, 6
"""A column with no more distinct numbers holds codes or sizes. A value with that many words is prose."""
_DECLARED: dict[str, Kind] = {"token_seq": "list", "float_seq": "vector"}


def judge(name: str, text: pd.Series, asked: Kind | None) -> tuple[Kind, Format]:
    """Return the kind, unless it is asked for, and the format that the cells have as that."""
    filled = text[(text != "") & ~text.reset_index(name="value").duplicated().to_numpy()]
    sample = tidy(pd.Index(filled.iloc[:: len(filled) // SAMPLED + 1]))
    marks, has_bars = _separators(name, sample), filled.str.contains("|", regex=False).any()
    if asked == "title" and "description" in name.lower() and sample.str.count(" ").mean() > SENTENCE:
        return "text", Format()
    asked = asked or _DECLARED.get(name.rpartition(":")[2])
    kind = asked or _kind(name, filled, sample, marks)
    if kind == "number":
        return kind, Format(unit=next((unit for unit in amounts(sample)[1] if unit), ""))
    if kind not in ("category", "list"):
        return "launch date" if kind == "date" and is_named(name, LAUNCHES) else kind, Format()
    if not asked and (marks or has_bars or not filled.index.is_unique):
        kind = "list"
    if asked == "list" and not marks:
        usual = ";,\n" if has_bars or _path_mark(name, sample) else ";,\n/ "
        marks = next((mark for mark in usual if filled.str.contains(mark, regex=False).any()), "")
    form = Format(marks if kind == "list" else "")
    return kind, form._replace(path=_path_mark(name, form.split(sample)))


def _kind(name: str, filled: pd.Series, sample: pd.Series, marks: str) -> Kind:
    is_day = is_named(name, LAUNCHES) and sample.str.fullmatch(r"[3-5][0-9]{4}(\.[0-9]+)?").all()
    if is_day or (sample.str.fullmatch(TIME).mean() > 0.9 and not is_named(name, CODES)):
        return "date"
    numbers, units = amounts(sample)
    is_code = is_named(name, CODES) or sample.str.match("0[0-9]").mean() > 0.05
    if (numbers != "").mean() > 0.9 and units[units != ""].nunique() < 2:
        is_amount = (units != "").any() or is_named(name, ".*(price|cost)") or filled.nunique() > FEW_NUMBERS
        return "number" if is_amount and not is_code else "category"
    lengths = sample.str.count(BETWEEN_NUMBERS) + 1
    if sample.str.fullmatch(r"[-+0-9.eE\s,;|]+").all() and lengths.median() > 1:
        are_alike = lengths.min() == lengths.max() > 3 and sample.str.contains(".", regex=False).mean() > 0.9
        return "vector" if are_alike or is_named(name, ".*(emb|vec).*") else "category"
    if (is_named(name, LINKS) and filled.nunique() > 2) or sample.str.match("https?://").mean() > 0.9:
        return "ignore"
    values = Format(marks).split(sample)
    words = values.str.count(r"\s+|[\u3040-\u9fff]").mean() + 1
    distinct = min(filled.nunique() / len(filled), values.nunique() / max(len(values), 1))
    is_prose = words >= SENTENCE or (words >= 2 and distinct > 0.5 and not (marks or is_named(name, LISTS)))
    return "text" if is_prose and not _path_mark(name, values) else "category"


def _separators(name: str, sample: pd.Series) -> str:
    """A mark divides a list if its parts turn up alone, or in other places. That in "Acme, Inc." does not."""
    cells, marks = sample.drop_duplicates().str.lower().reset_index(drop=True), ""
    if is_named(name, ".*(description|body|summary|text|price|cost).*"):
        return marks
    for mark in ";,\n":
        parts = Format(marks).split(cells).reset_index(drop=True).pipe(Format(mark).split)
        several = parts.index.duplicated(keep=False)
        places = parts.groupby(level=0).cumcount().where(several, -1)
        moves = places.groupby(parts.to_numpy()).transform("nunique") > 1
        if several.any() and parts[several].str.count(" ").mean() < SENTENCE - 1:
            is_said = is_named(name, LISTS) and not (marks or cells.str.contains("|", regex=False).any())
            marks += mark * bool(is_said or moves[several].groupby(level=0).any().mean() > 0.5)
    return marks


def _path_mark(name: str, values: pd.Series) -> str:
    """Slashes and points also occur within names, so they count only in most of a column of categories."""
    values = values.drop_duplicates()
    for mark in (">", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}", "»", "::", "/", "\\", "."):
        paths = values[
            values.str.contains(rf"^[^<]*[^\s\d<]\s?{re.escape(mark)}\s?\S|\d {re.escape(mark)} \S")
        ]
        if len(paths) and (mark not in "/\\." or (is_named(name, PATHS) and len(paths) > len(values) / 2)):
            return (
                mark
                if np.mean(paths.str.count(" ") / (paths.str.count(re.escape(mark)) + 1)) < SENTENCE
                else ""
            )
    return ""

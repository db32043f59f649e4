"""The user and the item of each row. An id is one thing's name: not a list, a header or a placeholder."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from ncf_tf.common.arrays import Ints
from ncf_tf.common.errors import DataError
from ncf_tf.data.ids import as_ids, without_point_zero
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.reading.names import PATTERNS, is_named, plain
from ncf_tf.reading.rows import Rows
from ncf_tf.reading.tables.records import DECODER

_PLACEHOLDER = (
    r"(?i)[(<\[]?(#?n/?a|null|nil|none|nan|\\n|undefined|unknown|missing|not.?set|blank|empty|guest|anonymous)"
    r"[)>\]]?|[-?.]|-1|0|00000000[0-]*"
)
_RARE = 4
_ROUNDED = r"(?i)[0-9]([.,][0-9]{1,16})?e\+(1[1-9]|[2-9][0-9])"


def read_users_and_items(rows: Rows) -> list[tuple[pd.Index, Ints]]:
    """Return the vocabulary and each row's place in it, for users and for items."""
    item = _split_lists(rows, *rows.text("item"))
    texts = {"user": rows.text("user"), "item": item}
    if _lists(texts["user"][0]).any():
        raise DataError(f"{rows.label('user')} holds lists. Give each user a row, or check --user-col.")
    _drop_headers(rows, texts)
    for role, (ids, codes) in texts.items():
        ids, codes = texts[role] = sort_ids(
            without_point_zero(ids.where(rows.in_use(codes, len(ids)), "")), codes
        )
        rows.drop(np.asarray(ids == "")[codes], f"no {role}")
        _refuse_damaged(rows, role, ids)
    _drop_placeholders(rows, texts)
    return list(texts.values())


def _drop_headers(rows: Rows, texts: dict[str, tuple[pd.Index, Ints]]) -> None:
    """Joining exports leaves each one's header among the data. The columns below it may differ."""
    header = [plain(name) for name in rows.table.header or ()]
    names = "|".join([*filter(None, header), PATTERNS["user"][0], PATTERNS["item"][0]])
    (user_ids, users), (item_ids, items) = texts.values()
    named = item_ids.str.lower().str.replace(r":token$|[^\pL\pN]", "", regex=True).str.fullmatch(names)
    for row in np.flatnonzero(np.asarray(named)[items]):
        if is_named(user_ids[users[row]], names):
            cells = {role: ids[codes[row]] for role, (ids, codes) in texts.items()}
            cells |= {role: str(column.iloc[row]) for role, column in rows.columns.items()}
            if any(plain(cell) != plain(rows.name(role)) for role, cell in cells.items()):
                raise DataError(
                    f"Data row {row + 1:,} of {rows.table.name} is another header, with other columns or in "
                    "another order. Give the parts the same columns, or add the later one with update."
                )
            rows.drop(np.arange(len(items)) == row, "repeated header")


def _refuse_damaged(rows: Rows, role: str, ids: pd.Index) -> None:
    if (broken := ids[ids.str.contains("\n")]).size:
        raise DataError(
            f"The {role} {broken[0][:60]!r} in {rows.table.name} runs over several lines. "
            "Close its quote, or say --no-quotes."
        )
    # A spreadsheet keeps 15 digits, and writes a long number with an exponent or with zeros for the rest.
    long = ids[ids.str.fullmatch("[1-9][0-9]{16,}")]
    zeroed = len(long) > 3 and long.str.fullmatch("[0-9]{15}0+").all()
    if (rounded := long if zeroed else ids[ids.str.fullmatch(_ROUNDED)]).size:
        raise DataError(
            f"A spreadsheet has rounded the ids in {rows.label(role)}, such as {rounded[0]!r}, so different "
            f"{role}s have become one. Export them again as text, or name another column with --{role}-col."
        )


def _drop_placeholders(rows: Rows, texts: dict[str, tuple[pd.Index, Ints]]) -> None:
    """A word such as NA means "missing" if it has far more rows than any real id."""
    asked, real, suspects = rows.options.missing_ids, rows.keep.copy(), []
    for role, (ids, codes) in texts.items():
        odd = np.asarray(ids.str.fullmatch(_PLACEHOLDER) if asked is None else ids.isin(set(asked) - {""}))
        real &= ~odd[codes]
        suspects += [(role, ids[at], codes, at) for at in np.flatnonzero(odd).tolist()]
    for role, word, codes, at in suspects:
        count, question = int((rows.keep & (codes == at)).sum()), f"{word} is no {role}"
        # Ids that count from 0 are often in order of popularity, so 0 needs more evidence.
        heavy = count > max(_RARE, np.bincount(codes[real]).max(initial=0) * (5 if word == "0" else 1.5))
        if rows.settle(question, asked is not None or None, rows.options.before.get(question), bool(heavy)):
            rows.drop(codes == at, f"no {role}")
            rows.notes.append(f'The {role} {word!r} ({count:,} rows) means "missing". See --missing-id.')
        elif word != "0":
            rows.notes.append(f"{word!r} counts as one {role}. If it means none, say so with --missing-id.")


def _split_lists(rows: Rows, cells: pd.Index, codes: Ints) -> tuple[pd.Index, Ints]:
    """Give each element of a list its own row."""
    mark, listed = rows.options.item_separator, _lists(cells)
    if mark is None and not listed.any() and (mark := _list_mark(cells)):
        example = next(cell for cell in cells if mark in cell)[:60]
        raise DataError(
            f"{rows.label('item')} seems to hold lists, such as {example!r}. "
            f"Say --item-separator {mark!r} to split them, or --item-separator none if each is one id."
        )
    if mark == "none" or not (mark or listed.any()):
        return cells, codes
    parts = [
        _elements(rows, cell) if bracketed else cell.split(mark) if mark else [cell]
        for cell, bracketed in zip(cells, listed, strict=True)
    ]
    items = pd.Series(parts).iloc[codes].reset_index(drop=True).explode()
    rows.repeat(items.index.to_numpy())
    rows.columns["item"] = items
    rows.notes.append(f"The lists in {len(codes):,} rows hold {len(items):,} items, each counted as a row.")
    return rows.text("item")


def _lists(cells: pd.Index) -> np.ndarray:
    """Which cells are lists in brackets. A title such as [REC] is none."""
    bracketed = np.asarray(cells.str.fullmatch(r"(?s)\[.*\]|\{.*\}|\(.*,.*\)"))
    clear = r""".\s*(["'\[{]|[0-9., ]+.$)""" + "|.*," * bool(bracketed.mean() > 0.5)
    return bracketed & cells[bracketed].str.match(clear).any()


def _elements(rows: Rows, cell: str) -> list[str]:
    if re.match(r"""\[\s*[\[{]|\{\s*(["']).*?\1\s*:""", cell):
        raise DataError(f"{rows.label('item')} holds {cell[:60]!r}, not ids. Give each event its own row.")
    with suppress(ValueError, RecursionError):
        return as_ids(DECODER.decode(cell))
    # As Python, NumPy, Spark and PostgreSQL write them.
    found = re.findall(r""""([^"]*)"|'([^']*)'|([0-9.]+(?=[0-9.\s]*$)|[^\s,][^,]*)""", cell[1:-1])
    return ["".join(groups) for groups in found]


def _list_mark(cells: pd.Index) -> str | None:
    """In lists, unlike ids such as `brand|size`, what ends one cell also begins others."""
    cells = cells[:5000]
    for mark in "|;, ":
        parts = [[part.strip() for part in cell.split(mark)] for cell in cells]
        # Titles have spaces too, but not a digit in every word.
        several = [p for p in parts if len(p) > 1 and (mark != " " or all(re.search(r"\d", w) for w in p))]
        firsts = {p[0] for p in parts}
        if len(several) > min(2, len(cells) / 10) and np.mean([p[-1] in firsts for p in several]) > 0.3:
            return mark
    return None

"""The user and the item of each row. An id is one thing's name: not a list, a header or a placeholder."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from ncf_tf.arrays import Ints
from ncf_tf.data.ids import as_ids, without_point_zero
from ncf_tf.data.vocabulary import sort_ids
from ncf_tf.errors import DataError
from ncf_tf.reading.names import PATTERNS, is_named, plain
from ncf_tf.reading.rows import Rows
from ncf_tf.reading.tables.records import DECODER

_PLACEHOLDER = (
    r"(?i)[(<\[_]*(#?n[/.]?a\.?|null|nil|none|nan|\\n|undefined|unknown|missing|blank|empty|deleted"
    r"|guest|anon(ymous)?|walk.?in|no.?(user|customer|item|id)|not.?(set|available|provided|found))"
    r"(.?(user|customer|item|product))?[)>\]_]*|\(other\)|#[a-z]+[!?]|[-?.]+|-1|-9+|9{4,}|0[0-]*"
)
_RARE, _RARE_NUMBER, _CHANCE_ZEROS, _FEWEST_ROWS = 4, 19, 7, 20
_LIKE_AN_ITEM = r"B0[0-9A-Z]{8}|[0-9]{9}X|97[89][0-9]{10}|(?i:i|item|sku|prod|product)[-_ ]?[0-9]+"
_LIKE_A_USER = r"A[0-9A-Z]{12,}|\S+@\S+|(?i:u|user|cust|customer)[-_ ]?[0-9]+"
_ROUNDED = r"[0-9](([.,][0-9]{1,16})?[eE]\+(1[1-9]|[2-9][0-9])|[.,][0-9]{1,5}E(\+0[6-9]|\+10|1[1-9]))"


def read_users_and_items(rows: Rows) -> list[tuple[pd.Index, Ints]]:
    """Return the vocabulary and each row's place in it, for users and for items."""
    item = _split_lists(rows, *rows.text("item"))
    texts = {"user": rows.text("user"), "item": item}
    if are_lists(texts["user"][0]).any():
        raise DataError(f"{rows.label('user')} holds lists. Give each user a row, or check --user-col.")
    _drop_headers(rows, texts)
    _refuse_undivided(rows, texts)
    for role, (ids, codes) in texts.items():
        ids, codes = texts[role] = sort_ids(
            without_point_zero(ids.where(rows.in_use(codes, len(ids)), "")), codes
        )
        rows.drop(np.asarray(ids == "")[codes], f"no {role}")
        refuse_damaged(rows.label(role), role, ids)
    _drop_placeholders(rows, texts)
    is_assumed = not (rows.table.header or "user" in rows.options.columns or rows.options.before)
    if is_assumed and len(rows.keep) >= _FEWEST_ROWS:
        _refuse_swapped(rows, texts["user"][0], *texts["item"])
    return list(texts.values())


def _drop_headers(rows: Rows, texts: dict[str, tuple[pd.Index, Ints]]) -> None:
    """Joining exports leaves each one's header among the data. The columns below it may differ."""
    header = [plain(name) for name in rows.table.header or ()]
    names = "|".join([*filter(None, header), *PATTERNS["user"][:2], *PATTERNS["item"][:2]])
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


def _refuse_undivided(rows: Rows, texts: dict[str, tuple[pd.Index, Ints]]) -> None:
    """A line with another separator lands whole in the first column. A few may be a footer."""
    (ids, codes), (others, other_codes) = (texts[role] for role in sorted(texts, key=rows.roles.__getitem__))
    alone = ids[np.unique(codes[np.asarray(others == "")[other_codes]])]
    if len(lines := alone[alone.str.contains(r"\S[,;|\t]\S")]) > max(_RARE, len(alone) / 2):
        raise DataError(
            f"Some lines of {rows.table.name}, such as {lines[0][:60]!r}, have another separator than the "
            "rest. Save them all with the same one, or add the later part with update."
        )


def _refuse_swapped(rows: Rows, users: pd.Index, items: pd.Index, codes: Ints) -> None:
    """With no header the user is taken to come first, but Amazon's ratings, for one, begin with the item."""
    named = users.str.fullmatch(_LIKE_AN_ITEM).mean() > 0.5 or items.str.fullmatch(_LIKE_A_USER).mean() > 0.5
    shaped = (np.bincount(codes) == 1).mean() > 0.95 and len(items) > 3 * len(users)
    if named or (shaped and users.str.fullmatch(_LIKE_A_USER).mean() < 0.5):
        raise DataError(
            f"{rows.table.name} has no header. Its users would be like {users[-1]!r} and its items like "
            f"{items[-1]!r}, which looks swapped. Say --user-col 2 --item-col 1, or else 1 and 2."
        )


def refuse_damaged(label: str, role: str, ids: pd.Index) -> None:
    if (broken := ids[ids.str.contains("\n")]).size:
        raise DataError(
            f"The {role} {broken[0][:60]!r} in {label} runs over several lines. "
            "Close its quote, or say --no-quotes."
        )
    rounded = ids[ids.str.fullmatch(_ROUNDED)]
    # A spreadsheet keeps 15 digits, or 6 once saved with an exponent, and may write zeros for the rest.
    for kept, shortest in ((15, 16), (6, 12)):
        long = ids[ids.str.fullmatch(f"[1-9][0-9]{{{shortest - 1},}}")]
        zeroed = len(long) > 3 and long.str.fullmatch(f"[0-9]{{{kept}}}0+").all()
        rounded = long if zeroed and sum(long.str.len() - kept) > _CHANCE_ZEROS else rounded
    if rounded.size:
        raise DataError(
            f"A spreadsheet has rounded the ids in {label}, such as {rounded[0]!r}, so different "
            f"{role}s have become one. Export them again as text, or name another column with --{role}-col."
        )


def _drop_placeholders(rows: Rows, texts: dict[str, tuple[pd.Index, Ints]]) -> None:
    """A word such as NA means "missing" if it has far more rows than any real id."""
    asked, real, suspects = rows.options.missing_ids, rows.keep.copy(), []
    for role, (ids, codes) in texts.items():
        odd = np.asarray(ids.str.fullmatch(_PLACEHOLDER) if asked is None else ids.isin(set(asked) - {""}))
        real &= ~odd[codes]
        suspects += [(role, ids[at], codes, at) for at in np.flatnonzero(odd).tolist()]
    # Ids that count from 0 are often in order of popularity. Both columns then begin with 0 and 1.
    from_zero = all(ids.isin(["0", "1"]).sum() == 2 for ids, _ in texts.values())
    for role, word, codes, at in suspects:
        count, question = int((rows.keep & (codes == at)).sum()), f"{word} is no {role}"
        most = np.bincount(codes[real]).max(initial=0)
        least, times = (_RARE_NUMBER, 20 if from_zero else 5) if word.isdecimal() else (_RARE, 1.5)
        heavy = bool(count > max(least, times * most))
        if rows.settle(question, asked is not None or None, rows.options.before.get(question), heavy):
            rows.drop(codes == at, f"no {role}")
            rows.notes.append(f'The {role} {word!r} ({count:,} rows) means "missing". See --missing-id.')
        elif not word.isdecimal() or count > max(_RARE, 2 * most):
            rows.notes.append(f"{word!r} counts as one {role}. If it means none, say so with --missing-id.")


def _split_lists(rows: Rows, cells: pd.Index, codes: Ints) -> tuple[pd.Index, Ints]:
    """Give each element of a list its own row."""
    mark, listed = rows.options.item_separator, are_lists(cells)
    if mark is None and not listed.any() and (mark := _list_mark(cells)):
        example = next(cell for cell in cells if mark in cell)[:60]
        raise DataError(
            f"{rows.label('item')} seems to hold lists, such as {example!r}. "
            f"Say --item-separator {mark!r} to split them, or --item-separator none if each is one id."
        )
    if mark == "none" or not (mark or listed.any()):
        return cells, codes
    parts = [
        elements(rows.label("item"), cell) if bracketed else cell.split(mark) if mark else [cell]
        for cell, bracketed in zip(cells, listed, strict=True)
    ]
    items = pd.Series(parts).iloc[codes].reset_index(drop=True).explode()
    rows.repeat(items.index.to_numpy())
    rows.columns["item"] = items
    rows.notes.append(f"The lists in {len(codes):,} rows hold {len(items):,} items, each counted as a row.")
    return rows.text("item")


def are_lists(cells: pd.Index) -> np.ndarray:
    """Which cells are lists in brackets. A title such as [REC] is none."""
    bracketed = np.asarray(cells.str.fullmatch(r"(?s)\[.*\]|\{.*\}|\((['\"].*|[^()]*),.*\)"))
    clear = r""".\s*(["'\[{]|[0-9., ]+.$)""" + "|.*," * bool(bracketed.mean() > 0.5)
    return bracketed & cells[bracketed].str.match(clear).any()


def elements(label: str, cell: str) -> list[str]:
    """Those of a list in brackets."""
    if re.match(r"""\[\s*[\[{]|\{\s*(["']).*?\1\s*:""", cell):
        raise DataError(f"{label} holds {cell[:60]!r}, not ids. Give each event its own row.")
    with suppress(ValueError, RecursionError):
        return as_ids(DECODER.decode(cell))
    # As Python, NumPy, Spark and PostgreSQL write them.
    found = re.findall(r""""([^"]*)"|'([^']*)'|([0-9.]+(?=[0-9.\s]*$)|[^\s,][^,]*)""", cell[1:-1])
    return ["".join(groups) for groups in found]


def _list_mark(cells: pd.Index) -> str | None:
    """In lists, unlike ids such as `brand|size`, what ends one cell also begins others."""
    for mark in "|;, /+>":
        parts = [[part.strip() for part in cell.split(mark)] for cell in cells[:5000].tolist() if cell]
        firsts, whole = {p[0] for p in parts}, {p[0] for p in parts if len(p) == 1}
        # Titles and paths have the later marks too, so their parts must be whole ids, or all have a digit.
        telling = [
            whole.issuperset(p)
            or (p[-1] in firsts and (mark in "|;," or (mark == " " and all(re.search(r"\d", w) for w in p))))
            for p in parts
            if len(p) > 1
        ]
        if len(telling) > min(2, len(parts) / 10) and np.mean(telling) > 0.3:
            return mark
    return None

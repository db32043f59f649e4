"""The user and the item of each row. An id is one thing's name: not a list, a header or a placeholder."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ncf_tf.data.ids import sort_ids, without_point_zero
from ncf_tf.errors import DataError
from ncf_tf.reading.names import PATTERNS, is_named, plain
from ncf_tf.reading.rows import Coded, Rows, are_lists, elements

_PLACEHOLDER = (
    r"(?i)[(<\[_]*(#?n[/.]?a\.?|null|nil|none|nan|\\n|undefined|unknown|missing|blank|empty|deleted"
    r"|guest|anon(ymous)?|walk.?in|no.?(user|customer|item|id)|not.?(set|available|provided|found))"
    r"(.?(user|customer|item|product))?[)>\]_]*|\(other\)|#[a-z]+[!?]|[-?.]+|-1|-9+|9{4,}|0[0-]*"
)
_LIKE_AN_ITEM = r"B0[0-9A-Z]{8}|[0-9]{9}X|97[89][0-9]{10}|(?i:i|item|sku|prod|product)[-_ ]?[0-9]+"
_LIKE_A_USER = r"A[0-9A-Z]{12,}|\S+@\S+|(?i:u|user|cust|customer)[-_ ]?[0-9]+"
_ROUNDED = r"[0-9](([.,][0-9]{1,16})?[eE]\+(1[1-9]|[2-9][0-9])|[.,][0-9]{1,5}E(\+0[6-9]|\+10|1[1-9]))"
_RARE, _RARE_NUMBER = 4, 19
"""So few rows may be chance, for a word and for a number."""
_CHANCE_ZEROS = 7
_FEWEST_ROWS = 20


def read_users_and_items(rows: Rows) -> tuple[Coded, Coded]:
    """Return each with a sorted vocabulary, and drop the rows that lack either."""
    items = _split_lists(rows, rows.text("item"))
    users = rows.text("user")
    if are_lists(users.values).any():
        raise DataError(f"{rows.label('user')} holds lists. Give each user a row, or check --user-col.")
    _drop_headers(rows, users, items)
    _refuse_undivided(rows, users, items)
    users = _sorted(rows, "user", users)
    items = _sorted(rows, "item", items)
    _drop_placeholders(rows, {"user": users, "item": items})
    is_assumed = not (rows.table.header or "user" in rows.options.columns or rows.options.before)
    if is_assumed and len(rows.keep) >= _FEWEST_ROWS:
        _refuse_swapped(rows, users, items)
    return users, items


def _sorted(rows: Rows, role: str, column: Coded) -> Coded:
    in_use = column.values.where(rows.in_use(column.codes, len(column.values)), "")
    ids = Coded(*sort_ids(without_point_zero(in_use), column.codes))
    rows.drop(ids.rows(ids.values == ""), f"no {role}")
    refuse_damaged(rows.label(role), role, ids.values)
    return ids


def _split_lists(rows: Rows, column: Coded) -> Coded:
    """Give each element of a list of items its own row."""
    cells, codes = column
    mark, listed = rows.options.item_separator, are_lists(cells)
    if mark is None and not listed.any() and (likely := _list_mark(cells)):
        example = next(cell for cell in cells if likely in cell)[:60]
        raise DataError(
            f"{rows.label('item')} seems to hold lists, such as {example!r}. "
            f"Say --item-separator {likely!r} to split them, or --item-separator none if each is one id."
        )
    if mark == "none" or not (mark or listed.any()):
        return column

    def parts(cell: str, is_bracketed: bool) -> list[str]:
        if is_bracketed:
            return elements(rows.label("item"), cell)
        return cell.split(mark) if mark else [cell]

    items = pd.Series(list(map(parts, cells, listed))).iloc[codes].reset_index(drop=True).explode()
    rows.repeat(items.index.to_numpy())
    rows.columns["item"] = items
    rows.notes.append(f"The lists in {len(codes):,} rows hold {len(items):,} items, each counted as a row.")
    return rows.text("item")


def _list_mark(cells: pd.Index) -> str | None:
    """In lists, unlike ids such as `brand|size`, what ends one cell also begins others."""
    for mark in "|;, /+>":
        divided = [[part.strip() for part in cell.split(mark)] for cell in cells[:5000].tolist() if cell]
        firsts = {parts[0] for parts in divided}
        whole = {parts[0] for parts in divided if len(parts) == 1}
        like_lists = []
        for parts in divided:
            if len(parts) > 1:
                # Titles and paths have the later marks too, so their parts must be whole ids or have digits.
                is_usual = mark in "|;," or (mark == " " and all(re.search(r"\d", part) for part in parts))
                like_lists.append(whole.issuperset(parts) or (is_usual and parts[-1] in firsts))
        if len(like_lists) > min(2, len(divided) / 10) and np.mean(like_lists) > 0.3:
            return mark
    return None


def _drop_headers(rows: Rows, users: Coded, items: Coded) -> None:
    """Joining exports leaves each one's header among the data. The columns below it may differ."""
    header = filter(None, map(plain, rows.table.names))
    names = "|".join([*header, *PATTERNS["user"][:2], *PATTERNS["item"][:2]])
    plain_items = items.values.str.lower().str.replace(r":token$|[^\pL\pN]", "", regex=True)
    for row in np.flatnonzero(items.rows(plain_items.str.fullmatch(names))):
        cells = {"user": users.values[users.codes[row]], "item": items.values[items.codes[row]]}
        if not is_named(cells["user"], names):
            continue
        cells |= {role: str(column.iloc[row]) for role, column in rows.columns.items()}
        if any(plain(cell) != plain(rows.name(role)) for role, cell in cells.items()):
            raise DataError(
                f"Data row {row + 1:,} of {rows.table.name} is another header, with other columns or in "
                "another order. Give the parts the same columns, or add the later one with update."
            )
        rows.drop(np.arange(len(rows.keep)) == row, "repeated header")


def _drop_placeholders(rows: Rows, columns: Mapping[str, Coded]) -> None:
    """A word such as NA means "missing" if it has far more rows than any real id."""
    asked = rows.options.missing_ids
    real_rows, suspects = rows.keep.copy(), []
    for role, column in columns.items():
        ids = column.values
        odd = ids.str.fullmatch(_PLACEHOLDER) if asked is None else ids.isin(set(asked) - {""})
        real_rows &= ~column.rows(odd)
        suspects += [(role, code) for code in np.flatnonzero(odd).tolist()]
    # Ids that count from 0 are often in order of popularity. Both columns then begin with 0 and 1.
    from_zero = all(ids.isin(["0", "1"]).sum() == 2 for ids, _ in columns.values())
    for role, code in suspects:
        ids, codes = columns[role]
        word, count = ids[code], int((rows.keep & (codes == code)).sum())
        busiest = np.bincount(codes[real_rows]).max(initial=0)
        if word.isdecimal():
            most = max(_RARE_NUMBER, (20 if from_zero else 5) * busiest)
        else:
            most = max(_RARE, 1.5 * busiest)
        question = f"{word} is no {role}"
        said = rows.options.before.get(question) if asked is None else True
        if rows.decide(question, said, bool(count > most)):
            rows.drop(codes == code, f"no {role}")
            rows.notes.append(f'The {role} {word!r} ({count:,} rows) means "missing". See --missing-id.')
        elif not word.isdecimal() or count > max(_RARE, 2 * busiest):
            rows.notes.append(f"{word!r} counts as one {role}. If it means none, say so with --missing-id.")


def _refuse_undivided(rows: Rows, users: Coded, items: Coded) -> None:
    """A line with another separator lands whole in the first column. A few may be a footer."""
    first, second = (users, items) if rows.roles["user"] < rows.roles["item"] else (items, users)
    alone = first.values[np.unique(first.codes[second.rows(second.values == "")])]
    lines = alone[alone.str.contains(r"\S[,;|\t]\S")]
    if len(lines) > max(_RARE, len(alone) / 2):
        raise DataError(
            f"Some lines of {rows.table.name}, such as {lines[0][:60]!r}, have another separator than the "
            "rest. Save them all with the same one, or add the later part with update."
        )


def _refuse_swapped(rows: Rows, user_column: Coded, item_column: Coded) -> None:
    """With no header the user is taken to come first, but Amazon's ratings, for one, begin with the item."""
    users, items = user_column.values, item_column.values
    named = users.str.fullmatch(_LIKE_AN_ITEM).mean() > 0.5 or items.str.fullmatch(_LIKE_A_USER).mean() > 0.5
    shaped = (np.bincount(item_column.codes) == 1).mean() > 0.95 and len(items) > 3 * len(users)
    if named or (shaped and users.str.fullmatch(_LIKE_A_USER).mean() < 0.5):
        raise DataError(
            f"{rows.table.name} has no header. Its users would be like {users[-1]!r} and its items like "
            f"{items[-1]!r}, which looks swapped. Say --user-col 2 --item-col 1, or else 1 and 2."
        )


def refuse_damaged(label: str, role: str, ids: pd.Index) -> None:
    """Refuse ids that a stray quote has joined, or a spreadsheet has rounded. `label` names the column."""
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
        if zeroed and sum(long.str.len() - kept) > _CHANCE_ZEROS:
            rounded = long
    if rounded.size:
        raise DataError(
            f"A spreadsheet has rounded the ids in {label}, such as {rounded[0]!r}, so different "
            f"{role}s have become one. Export them again as text, or name another column with --{role}-col."
        )

"""Find where a table begins among the first rows of a file, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ncf_tf.errors import DataError
from ncf_tf.reading.names import PATTERNS, plain, recognise
from ncf_tf.reading.tables.table import Table

_ROWS_SEARCHED, _COLUMNS_SEARCHED = 30, 300


def find_top(
    name: str, rows: Sequence[list[str]], wanted: Collection[str], matrix: bool
) -> tuple[Table, int]:
    """Return the table, as yet unreadable, and its first row of data. `wanted` holds expected names."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise DataError(f"{name} is empty.")
    scores = [header_score(row, wanted) for row in rows[:_ROWS_SEARCHED]]
    for place in range(1, len(scores)):  # Below a likely header, a row with a number is data.
        scores[place] *= max(scores[:place]) < 2 or not any(cell.isdecimal() for cell in rows[place])
    # One known word, such as "Book", may as well be a value, so it cannot make a later row the header.
    first = scores.index(max(scores)) if max(scores) > 1 else _first_full_row(rows, matrix)
    below = [row for row in rows[first + 1 :] if any(row)]
    if matrix and below and len(below[0]) == len(rows[first]) + 1 and any(row[-1] for row in below):
        # R gives the column of row names no header.
        rows[first].insert(0, "")
    has_header = matrix or header_score(rows[first], wanted) > 0 or _stands_out(rows[first], below)
    width = len(rows[first])
    sample = [(row + [""] * width)[:width] for row in (below if has_header else [rows[first], *below])]
    above = sum(map(any, rows[:first]))
    notes = [f"Skipped {above} line{'s' * (above > 1)} above the table in {name}."] * bool(above)
    return Table(name, rows[first] if has_header else None, sample, lambda _: {}, notes), first + has_header


def header_score(row: list[str], wanted: Collection[str]) -> int:
    """How many expected names a row holds; 0 unless it names a user, an item or a wanted column."""
    asked = len({plain(name) for name in wanted} & {plain(cell) for cell in row if cell})
    found = {role: recognise(role, row[:_COLUMNS_SEARCHED]) for role in PATTERNS}
    ids_named = bool(found["user"]) + bool(found["item"])
    ids_needed = 2 if re.search(r"\d", "".join(row)) else 1
    if sum(map(bool, row)) < 2 or (not asked and ids_named < ids_needed):
        return 0
    return 2 * asked + len({places[0] for places in found.values() if places})


def _first_full_row(rows: list[list[str]], matrix: bool) -> int:
    filled = [place for place, row in enumerate(rows) if sum(map(bool, row)) > 1]
    if not filled:
        return next(place for place, row in enumerate(rows) if any(row))
    usual = Counter(len(rows[place]) for place in filled).most_common(1)[0][0]
    # A header may lack the separator that ends every other row, or name a column that they leave out.
    return next(place for place in filled if len(rows[place]) >= usual - (matrix or not rows[filled[-1]][-1]))


def _stands_out(row: list[str], below: list[list[str]]) -> bool:
    """A row of unknown words is a header if it has no number, and words where later rows have digits."""
    if any(re.fullmatch(r"[\d\W]*\d[\d\W]*", cell) for cell in row):
        return False
    columns = [[other[at] for other in below if at < len(other) and other[at]] for at in range(len(row))]
    # Nor has it an id or a date of the very form that those below it have.
    forms = ({re.sub(r"\d+", "0", each) for each in cells} for cells in columns)
    if any(
        re.search(r"\d", cell) and re.sub(r"\d+", "0", cell) in own
        for cell, own in zip(row, forms, strict=True)
    ):
        return False
    for cell, cells in zip(row, columns, strict=True):
        pattern = r"\d" if not re.search(r"\d", cell) else r"^[\d\W]+$"
        if cell and cells and sum(bool(re.search(pattern, other)) for other in cells) > 0.9 * len(cells):
            return True
    return False

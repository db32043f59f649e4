"""Decide which column plays which role."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ncf_tf.data.dates import DATE, TIME
from ncf_tf.data.numerals import tidy
from ncf_tf.errors import DataError
from ncf_tf.reading.candidates import candidates, unnamed_feedback
from ncf_tf.reading.names import PATTERNS, plain
from ncf_tf.reading.options import Column
from ncf_tf.reading.tables import Table
from ncf_tf.reading.tables.table import LAYOUTS

_REQUIRED = ("user", "item")
_MOST_LISTED = 30
_RATING = r"(10|[0-9])([.,][0-9]+)?([eE]\+0+)?|"


def names_among(asked: Iterable[Column | None]) -> list[str]:
    """The columns that were asked for by name."""
    return [text for text in map(str, asked) if text and not text.isdecimal() and text.lower() != "none"]


def choose_columns(
    table: Table, asked: Mapping[str, Column], usual: Mapping[str, int], before: Mapping[str, Any]
) -> dict[str, int]:
    """Return each role's position. `usual` gives the positions of a known format that has no header."""
    if table.width < 2:
        raise DataError(
            f"{table.name} has only one column, but needs a user and an item. "
            "Separate fields with commas, semicolons, tabs, bars or spaces, or give each event a JSON object."
        )
    roles: dict[str, int] = {}
    for role, column in asked.items():
        position = find_column(table, role, column)
        if position is None and (role in _REQUIRED or str(column).lower() != "none"):
            raise DataError(
                f"No column {column!r} in {table.name}; {_listing(table)}. {_remedy(table, role)}"
            )
        if position in roles.values():
            other = next(other for other in roles if roles[other] == position)
            raise DataError(f"--{other}-col and --{role}-col both name {table.label(roles[other])}.")
        if position is not None:
            roles[role] = position

    if table.header is None and not usual:
        usual = _by_convention(table) or (before["positions"] if before.get("width") == table.width else {})
    for role in (role for role in PATTERNS if role not in asked):
        free = [at for at in range(table.width) if at not in roles.values()]
        earlier = plain(before.get("names", {}).get(role, ""))
        if table.header is None:
            found = [at for at in free if at == usual.get(role)]
        else:
            # The column that had the role before keeps it, even beside a likelier one.
            found = [at for at in free if earlier and plain(table.header[at]) == earlier]
        if not found and (role in _REQUIRED or ("user" in roles and "item" in roles)):
            found = candidates(table, role, free, before)
        if len(found) > 1 and role != "title":
            raise DataError(
                f"The {role} in {table.name} could be {' or '.join(map(table.label, found))}. "
                f"Choose with --{role}-col{'' if role in _REQUIRED else f', or say --{role}-col none'}."
            )
        if found:
            roles[role] = found[0]

    if missing := [role for role in _REQUIRED if role not in roles]:
        raise DataError(
            f"Cannot tell which column of {table.name} is the {' and which the '.join(missing)}; "
            f"{_listing(table)}. {_remedy(table, *missing)} {LAYOUTS}"
        )
    for at in () if before or "rating" in {*roles, *asked} else unnamed_feedback(table, roles):
        raise DataError(
            f"{table.label(at)} of {table.name} looks like ratings or clicks, and without it every "
            f"row is a like. Say --rating-col {at + 1} to use it, or --rating-col none."
        )
    return {role: roles[role] for role in PATTERNS if role in roles}


def find_column(table: Table, role: str, column: Column) -> int | None:
    """A column by exact name, else by number from 1, else by name in any letter case or spacing."""
    names, text = table.header or [], str(column).strip()
    found = [at for at, name in enumerate(names) if name == text and isinstance(column, str)]
    if not found and text.isdecimal():
        return int(text) - 1 if 1 <= int(text) <= table.width else None
    found = found or [at for at, name in enumerate(names) if plain(name) and plain(name) == plain(text)]
    if len(found) > 1:
        numbers = " or ".join(f"--{role}-col {at + 1}" for at in found)
        raise DataError(f"{table.name} has several columns called {text!r}. Say {numbers}.")
    return found[0] if found else None


def describe_columns(table: Table, roles: Mapping[str, int]) -> str:
    """A note of what was used, so that a wrong guess is plain to see."""
    used = ", ".join(f"{role} from {table.label(position)}" for role, position in roles.items())
    unused = [table.label(at) for at in _filled(table) if at not in roles.values()][:_MOST_LISTED]
    start = f"{table.name} has no header. Took" if table.header is None else "Took"
    return f"{start} {used}." + (f" Not used: {', '.join(unused)}." if unused else "")


def _by_convention(table: Table) -> dict[str, int]:
    """User, item, then a rating, a time or both: assumed only if the table has exactly that shape."""
    filled = _filled(table)
    roles = {"user": 0, "item": 1}
    for position in filled[2:]:
        cells = tidy(pd.Index([row[position] for row in table.sample])).tolist()
        if all(re.fullmatch(_RATING, cell) for cell in cells) and len(roles) == 2:
            roles["rating"] = position
        elif all(re.fullmatch(TIME, cell) for cell in cells if cell) and "time" not in roles:
            roles["time"] = position
        else:
            return {}
    ids = tidy(pd.Index([cell for row in table.sample for cell in row[:2]]))
    # A date is no id, and neither are numbered things with another separator between them.
    odd = ids.str.fullmatch(rf"{DATE}|\w*[0-9]([ ,;|]\w*[0-9.]+)+").mean() > 0.4
    # Spaces cannot mark an empty field, so such lines of unequal length are lists.
    ragged = table.separator == " " and "time" not in roles and not all(map(all, table.sample))
    return roles if filled[:2] == [0, 1] and not odd and not ragged else {}


def _filled(table: Table) -> list[int]:
    return [at for at in range(table.width) if any(row[at] for row in table.sample)]


def _listing(table: Table) -> str:
    more = ", ..." * (table.width > _MOST_LISTED)
    if table.header is not None:
        return f"it has {', '.join(repr(name[:60]) for name in table.header[:_MOST_LISTED])}{more}"
    cells = (f"{number}: {cell[:40]!r}" for number, cell in enumerate(table.sample[0][:_MOST_LISTED], 1))
    return f"it has no header, and its first row is {', '.join(cells)}{more}"


def _remedy(table: Table, *roles: str) -> str:
    if table.header is None and roles == _REQUIRED:
        return (
            "Give their numbers, as in --user-col 1 --item-col 2, "
            "and any others with --time-col, --rating-col and --event-col."
        )
    return f"Give a name, or a number from 1, with {' and '.join(f'--{role}-col' for role in roles)}."

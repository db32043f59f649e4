"""The columns that suit a role, by their names and their first values. Several are a doubt."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ncf_tf.data.dates import DATE, TIME
from ncf_tf.data.numerals import MISSING, look_numeric, tidy
from ncf_tf.reading import names as usual
from ncf_tf.reading.names import in_digits, is_named, kind_of, recognise
from ncf_tf.reading.tables import Table

_DATE_AS_NUMBER = r"1[1-9][0-9]{8}([0-9]{3})*(\.[0-9]+)?|20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{6})?"
_AT_ONCE, _MOST_TYPES, _GRADE = 20, 12, r"(?i)(10|-?[0-9])([.,][0-9]0*)?|true|false|yes|no|y|n"


def candidates(table: Table, role: str, free: list[int], before: Mapping[str, Any]) -> list[int]:
    """`free` holds the columns that have no role yet, and `before` what an earlier file's reading found."""
    header = table.header or [""] * table.width
    names = {at: header[at] for at in free}
    if role == "rating":
        earlier = before.get("names", {}).get(role)
        names = {at: name for at, name in names.items() if _may_rate(name, _cells(table, at), earlier)}
    found = recognise(role, [names.get(at, "") for at in range(table.width)])
    if role == "user" and len(found) == 1:
        return found + _rival_users(table, found[0], names)
    # Times that an earlier file did without would not fit its events.
    if role == "time" and role in before.get("positions", [role]):
        return _times(table, found, names)
    if role == "rating" and not found:
        return [at for at in names if {cell.lstrip("+") for cell in _cells(table, at)} == {"-1", "1"}]
    return _event_types(table, found, names) if role == "event" else found


def unnamed_feedback(table: Table, roles: Mapping[str, int]) -> Iterator[int]:
    """The unused columns of grades up to 10, or of yes and no, that are no trait of the user or the item."""
    others = f"{usual.NO_FEEDBACK}|{usual.CIRCUMSTANCES}|{usual.POSITIONS}"
    suspects = [
        at
        for at, name in enumerate(table.header or [""] * table.width)
        if at not in roles.values()
        and not any(is_named(word, others) for word in [name, *re.findall("[A-Z]?[a-z]+|[A-Z]+", name)])
        and all(re.fullmatch(_GRADE, cell) for cell in _cells(table, at))
    ]
    # The first rows of a log of clicks may have none, so all are read, a few columns at a time for memory.
    for start in range(0, len(suspects), _AT_ONCE):
        some = [roles["user"], roles["item"], *suspects[start : start + _AT_ONCE]]
        columns = {at: cells.astype("str") for at, cells in table.read(some).items()}
        for at in some[2:]:
            codes, distinct = pd.factorize(columns[at], use_na_sentinel=False)
            grades = tidy(pd.Index(distinct))
            filled, grades = (grades != "").to_numpy()[codes], grades[grades != ""]
            if 1 < len(grades) < filled.sum() / 2 and grades.str.fullmatch(_GRADE).all():
                owners = (columns[at][filled].groupby(columns[role][filled]) for role in some[:2])
                if all(of.nunique().max() > 1 or of.ngroups >= filled.sum() - _MOST_TYPES for of in owners):
                    yield at


def _may_rate(name: str, cells: list[str], earlier: str | None) -> bool:
    # Amounts and ratings are on different scales, so one cannot stand in for the other.
    if earlier and is_named(name, usual.AMOUNTS) != is_named(earlier, usual.AMOUNTS):
        return False
    if not cells or not is_named(name, usual.MAYBE_NUMBERS):
        return True
    # Words in a column such as `feedback` are types of event, of which later rows may have more.
    words = set(cells) if is_named(name, usual.MAYBE_EVENTS) else map(in_digits, set(cells))
    return bool(look_numeric(pd.Series(list(words), dtype="str")).mean() > 0.5)


def _times(table: Table, named: list[int], names: Mapping[int, str]) -> list[int]:
    """Dates under any name beat a `time` or a `position` that holds something else."""
    vague = f"{usual.CLOCKS}|{usual.POSITIONS}"
    if any(not is_named(names[at], vague) or _holds(table, at, TIME) for at in named):
        return named
    others = [at for at, name in names.items() if not is_named(name, f"{usual.OTHER_DATES}|.*{usual.ID}")]
    dated = ([at for at in others if _holds(table, at, form)] for form in (DATE, _DATE_AS_NUMBER))
    return next(filter(None, dated), named)


def _event_types(table: Table, named: list[int], names: Mapping[int, str]) -> list[int]:
    """A column with dislikes or returns must not go unread, so it is a rival even to one named `event`."""
    untitled = (at for at, name in names.items() if not recognise("title", [name]))
    few = {at: cells for at in untitled if 0 < len(cells := set(_cells(table, at))) <= _MOST_TYPES}
    kinds = {at: set(map(kind_of, cells)) for at, cells in few.items()}
    likely = [at for at in few if is_named(names[at], usual.MAYBE_EVENTS)]
    liking = [at for at in few if "like" in kinds[at]]
    against = [at for at in few if kinds[at] & {"dislike", "return"} and at in named + likely + liking]
    against = against or [at for at in few if _is_flag(names[at], _cells(table, at))]
    if named:
        return named if set(named) & set(against) else named + against
    return against or sorted(likely, key=lambda at: at not in liking)[:1]


def _is_flag(name: str, cells: list[str]) -> bool:
    """A `recommended` that is seldom true says where the user found the item, not what they thought."""
    digits = [in_digits(cell).removesuffix(".0") for cell in cells]
    seldom = kind_of(name) == "like" and digits.count("1") < len(digits) / 3
    return is_named(name, usual.EVENT_FLAGS) and set(digits) <= {"0", "1"} and not seldom


def _rival_users(table: Table, user: int, names: Mapping[int, str]) -> list[int]:
    """Other columns that may name the person, where the likeliest is mostly empty or is a session."""
    users = [row[user] for row in table.sample]
    others = {at: name for at, name in names.items() if at != user and not is_named(name, usual.SESSIONS)}
    if not is_named(names[user], usual.SESSIONS):
        fuller = (at for at in others if min(users.count(""), len(_cells(table, at))) > len(users) / 2)
        return [at for at in fuller if recognise("user", [others[at]])]
    rivals, sessions = [], len(set(users))
    for at, name in others.items():
        # A person has several sessions, but a session has one person.
        pairs = {(row[user], row[at]) for row in table.sample}
        fits = len(pairs) == sessions and len({person for _, person in pairs}) > max(1, sessions / 10)
        telling = is_named(name, f".*({usual.ID}|email|login)") or len(users) > sessions + 20
        other_role = _holds(table, at, TIME) or any(recognise(role, [name]) for role in usual.PATTERNS)
        if fits and telling and not other_role and not is_named(name, usual.CIRCUMSTANCES):
            rivals.append(at)
    return rivals


def _cells(table: Table, position: int) -> list[str]:
    """The first values of a column, less those that are missing."""
    return [row[position][:100] for row in table.sample if row[position].lower() not in MISSING]


def _holds(table: Table, position: int, pattern: str) -> bool:
    cells = _cells(table, position)
    matches = sum(bool(re.fullmatch(pattern, cell)) for cell in cells)
    return matches > max(0.9 * len(cells), len(table.sample) / 2)

"""Decide which column of a log plays which role: as asked, as before, or by its name and first values."""

import re
from collections.abc import Mapping

import pandas as pd

from ncf_tf.data.dates import DATE, TIME
from ncf_tf.data.ids import abridged
from ncf_tf.data.numerals import MISSING, look_numeric, tidy
from ncf_tf.errors import DataError
from ncf_tf.reading import names as usual
from ncf_tf.reading.names import PATTERNS, in_digits, is_named, kind_of, plain, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import LAYOUTS, Table

_REQUIRED = ("user", "item")
_MOST_LISTED = 30
_MOST_TYPES = 12
_AGAINST = {"dislike", "return"}
_SUSPECTS_AT_ONCE = 20
_RATING = r"(10|[0-9])([.,][0-9]+)?([eE]\+0+)?|"
_GRADE = r"(?i)(10|-?[0-9])([.,][0-9]0*)?|true|false|yes|no|y|n"
_DATE_AS_NUMBER = r"1[1-9][0-9]{8}([0-9]{3})*(\.[0-9]+)?|20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{6})?"


def choose_columns(table: Table, options: ReadOptions, positions: Mapping[str, int]) -> dict[str, int]:
    """Return each role's position. `positions` gives those of a known format that has no header.

    Where several columns suit a role, or none suits the user or the item, `DataError` asks.
    """
    if table.width < 2:
        raise DataError(
            f"{table.name} has only one column, but needs a user and an item. "
            "Separate fields with commas, semicolons, tabs, bars or spaces, or give each event a JSON object."
        )
    roles = _as_asked(table, options)
    if table.header is None and not positions:
        same_width = options.before.get("width") == table.width
        positions = _by_convention(table) or (options.before["positions"] if same_width else {})
    for role in PATTERNS:
        if role in options.columns:
            continue
        free = {at: name for at, name in enumerate(table.names) if at not in roles.values()}
        if table.header is None:
            found = [at for at in free if at == positions.get(role)]
        else:
            # The column that had the role before keeps it, even beside a likelier one.
            earlier = plain(options.earlier_names.get(role, ""))
            found = [at for at, name in free.items() if earlier and plain(name) == earlier]
        if not found and (role in _REQUIRED or ("user" in roles and "item" in roles)):
            found = _candidates(table, role, free, options)
        if len(found) > 1 and role not in ("title", "basket"):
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
    if not (options.before or "rating" in roles or "rating" in options.columns):
        _refuse_unread_feedback(table, roles)
    return {role: roles[role] for role in PATTERNS if role in roles}


def _as_asked(table: Table, options: ReadOptions) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role, column in options.columns.items():
        position = table.find(role, column)
        if position is None:
            if role not in _REQUIRED and (options.is_test or str(column).lower() == "none"):
                continue
            raise DataError(
                f"No column {column!r} in {table.name}; {_listing(table)}. {_remedy(table, role)}"
            )
        for other in roles:
            if roles[other] == position:
                raise DataError(f"--{other}-col and --{role}-col both name {table.label(position)}.")
        roles[role] = position
    return roles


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


def _candidates(table: Table, role: str, free: Mapping[int, str], options: ReadOptions) -> list[int]:
    """The columns that suit a role. `free` holds the names of those that have none yet."""
    if role == "rating":
        earlier = options.earlier_names.get(role)
        free = {at: name for at, name in free.items() if _may_rate(name, _cells(table, at), earlier)}
    named = recognise(role, [free.get(at, "") for at in range(table.width)])
    if role == "user" and len(named) == 1:
        return named + _rival_users(table, named[0], free)
    # Times that an earlier file did without would not fit its events.
    if role == "time" and role in options.before.get("positions", [role]):
        return _times(table, named, free)
    if role == "rating" and not named:
        return [at for at in free if {cell.lstrip("+") for cell in _cells(table, at)} == {"-1", "1"}]
    if role == "basket" and role not in options.before.get("positions", [role]):
        return []
    if role == "event":
        return _event_types(table, named, free)
    return named


def _rival_users(table: Table, user: int, free: Mapping[int, str]) -> list[int]:
    """Other columns that may name the person, where the likeliest is mostly empty or is a session."""
    users = [row[user] for row in table.sample]
    others = {at: name for at, name in free.items() if at != user and not is_named(name, usual.SESSIONS)}
    if not is_named(free[user], usual.SESSIONS):
        if users.count("") <= len(users) / 2:
            return []
        fuller = [at for at in others if len(_cells(table, at)) > len(users) / 2]
        return [at for at in fuller if recognise("user", [others[at]])]
    rivals, sessions = [], len(set(users))
    for at, name in others.items():
        # A person has several sessions, but a session has one person.
        pairs = {(row[user], row[at]) for row in table.sample}
        fits = len(pairs) == sessions and len({person for _, person in pairs}) > max(1, sessions / 10)
        telling = is_named(name, f".*({usual.ID}|email|login)") or len(users) > sessions + 20
        other_role = _holds(table, at, TIME) or any(recognise(role, [name]) for role in PATTERNS)
        if fits and telling and not other_role and not is_named(name, usual.CIRCUMSTANCES):
            rivals.append(at)
    return rivals


def _times(table: Table, named: list[int], free: Mapping[int, str]) -> list[int]:
    """Dates under any name beat a `time` or a `position` that holds something else."""
    vague = f"{usual.CLOCKS}|{usual.POSITIONS}"
    if any(not is_named(free[at], vague) or _holds(table, at, TIME) for at in named):
        return named
    others = [at for at, name in free.items() if not is_named(name, f"{usual.OTHER_DATES}|.*{usual.ID}")]
    for pattern in (DATE, _DATE_AS_NUMBER):
        if dated := [at for at in others if _holds(table, at, pattern)]:
            return dated
    return named


def _may_rate(name: str, cells: list[str], earlier: str | None) -> bool:
    # Amounts and ratings are on different scales, so one cannot stand in for the other.
    if earlier and is_named(name, usual.AMOUNTS) != is_named(earlier, usual.AMOUNTS):
        return False
    if not cells or not is_named(name, usual.MAYBE_NUMBERS):
        return True
    # Words in a column such as `feedback` are types of event, of which later rows may have more.
    words = set(cells) if is_named(name, usual.MAYBE_EVENTS) else map(in_digits, set(cells))
    return bool(look_numeric(pd.Series(list(words), dtype="str")).mean() > 0.5)


def _event_types(table: Table, named: list[int], free: Mapping[int, str]) -> list[int]:
    """A column with dislikes or returns must not go unread, so it is a rival even to one named `event`."""
    meanings = {}
    for at, name in free.items():
        types = set(_cells(table, at))
        if 0 < len(types) <= _MOST_TYPES and not recognise("title", [name]):
            meanings[at] = set(map(kind_of, types))
    likely = [at for at in meanings if is_named(free[at], usual.MAYBE_EVENTS)]
    liking = [at for at in meanings if "like" in meanings[at]]
    against = [at for at in sorted({*named, *likely, *liking}) if meanings.get(at, set()) & _AGAINST]
    against = against or [at for at in meanings if _is_flag(free[at], _cells(table, at))]
    if named:
        return named if set(named) & set(against) else named + against
    return against or [at for at in likely if at in liking][:1] or likely[:1]


def _is_flag(name: str, cells: list[str]) -> bool:
    """A `recommended` that is seldom true says where the user found the item, not what they thought."""
    digits = [in_digits(cell).removesuffix(".0") for cell in cells]
    seldom = kind_of(name) == "like" and digits.count("1") < len(digits) / 3
    return is_named(name, usual.EVENT_FLAGS) and set(digits) <= {"0", "1"} and not seldom


def _refuse_unread_feedback(table: Table, roles: Mapping[str, int]) -> None:
    """Ask about an unused column of grades up to 10, or of yes and no."""
    no_feedback = f"{usual.NO_FEEDBACK}|{usual.CIRCUMSTANCES}|{usual.POSITIONS}"
    suspects = [
        at
        for at, name in enumerate(table.names)
        if at not in roles.values()
        and not any(is_named(word, no_feedback) for word in [name, *re.findall("[A-Z]?[a-z]+|[A-Z]+", name)])
        and all(re.fullmatch(_GRADE, cell) for cell in _cells(table, at))
    ]
    # The first rows of a log of clicks may have none, so all are read, a few columns at a time for memory.
    for start in range(0, len(suspects), _SUSPECTS_AT_ONCE):
        some = suspects[start : start + _SUSPECTS_AT_ONCE]
        fetched = table.read([roles["user"], roles["item"], *some])
        users, items, *columns = (cells.astype("str") for cells in fetched.values())
        for at, cells in zip(some, columns, strict=True):
            if _are_grades(cells, users, items):
                raise DataError(
                    f"{table.label(at)} of {table.name} looks like ratings or clicks, and without it every "
                    f"row is a like. Say --rating-col {at + 1} to use it, or --rating-col none."
                )


def _are_grades(cells: pd.Series, users: pd.Series, items: pd.Series) -> bool:
    """Whether a whole column has a few grades, which are no trait of the user or of the item."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    grades = tidy(pd.Index(distinct))
    filled = (grades != "").to_numpy()[codes]
    grades = grades[grades != ""]
    if not (1 < len(grades) < filled.sum() / 2 and grades.str.fullmatch(_GRADE).all()):
        return False
    for owners in (users, items):
        by_owner = cells[filled].groupby(owners[filled])
        varies = by_owner.nunique().max() > 1
        too_few_repeats_to_tell = by_owner.ngroups >= filled.sum() - _MOST_TYPES
        if not (varies or too_few_repeats_to_tell):
            return False
    return True


def _cells(table: Table, position: int) -> list[str]:
    """The first values of a column, less those that are missing."""
    return [row[position][:100] for row in table.sample if row[position].lower() not in MISSING]


def _holds(table: Table, position: int, pattern: str) -> bool:
    cells = _cells(table, position)
    matches = sum(bool(re.fullmatch(pattern, cell)) for cell in cells)
    return matches > max(0.9 * len(cells), len(table.sample) / 2)


def _filled(table: Table) -> list[int]:
    return [at for at in range(table.width) if any(row[at] for row in table.sample)]


def describe_columns(table: Table, roles: Mapping[str, int]) -> str:
    """A note of what was used, so that a wrong guess is plain to see."""
    used = ", ".join(f"{role} from {table.label(position)}" for role, position in roles.items())
    unused = [table.label(at) for at in _filled(table) if at not in roles.values()][:_MOST_LISTED]
    start = f"{table.name} has no header. Took" if table.header is None else "Took"
    return f"{start} {used}." + (f" Not used: {', '.join(unused)}." if unused else "")


def _listing(table: Table) -> str:
    if table.header is not None:
        return f"it has {abridged([repr(name[:60]) for name in table.header], _MOST_LISTED)}"
    cells = [f"{number}: {cell[:40]!r}" for number, cell in enumerate(table.sample[0], 1)]
    return f"it has no header, and its first row is {abridged(cells, _MOST_LISTED)}"


def _remedy(table: Table, *roles: str) -> str:
    if table.header is None and roles == _REQUIRED:
        return (
            "Give their numbers, as in --user-col 1 --item-col 2, "
            "and any others with --time-col, --rating-col and --event-col."
        )
    return f"Give a name, or a number from 1, with {' and '.join(f'--{role}-col' for role in roles)}."

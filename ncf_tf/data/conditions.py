"""Which of a catalogue's items meet a condition such as `brand=Acme` or `price<20`."""

import operator
import re
import shlex
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats
from ncf_tf.data import cells
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.dates import DAY
from ncf_tf.data.numerals import MISSING, BadValue
from ncf_tf.errors import SettingsError

SIGN = "<=|>=|!=|<|>|="
COMPARED = ("number", "date", "launch date")
_SYNONYMS = ({"1", "true", "yes", "y"}, {"0", "false", "no", "n"})
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
"""Full-width ASCII. NFKC would also join a trade mark sign to its name, and so hide a leak."""
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}


class Condition(NamedTuple):
    column: str
    sign: str
    value: str

    @classmethod
    def of(cls, text: str) -> "Condition | None":
        """None for what can only be an id, such as one that ends in ==."""
        found = re.fullmatch(f"(?s)([^<>=]+?)({SIGN})(?!=+$)(.+)", text)
        return cls(*(part.strip() for part in found.groups())) if found else None

    def __str__(self) -> str:
        return "".join(self)


def fold(text: str) -> str:
    """One form for all that differs only in letter case, width or how accents are encoded, Turkish i too."""
    folded = unicodedata.normalize("NFD", text.strip().translate(_NARROW)).casefold()
    folded = re.sub(" *> *", " > ", folded) if ">" in folded[1:] else folded
    return unicodedata.normalize("NFC", folded.replace("i\u0307", "i").replace("\u0131", "i"))


def folded(values: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(values)
    return pd.Series(pd.Index([fold(text) for text in distinct.tolist()], dtype="str")[codes], values.index)


def _as_path(catalogue: Catalogue, column: str, values: pd.Series) -> pd.Series:
    """Folded, and with one mark between the levels of a path, however it was written."""
    mark = catalogue.format(column).path
    return folded(values.str.replace(mark, ">", regex=False) if mark else values)


def having(catalogue: Catalogue, column: str, values: Iterable[str]) -> Bools:
    """The items that have any of these values. One that lists several, as a cell would, needs them all."""
    found = _as_path(catalogue, column, catalogue.values(column, ancestors=True))
    form, values = catalogue.format(column), list(map(_unquoted, values))
    is_flag, blank = found.nunique() <= 2, (catalogue.cells[column] == "").to_numpy()

    def any_of(texts: Iterable[str]) -> Bools:
        wanted = set(_as_path(catalogue, column, pd.Series(list(texts), dtype="str")))
        if is_flag:
            wanted.update(*(same for same in _SYNONYMS if wanted & same))
        # A cell such as NA was read as empty.
        empty = blank & bool(wanted & set(MISSING) - {""})
        return empty | (np.bincount(found.index[found.isin(wanted)], minlength=len(empty)) > 0)

    hit = any_of(part for value in values for part in (value, *value.split("|")))
    for value in values:
        if any(mark in value for mark in form.separators):
            hit |= np.all([any_of([part]) for part in form.split(pd.Series([value], dtype="str"))], 0)
        if catalogue.kinds[column] in COMPARED and re.match(r"[^\w<>!]?[0-9]", value):
            hit |= meeting(catalogue, Condition(column, "=", value))
    return hit


def meeting(catalogue: Catalogue, condition: Condition, strict: bool = False) -> Bools:
    """The items that meet a comparison. An empty cell meets only `!=`.

    With `strict`, a cell that cannot be compared is an error.
    """
    column, sign, value = condition
    if sign == "!=":
        return ~having(catalogue, column, [value])
    is_date = catalogue.kinds[column].endswith("date")
    # An item may have several values, such as its variants' stock. Any one of them will do.
    text = catalogue.values(column)
    stored = catalogue.numbers[column].to_numpy() if column in catalogue.numbers else None
    found = np.full(len(text), np.nan) if stored is None else stored[text.index]
    unread = np.isnan(found)
    found[unread] = _parsed(catalogue, condition, text[unread].reset_index(drop=True))
    limit, unread = _parsed(catalogue, condition, pd.Series([value], dtype="str"))[0], np.isnan(found)
    if np.isnan(limit) or (unread.any() and (strict or unread.all())):
        odd = value if np.isnan(limit) else text[unread].iloc[0]
        raise SettingsError(f"{condition} cannot be tested, since {odd[:60]!r} is no number or date.")
    # A date with no time of day stands for that whole day.
    meets = _COMPARISONS[sign](found // DAY * DAY if is_date and ":" not in value else found, limit)
    return np.bincount(text.index[meets], minlength=len(catalogue.ids)) > 0


def _parsed(catalogue: Catalogue, condition: Condition, text: pd.Series) -> Floats:
    form = catalogue.format(condition.column)
    try:
        if catalogue.kinds[condition.column].endswith("date"):
            return cells.dates(text, None, form.day_first)[0]
        return cells.numbers(text, form.unit)
    except BadValue as error:
        raise SettingsError(
            f"{condition} cannot be tested, since {text.iloc[error.place][:60]!r} {error}."
        ) from None


def refuse_leaks(catalogue: Catalogue, column: str, values: Iterable[str], excluded: Bools) -> None:
    """Raise if an item that is not `excluded` has one of these values inside a cell that was not split."""
    texts = [part for value in values if value == _unquoted(value) for part in value.split("|") if part]
    if not texts or catalogue.kinds[column].endswith("date"):
        return
    loose, found = (
        _as_path(catalogue, column, each) for each in (pd.Series(texts), catalogue.values(column))
    )
    shown, known = found[~excluded[found.index]].drop_duplicates(), set(found)
    pattern = re.compile(rf"(?<!\w)(?<!\d\.)({'|'.join(map(re.escape, set(loose)))})(?!\w|\.\d)")
    for item, cell in zip(catalogue.ids[shown.index], shown, strict=True):
        if not (inside := pattern.search(cell)):
            continue
        # In a list, "young adult" is one value. "adult gift" may be two, if there are gifts.
        rest = {words.strip() for words in re.split(r"\band\b|\0", pattern.sub("\0", cell))} - {""}
        level = any(fold(part) == inside[1] for part in cell.split(">"))
        is_phrase = not level and re.fullmatch(r"[\w\s'>-]+", cell) and not rest <= known
        if catalogue.kinds[column] != "list" or not is_phrase:
            option = shlex.quote(f"{column}=list")
            remedy = f"If that is a list, say --kind {option}"
            remedy = "Divide its values as the others are" if catalogue.kinds[column] == "list" else remedy
            remedy = "Name a path from its top" if level else remedy
            raise SettingsError(
                f"{column}={inside[1]} is excluded, but the item {item!r} would be shown, since its {column} "
                f'is {cell[:80]!r}. {remedy}. Or exclude that too, or write {column}="{inside[1]}" for that '
                "exact value alone."
            )


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch('".+"', value) else value

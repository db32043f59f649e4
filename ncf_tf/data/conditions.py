"""Which of a catalogue's items meet a condition such as `brand=Acme` or `price<20`."""

import operator
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats
from ncf_tf.data.catalogue import Catalogue
from ncf_tf.data.dates import DAY, parse_date_cells
from ncf_tf.data.numerals import MISSING, BadValue, parse_amounts
from ncf_tf.errors import SettingsError

_SYNONYMS = ({"1", "true", "yes", "y"}, {"0", "false", "no", "n"})
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
"""Full-width ASCII. NFKC would also join a trade mark sign to its name, and so hide a leak."""
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}


class Condition(NamedTuple):
    """Such as ("price", "<", "20")."""

    column: str
    sign: str
    value: str

    @classmethod
    def of(cls, text: str) -> "Condition | None":
        """None for what can only be an id, such as one that ends in ==."""
        found = re.fullmatch("(?s)([^<>=]+?)(<=|>=|!=|<|>|=)(?!=+$)(.+)", text)
        return cls(*(part.strip() for part in found.groups())) if found else None

    def __str__(self) -> str:
        return "".join(self)


class Facet:
    """One column of a catalogue, as something to choose items by. Masks follow `catalogue.ids`."""

    def __init__(self, catalogue: Catalogue, column: str) -> None:
        self.catalogue = catalogue
        self.column = column
        self.kind = catalogue.kinds[column]
        self.format = catalogue.format(column)
        self.is_date = self.kind.endswith("date")

    @cached_property
    def known(self) -> set[str]:
        """Every value that an item has, folded."""
        return set(folded(self.catalogue.values(self.column, ancestors=True)))

    @cached_property
    def _paths(self) -> pd.Series:
        return self._as_paths(self.catalogue.values(self.column, ancestors=True))

    def _as_paths(self, values: pd.Series) -> pd.Series:
        """Folded, and with one mark between the levels of a path, however it was written."""
        return folded(values.str.replace(self.format.path, ">", regex=False) if self.format.path else values)

    def _mask(self, places: pd.Index) -> Bools:
        return np.bincount(places, minlength=len(self.catalogue.ids)) > 0

    def within(self, values: Sequence[str]) -> Bools:
        """The items that have any of the plain values, and meet all the comparisons, such as "<20"."""
        # A value such as "<18" may be a category's name.
        comparisons = [value for value in values if is_comparison(value) and not self.having([value]).any()]
        plain = [value for value in values if value not in comparisons]
        within = self.having(plain) if plain else np.ones(len(self.catalogue.ids), bool)
        for comparison in comparisons:
            if not (condition := Condition.of(self.column + comparison)):
                raise SettingsError(f"{self.column}{comparison} needs a number or a date to compare with.")
            within &= self.meeting(condition)
        return within

    def having(self, values: Iterable[str]) -> Bools:
        """The items that have any of these values. One that lists several, as a cell would, needs all."""
        values = list(map(_unquoted, values))
        found = self._having_any([part for value in values for part in (value, *value.split("|"))])
        for value in values:
            if any(mark in value for mark in self.format.separators):
                parts = self.format.split(pd.Series([value], dtype="str"))
                found |= np.all([self._having_any([part]) for part in parts], axis=0)
            if (self.is_date or self.kind == "number") and re.match(r"[^\w<>!]?[0-9]", value):
                found |= self.meeting(Condition(self.column, "=", value))
        return found

    def _having_any(self, texts: list[str]) -> Bools:
        wanted = set(self._as_paths(pd.Series(texts, dtype="str")))
        for synonyms in _SYNONYMS:
            if wanted & synonyms and self._paths.nunique() <= 2:
                wanted |= synonyms
        found = self._mask(self._paths.index[self._paths.isin(wanted)])
        if (wanted - {""}) & set(MISSING):  # A cell such as NA was read as empty.
            found |= (self.catalogue.cells[self.column] == "").to_numpy()
        return found

    def meeting(self, condition: Condition, strict: bool = False) -> Bools:
        """The items that meet a comparison. An empty cell meets only `!=`.

        An item may have several values, such as its variants' stock, and any one of them will do. With
        `strict`, a cell that cannot be compared is an error.
        """
        if condition.sign == "!=":
            return ~self.having([condition.value])
        text, stored = self.catalogue.values(self.column), self.catalogue.numbers.get(self.column)
        numbers = np.full(len(text), np.nan) if stored is None else stored.to_numpy()[text.index]
        unparsed = np.isnan(numbers)
        numbers[unparsed] = self._parse(text[unparsed], condition)
        (limit,) = self._parse(pd.Series([condition.value], dtype="str"), condition)

        unreadable = np.isnan(numbers)
        if np.isnan(limit) or (unreadable.any() and (strict or unreadable.all())):
            odd = condition.value if np.isnan(limit) else text[unreadable].iloc[0]
            raise SettingsError(f"{condition} cannot be tested, since {odd[:60]!r} is no number or date.")
        if self.is_date and ":" not in condition.value:  # It stands for that whole day.
            numbers = numbers // DAY * DAY
        return self._mask(text.index[_COMPARISONS[condition.sign](numbers, limit)])

    def _parse(self, text: pd.Series, condition: Condition) -> Floats:
        try:
            if self.is_date:
                return parse_date_cells(text, None, self.format.day_first)[0]
            return parse_amounts(text, self.format.unit)
        except BadValue as error:
            odd = text.iloc[error.place][:60]
            raise SettingsError(f"{condition} cannot be tested, since {odd!r} {error}.") from None

    def refuse_leaks(self, values: Iterable[str], excluded: Bools) -> None:
        """Raise if an item that is not `excluded` has one of these values inside a cell, left unsplit."""
        texts = [part for value in values if value == _unquoted(value) for part in value.split("|") if part]
        if not texts or self.is_date:
            return
        alternatives = "|".join(map(re.escape, set(self._as_paths(pd.Series(texts)))))
        as_a_word = re.compile(rf"(?<!\w)(?<!\d\.)({alternatives})(?!\w|\.\d)")
        cells = self._as_paths(self.catalogue.values(self.column))
        shown, known = cells[~excluded[cells.index]].drop_duplicates(), set(cells)
        for item, cell in zip(self.catalogue.ids[shown.index], shown, strict=True):
            if not (match := as_a_word.search(cell)):
                continue
            value = match[1]
            if value in map(fold, cell.split(">")):
                remedy = "Name a path from its top"
            elif self.kind != "list":
                remedy = f"If that is a list, say --kind {shlex.quote(f'{self.column}=list')}"
            else:
                # In a list, "young adult" is one value. "adult gift" may be two, if there are gifts.
                rest = {words.strip() for words in re.split(r"\band\b|\0", as_a_word.sub("\0", cell))} - {""}
                if re.fullmatch(r"[\w\s'>-]+", cell) and not rest <= known:
                    continue
                remedy = "Divide its values as the others are"
            raise SettingsError(
                f"{self.column}={value} is excluded, but the item {item!r} would be shown, since its "
                f"{self.column} is {cell[:80]!r}. {remedy}. Or exclude that too, or write "
                f'{self.column}="{value}" for that exact value alone.'
            )


def fold(text: str) -> str:
    """One form for all that differs only in letter case, width or how accents are encoded, Turkish i too."""
    text = unicodedata.normalize("NFD", text.strip().translate(_NARROW)).casefold()
    if ">" in text[1:]:
        text = re.sub(" *> *", " > ", text)
    return unicodedata.normalize("NFC", text.replace("i\u0307", "i").replace("\u0131", "i"))


def folded(values: pd.Series) -> pd.Series:
    """`fold` for a column, once for each distinct value."""
    codes, distinct = pd.factorize(values)
    return pd.Series(pd.Index([fold(text) for text in distinct.tolist()], dtype="str")[codes], values.index)


def is_comparison(value: str) -> bool:
    return value.startswith(("<", ">", "!="))


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch('".+"', value) else value

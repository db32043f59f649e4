"""The options that limit what a list may hold: for one command, or stored with a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ncf_tf.cli.options import given, pairs, panel
from ncf_tf.errors import SettingsError
from ncf_tf.progress import logger

if TYPE_CHECKING:
    from ncf_tf.data import Interactions

_filter, _stored = panel("Filters"), panel("Rules, stored with the run")
_WHERE = {
    "metavar": "COLUMN=VALUE",
    "help": "Only such items of the catalogue; also <, <=, >, >= and !=. Repeatable.",
}
_MAX_PER = {"metavar": "COLUMN=N", "help": "At most N items of a list with one value. Repeatable."}
_ID_FILE = "a file with an id, or COLUMN=VALUE, on each line."


@dataclass
class Filters:
    allow: Annotated[Path | None, _filter(help=f"Only these items: {_ID_FILE}")] = None
    deny: Annotated[Path | None, _filter("--deny", "--exclude", help=f"Never these items: {_ID_FILE}")] = None
    where: Annotated[list[str] | None, _filter(**_WHERE)] = None
    max_per: Annotated[list[str] | None, _filter(**_MAX_PER)] = None
    encoding: Annotated[str | None, _filter(help="Of the id files, if not UTF-8.")] = None

    def keywords(self, log: "Interactions") -> dict[str, Any]:
        """For `recommend` and `similar`."""
        from ncf_tf.data.rules import unmatched
        from ncf_tf.reading import read_ids

        files = {name: path for name, path in (("allow", self.allow), ("deny", self.deny)) if path}
        lists = {name: read_ids(path, self.encoding, log.all_item_ids) for name, path in files.items()}
        for name, entries in lists.items():
            note_unknown(f"--{name}", unmatched(entries, log))
        return {**lists, "where": _where(self.where), "max_per": _max_per(self.max_per)}


@dataclass
class StoredRules:
    exclude: Annotated[Path | None, _stored(help=f"Never show these items: {_ID_FILE}")] = None
    where: Annotated[list[str] | None, _stored(**_WHERE)] = None
    max_per: Annotated[list[str] | None, _stored(**_MAX_PER)] = None
    no_rules: Annotated[bool, _stored("--no-rules", help="First drop all the stored rules.")] = False

    def keywords(self, encoding: str | None = None) -> dict[str, Any]:
        """For `set_rules`. The file is read once the items are known, which tell which column is meant."""
        from ncf_tf.reading import read_ids

        path = self.exclude
        exclude = (lambda log: read_ids(path, encoding, log.all_item_ids)) if path else None
        none: dict[str, Any] = {"exclude": [], "where": {}, "max_per": {}} if self.no_rules else {}
        return none | given(
            {"exclude": exclude, "where": _where(self.where), "max_per": _max_per(self.max_per)}
        )


def note_unknown(option: str, unknown: list[str]) -> None:
    if unknown:
        logger.info(
            "%s: the model does not know %d of the ids, such as %r.", option, len(unknown), unknown[0]
        )


def _where(texts: list[str] | None) -> dict[str, list[str]] | None:
    from ncf_tf.data.conditions import Condition

    found: dict[str, list[str]] = {}
    for text in texts or []:
        if not (condition := Condition.of(text)):
            raise SettingsError(
                f"--where takes COLUMN=VALUE, or a comparison such as price<20, not {text!r}."
            )
        found.setdefault(condition.column, []).append(condition.sign.removeprefix("=") + condition.value)
    return found or None


def _max_per(texts: list[str] | None) -> dict[str, int] | None:
    found = pairs("--max-per", texts)
    for column, most in found.items():
        if not most.isdecimal() or not int(most):
            raise SettingsError(f"--max-per takes COLUMN=N, with N at least 1, not '{column}={most}'.")
    return {column: int(most) for column, most in found.items()} or None

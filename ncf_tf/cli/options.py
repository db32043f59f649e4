"""The options that several commands take, in groups. Each group knows the library's keywords for them."""

# ruff: noqa: RUF009  (a field's default is its Typer option, which nothing changes)

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

import ncf_tf
from ncf_tf.errors import SettingsError
from ncf_tf.progress import logger

if TYPE_CHECKING:
    from ncf_tf.evaluation.holdout import Negatives


PANELS = ("Model and training", "Evaluation", "Saving", "Rules, stored with the run", "Filters")
"""In --help they follow the usual options, which have no panel. How files are read comes last."""


def _option(panel: str | None, *flags: str, default: Any = None, **about: Any) -> Any:
    """An option that --help lists in this panel."""
    return typer.Option(default, *flags, rich_help_panel=panel, show_default=False, **about)


_usual = partial(_option, None)
_reading = partial(_option, "Reading data")
_model = partial(_option, "Model and training")
_testing = partial(_option, "Evaluation")
_saving = partial(_option, "Saving")
_filter = partial(_option, "Filters")
_stored = partial(_option, "Rules, stored with the run")


def _column(what: str) -> Any:
    return _reading(metavar="COLUMN", help=f"{what}: a name, or a number from 1.")


CONFIG = typer.Option(
    None, metavar="FILE", help="Options from a TOML file. Those given here win.", show_default=False
)
JSON = typer.Option(False, "--json", help="Print the result as one JSON object.", show_default=False)
CUTOFFS = _testing("-k", min=1, help="The length of the lists that are scored; 10 by default. Repeatable.")
_WHERE = {
    "metavar": "COLUMN=VALUE",
    "help": "Only such items of the catalogue; also <, <=, >, >= and !=. Repeatable.",
}
_MAX_PER = {"metavar": "COLUMN=N", "help": "At most N items of a list with one value. Repeatable."}
_ID_FILE = "a file with an id, or COLUMN=VALUE, on each line."


@dataclass
class Reading:
    """How to read a log and its catalogue."""

    user_col: str | None = _column("The users")
    item_col: str | None = _column("The items")
    time_col: str | None = _column("The times, or 'none'")
    rating_col: str | None = _column("Ratings or quantities, or 'none'")
    event_col: str | None = _column("Event types, or 'none'")
    basket_col: str | None = _column("The order that a row belongs to, or 'none'")
    target: list[str] | None = _reading(
        metavar="EVENT",
        help="An event type that counts as success, or 'all'; by default purchases. Repeatable.",
    )
    event_weight: list[str] | None = _reading(
        metavar="TYPE=WEIGHT",
        help="An event type's weight; 0 leaves it out, and -1 is a dislike. Repeatable.",
    )
    min_rating: float | None = _reading(
        help="Lower ratings are dislikes; by default, the lower half of the scale."
    )
    dislikes: bool | None = _reading(
        "--dislikes/--no-dislikes", help="Without them every rating is a like, as in the papers."
    )
    unrated: str | None = _reading(
        metavar="NUMBER", help="The rating that means 'not rated', or 'none'. By default 0."
    )
    layout: Literal["events", "matrix", "lists"] | None = _reading(
        help="A row an event; a column an item; or a user and then their items on each line."
    )
    item_separator: str | None = _reading(
        metavar="MARK", help="What divides several items in one cell, or 'none'."
    )
    missing_id: list[str] | None = _reading(
        metavar="ID", help="An id that means 'missing'; '' for none. Repeatable."
    )
    quotes: bool | None = _reading(
        "--quotes/--no-quotes", help="Whether quotes enclose values, or are only text."
    )
    time_format: str | None = _reading(
        metavar="FORMAT", help="A pattern such as %d%m%Y; unix, for mixed units; or number."
    )
    items: Path | None = _usual(
        help="The catalogue: a column of item ids, and any others that describe them."
    )
    items_id_col: str | None = _column("The catalogue's ids")
    items_encoding: str | None = _reading(help="The catalogue's, if it is not the log's.")
    kind: list[str] | None = _reading(
        metavar="COLUMN=KIND",
        help="A column of the items or users is a category, list, text, number, date or vector; or ignore "
        "it. Repeatable.",
    )
    titles: Path | None = _reading(help="A file of item ids and titles.")
    user_features: Path | None = _reading(help="A column of user ids, and any others that describe them.")
    encoding: str | None = _reading(help="For text that is not UTF-8, such as cp1252.")
    decimal: Literal[".", ","] | None = _reading(help="The decimal mark, for a number such as 1,250.")
    day_first: bool | None = _reading(
        "--day-first/--month-first", help="How to read a date such as 01/02/2024."
    )

    def keywords(self) -> dict[str, Any]:
        """Those that were given, under the names that `load` has for them."""
        found = given({name.removesuffix("_col"): value for name, value in asdict(self).items()})
        if "kind" in found:
            kinds = _pairs("--kind", found.pop("kind"))
            found["kinds"] = {column: kind.lower() for column, kind in kinds.items()}
        if "missing_id" in found:
            found["missing_ids"] = found.pop("missing_id")
        if weights := _pairs("--event-weight", found.pop("event_weight", None)):
            try:
                found["event_weights"] = {name: float(weight) for name, weight in weights.items()}
            except ValueError as error:
                raise SettingsError(f"--event-weight takes TYPE=NUMBER, not {self.event_weight}.") from error
        return found

    def refuse(self, names: Iterable[str], why: str) -> None:
        """Raise if any of these options was given."""
        for name in names:
            if getattr(self, name) is not None:
                raise SettingsError(f"--{name.replace('_', '-')} would have no effect: {why}.")

    def load(self, sources: list[str], **more: Any) -> "ncf_tf.Interactions":
        """Read the sources as one log. `more` is for `load` too."""
        return ncf_tf.load(one_or_all(sources), **self.keywords(), **more)


@dataclass
class Selection:
    """Which events are not learned from."""

    test_data: Path | None = _reading(help="A ready-made test set. It is never learned from.")
    min_user_events: int = _reading(default=1, min=1, help="Do not learn users with fewer events.")
    min_item_events: int = _reading(default=1, min=1, help="Do not learn items with fewer events.")
    k_core: int | None = _reading(
        min=1, help="Before the split, keep only users with this many items, and items with this many users."
    )

    def core_of(self, log: "ncf_tf.Interactions") -> "ncf_tf.Interactions":
        return ncf_tf.k_core(log, self.k_core) if self.k_core else log

    def keywords(self) -> dict[str, Any]:
        """For `load`."""
        return {
            "test": self.test_data,
            "min_user_events": self.min_user_events,
            "min_item_events": self.min_item_events,
        }


@dataclass
class TrainingData(Selection):
    """What to train on."""

    data: list[str] | None = _usual(
        metavar="SOURCE",
        help="A file; the prefix of the NCF authors' three files; movielens/100k, /1m, /20m, /25m or "
        "/latest-small; or demo, the default, which is synthetic. Repeat it for a log in several files.",
    )


@dataclass
class Learning:
    """The settings of a model and of its training."""

    preset: Literal["paper"] | None = _usual(
        help="The paper's settings and protocol. Other options override it."
    )
    factors: int | None = _model(help="The width of the embeddings, or of a tower's last layer.")
    layers: int | None = _model(help="Hidden layers.")
    negatives: int | None = _model(help="Sampled negatives for each positive.")
    batch_size: int | None = _model(help="Positives and negatives together; under a softmax, users.")
    learning_rate: float | None = _model(help="By default it follows the batch size.")
    epochs: int | None = _model(help="The most in each stage. Validation may stop it sooner.")
    pretrain: bool | None = _model(
        "--pretrain/--no-pretrain", help="NeuMF: fuse a trained GMF and MLP. On by default."
    )
    loss: str | None = _model(
        help="GMF, MLP and NeuMF: binary or bpr. DMF: softmax, normalized, binary or squared."
    )
    members: str | None = _model(metavar="NAMES", help="Blend: its models, with commas between.")
    l2: float | None = _model(help="The weight of the L2 term.")
    set: list[str] | None = _model(
        metavar="NAME=VALUE", help="Any other setting of the model or its training. Repeatable."
    )

    def settings(self, **more: Any) -> dict[str, Any]:
        """Those that were given, by an option, by --set or in `more`."""
        own = {name: value for name, value in asdict(self).items() if name not in ("preset", "set")}
        named = given(own | more)
        others = {key.replace("-", "_"): value for key, value in _pairs("--set", self.set).items()}
        if twice := others.keys() & named.keys():
            raise SettingsError(
                f"{min(twice)} is given both as an option and with --set, and only one can hold."
            )
        return {key: None if value.lower() == "none" else value for key, value in others.items()} | named


@dataclass
class TestNegatives:
    """What the sampled protocol ranks among."""

    test_negatives: int | None = _testing(
        min=1, help="Also rank among this many items that the user lacks. The papers take 99."
    )
    test_sampling: Literal["uniform", "popularity"] | None = _testing(help="How those are drawn.")

    def negatives(self) -> "Negatives":
        from ncf_tf.evaluation.holdout import Negatives

        return Negatives(test_negatives=self.test_negatives, test_sampling=self.test_sampling)


@dataclass
class Testing(TestNegatives):
    """How a model is tested."""

    split: Literal["time", "leave-one-out", "random"] | None = _testing(
        help="By default time where there are times, else random; leave-one-out for MovieLens."
    )
    test_share: float | None = _testing(help="Of a time or a random split; by default 0.1 or 0.2.")
    k: list[int] | None = CUTOFFS
    allow_repeats: bool = _testing(
        "--allow-repeats",
        default=False,
        help="Items a user already has may be recommended and count as hits.",
    )
    baselines: str | None = _testing(
        metavar="NAMES", help="Only these, with commas between. als and bpr need `implicit`."
    )
    seed: int = _testing(default=0, min=0, max=2**32 - 1, help="For the split, the weights and the sampling.")
    seeds: int = _testing(
        default=1, min=1, help="Train with this many seeds, from --seed on, and show the spread."
    )


@dataclass
class Publishing:
    """Where and how a run is published."""

    export_dir: Path | None = _saving(
        help="TensorFlow Serving's base path; by default the run's own, or saved_models/<model>."
    )
    keep: int | None = _saving(min=1, help="Remove all but this many of the newest versions.")
    force: bool = _saving("--force", default=False, help="Publish what would be refused.")

    def run(self, folder: Path) -> "ncf_tf.Run":
        return ncf_tf.Run(folder, self.export_dir, self.keep, self.force)


@dataclass
class Saving:
    """Where a new run is saved."""

    out: Path | None = _usual(help="The run folder; by default a new one under runs/.")
    resume: bool = _saving("--resume", default=False, help="Go on with the interrupted run in --out.")
    overwrite: bool = _saving("--overwrite", default=False, help="Replace the run in --out.")


@dataclass
class ListFilters:
    """What the lists of this one command may hold."""

    allow: Path | None = _filter(help=f"Only these items: {_ID_FILE}")
    deny: Path | None = _filter("--deny", "--exclude", help=f"Never these items: {_ID_FILE}")
    where: list[str] | None = _filter(**_WHERE)
    max_per: list[str] | None = _filter(**_MAX_PER)
    encoding: str | None = _filter(help="Of the id files, if not UTF-8.")

    def keywords(self, log: "ncf_tf.Interactions") -> dict[str, Any]:
        """For `recommend` and `similar`."""
        lists = {}
        for name, path in given({"allow": self.allow, "deny": self.deny}).items():
            lists[name] = _read_ids(path, self.encoding, log)
            note_unknown(f"--{name}", lists[name], log)
        return {**lists, "where": _where(self.where), "max_per": _max_per(self.max_per)}


@dataclass
class StoredRules:
    """What every list of a run may hold from now on."""

    exclude: Path | None = _stored(help=f"Never show these items: {_ID_FILE}")
    where: list[str] | None = _stored(**_WHERE)
    max_per: list[str] | None = _stored(**_MAX_PER)
    no_rules: bool = _stored("--no-rules", default=False, help="First drop all the stored rules.")

    def keywords(self, encoding: str | None = None) -> dict[str, Any]:
        """For `set_rules`. The file is read once the items are known, which tell which column is meant."""
        exclude = partial(_read_ids, self.exclude, encoding) if self.exclude else None
        rules = given({"exclude": exclude, "where": _where(self.where), "max_per": _max_per(self.max_per)})
        return {"exclude": [], "where": {}, "max_per": {}, **rules} if self.no_rules else rules


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were left out."""
    return {key: value for key, value in values.items() if value is not None}


def names(text: str) -> list[str]:
    """Each name of a list once. They are put in lower case, but for a model named as module:Class."""
    found = [name if ":" in name else name.lower() for name in text.replace(",", " ").split()]
    return list(dict.fromkeys(found))


def one_or_all(sources: list[str]) -> str | list[str]:
    """Only a source that stands alone can be the prefix of the NCF authors' files."""
    return sources[0] if len(sources) == 1 else sources


def note_unknown(option: str, ids: list[str], log: "ncf_tf.Interactions") -> None:
    """Say so if some of the ids that were given to an option match no item."""
    from ncf_tf.data.rules import unmatched

    if unknown := unmatched(ids, log):
        logger.info(
            "%s: the model does not know %d of the ids, such as %r.", option, len(unknown), unknown[0]
        )


def _read_ids(path: Path, encoding: str | None, log: "ncf_tf.Interactions") -> list[str]:
    from ncf_tf.reading import read_ids

    return read_ids(path, encoding, log.all_item_ids)


def _pairs(option: str, texts: list[str] | None) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option."""
    found: dict[str, str] = {}
    for text in texts or []:
        key, equals, value = (part.strip() for part in text.rpartition("="))
        if not equals:
            raise SettingsError(f"{option} takes NAME=VALUE, not {text!r}.")
        if key.lower() in map(str.lower, found):
            raise SettingsError(f"{option} {key} is given more than once, and only one can hold.")
        found[key] = value
    return found


def _where(texts: list[str] | None) -> dict[str, list[str]] | None:
    from ncf_tf.data.conditions import Condition

    found: dict[str, list[str]] = {}
    for text in texts or []:
        condition = Condition.of(text)
        if not condition:
            raise SettingsError(
                f"--where takes COLUMN=VALUE, or a comparison such as price<20, not {text!r}."
            )
        found.setdefault(condition.column, []).append(condition.sign.removeprefix("=") + condition.value)
    return found or None


def _max_per(texts: list[str] | None) -> dict[str, int] | None:
    found = _pairs("--max-per", texts)
    for column, most in found.items():
        if not most.isdecimal() or not int(most):
            raise SettingsError(f"--max-per takes COLUMN=N, with N at least 1, not '{column}={most}'.")
    return {column: int(most) for column, most in found.items()} or None

"""Groups of options that several commands take."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ncf_tf.backend import import_tensorflow
from ncf_tf.errors import SettingsError

if TYPE_CHECKING:
    from ncf_tf.data import Interactions
    from ncf_tf.runs.run import Run as Writer


Run = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
OwnModel = Annotated[
    str | None,
    typer.Option(metavar="MODULE:CLASS", help="Import this first, for a run of a model of your own."),
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and pass the command the dataclass.

    A command that opens a run also gets `--model`.
    """
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        if "run" in parameters and (own := values.pop("model")):
            if ":" not in own:
                raise SettingsError("A run keeps its model. Here --model only imports one of your own.")
            import_tensorflow()
            from ncf_tf.models import model_class

            model_class(own)
        made = {
            name: group(**{f.name: values.pop(f.name) for f in fields(group)})
            for name, group in groups.items()
        }
        command(**made, **values)

    flat = [
        inner.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, outer in parameters.items()
        for inner in (inspect.signature(groups[name]).parameters.values() if name in groups else [outer])
    ]
    if "run" in parameters:
        flat.append(
            inspect.Parameter("model", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=OwnModel)
        )
    expanded.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return expanded


def panel(title: str) -> Callable[..., Any]:
    return functools.partial(typer.Option, rich_help_panel=title, show_default=False)


_reading, _model, _testing, _saving = map(
    panel, ("Reading data", "Model and training", "Evaluation", "Saving")
)


def _column(what: str) -> Any:
    return _reading(metavar="COLUMN", help=f"{what}: a name, or a number from 1.")


def pairs(option: str, texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or []:
        key, equals, value = (part.strip() for part in text.rpartition("="))
        if not equals:
            raise SettingsError(f"{option} takes NAME=VALUE, not {text!r}.")
        if key.lower() in map(str.lower, found):
            raise SettingsError(f"{option} {key} is given more than once, and only one can hold.")
        found[key] = value
    return found


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


@dataclass
class Reading:
    user_col: Annotated[str | None, _column("The users")] = None
    item_col: Annotated[str | None, _column("The items")] = None
    time_col: Annotated[str | None, _column("The times, or 'none'")] = None
    rating_col: Annotated[str | None, _column("Ratings or quantities, or 'none'")] = None
    event_col: Annotated[str | None, _column("Event types, or 'none'")] = None
    event_weight: Annotated[
        list[str] | None,
        _reading(
            metavar="TYPE=WEIGHT",
            help="An event type's weight; 0 leaves it out, and -1 is a dislike. Repeatable.",
        ),
    ] = None
    min_rating: Annotated[
        float | None, _reading(help="Lower ratings are dislikes; by default, the lower half of the scale.")
    ] = None
    dislikes: Annotated[
        bool | None,
        _reading("--dislikes/--no-dislikes", help="Without them every rating is a like, as in the papers."),
    ] = None
    unrated: Annotated[
        str | None,
        _reading(metavar="NUMBER", help="The rating that means 'not rated', or 'none'. By default 0."),
    ] = None
    layout: Annotated[
        Literal["events", "matrix", "lists"] | None,
        _reading(help="A row an event; a column an item; or a user and then their items on each line."),
    ] = None
    item_separator: Annotated[
        str | None, _reading(metavar="MARK", help="What divides several items in one cell, or 'none'.")
    ] = None
    missing_id: Annotated[
        list[str] | None, _reading(metavar="ID", help="An id that means 'missing'; '' for none. Repeatable.")
    ] = None
    quotes: Annotated[
        bool | None, _reading("--quotes/--no-quotes", help="Whether quotes enclose values, or are only text.")
    ] = None
    time_format: Annotated[
        str | None,
        _reading(metavar="FORMAT", help="A pattern such as %d%m%Y; unix, for mixed units; or number."),
    ] = None
    items: Annotated[
        Path | None, _reading(help="The catalogue: a column of item ids, and any others that describe them.")
    ] = None
    items_id_col: Annotated[str | None, _column("The catalogue's ids")] = None
    items_encoding: Annotated[str | None, _reading(help="The catalogue's, if it is not the log's.")] = None
    kind: Annotated[
        list[str] | None,
        _reading(
            metavar="COLUMN=KIND",
            help="A column of the catalogue is a category, list, text, number, date or vector; or ignore it. "
            "Repeatable.",
        ),
    ] = None
    titles: Annotated[Path | None, _reading(help="A file of item ids and titles.")] = None
    encoding: Annotated[str | None, _reading(help="For text that is not UTF-8, such as cp1252.")] = None
    decimal: Annotated[
        Literal[".", ","] | None, _reading(help="The decimal mark, for a number such as 1,250.")
    ] = None
    day_first: Annotated[
        bool | None, _reading("--day-first/--month-first", help="How to read a date such as 01/02/2024.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """Those that were given, under the names that `load` has for them."""
        found = given({f.name.removesuffix("_col"): getattr(self, f.name) for f in fields(self)})
        if "kind" in found:
            found["kinds"] = {name: kind.lower() for name, kind in pairs("--kind", found.pop("kind")).items()}
        if "missing_id" in found:
            found["missing_ids"] = found.pop("missing_id")
        if weights := pairs("--event-weight", found.pop("event_weight", None)):
            try:
                found["event_weights"] = {name: float(weight) for name, weight in weights.items()}
            except ValueError as error:
                raise SettingsError(f"--event-weight takes TYPE=NUMBER, not {self.event_weight}.") from error
        return found

    def refuse(self, names: Iterable[str], why: str) -> None:
        """Raise if any of these options was given."""
        for name in (name for name in names if getattr(self, name) is not None):
            raise SettingsError(f"--{name.replace('_', '-')} would have no effect: {why}.")

    def load(self, sources: list[str], **more: Any) -> "Interactions":
        from ncf_tf.reading import load

        return load(one_or_all(sources), **self.keywords(), **more)


def one_or_all(sources: list[str]) -> str | list[str]:
    return sources[0] if len(sources) == 1 else sources


@dataclass
class Selection:
    test_data: Annotated[Path | None, _reading(help="A ready-made test set. It is never learned from.")] = (
        None
    )
    min_user_events: Annotated[int, _reading(min=1, help="Do not learn users with fewer events.")] = 1
    min_item_events: Annotated[int, _reading(min=1, help="Do not learn items with fewer events.")] = 1


@dataclass
class Source(Selection):
    data: Annotated[
        list[str] | None,
        _reading(
            metavar="SOURCE",
            help="A file; the prefix of the NCF authors' three files; movielens/100k, /1m, /20m, /25m or "
            "/latest-small; or demo, the default, which is synthetic. Repeat it for a log in several files.",
        ),
    ] = None


@dataclass
class Learning:
    preset: Annotated[
        Literal["paper"] | None, _model(help="The paper's settings and protocol. Other options override it.")
    ] = None
    factors: Annotated[
        int | None, _model(help="The width of the embeddings, or of a tower's last layer.")
    ] = None
    layers: Annotated[int | None, _model(help="Hidden layers.")] = None
    negatives: Annotated[int | None, _model(help="Sampled negatives for each positive.")] = None
    batch_size: Annotated[
        int | None, _model(help="Positives and negatives together; under a softmax, users.")
    ] = None
    learning_rate: Annotated[float | None, _model(help="By default it follows the batch size.")] = None
    epochs: Annotated[int | None, _model(help="The most in each stage. Validation may stop it sooner.")] = (
        None
    )
    pretrain: Annotated[
        bool | None,
        _model("--pretrain/--no-pretrain", help="NeuMF: fuse a trained GMF and MLP. On by default."),
    ] = None
    loss: Annotated[
        str | None,
        _model(help="GMF, MLP and NeuMF: binary or bpr. DMF: softmax, normalized, binary or squared."),
    ] = None
    members: Annotated[
        str | None, _model(metavar="NAMES", help="Blend: its models, with commas between.")
    ] = None
    l2: Annotated[float | None, _model(help="The weight of the L2 term.")] = None
    set: Annotated[
        list[str] | None,
        _model(metavar="NAME=VALUE", help="Any other setting in docs/models.md. Repeatable."),
    ] = None

    def settings(self, **more: Any) -> dict[str, Any]:
        named = given(
            {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("preset", "set")}
        )
        named |= given(more)
        others = {key.replace("-", "_"): value for key, value in pairs("--set", self.set).items()}
        for key in others.keys() & named.keys():
            raise SettingsError(f"{key} is given both as an option and with --set, and only one can hold.")
        return {key: None if value.lower() == "none" else value for key, value in others.items()} | named


Cutoffs = Annotated[
    list[int] | None,
    _testing("-k", min=1, help="The length of the lists that are scored; 10 by default. Repeatable."),
]


def names(text: str) -> list[str]:
    """In lower case, but for a model named as module:Class."""
    return list(
        dict.fromkeys(name if ":" in name else name.lower() for name in text.replace(",", " ").split())
    )


@dataclass
class Testing:
    split: Annotated[
        Literal["time", "leave-one-out", "random"] | None,
        _testing(help="By default time where there are times, else random; leave-one-out for MovieLens."),
    ] = None
    k: Cutoffs = None
    allow_repeats: Annotated[
        bool,
        _testing("--allow-repeats", help="Items a user already has may be recommended and count as hits."),
    ] = False
    baselines: Annotated[
        str | None,
        _testing(metavar="NAMES", help="Only these, with commas between. als and bpr need `implicit`."),
    ] = None
    seed: Annotated[
        int, _testing(min=0, max=2**32 - 1, help="For the split, the weights and the sampling.")
    ] = 0
    seeds: Annotated[
        int, _testing(min=1, help="Train with this many seeds, from --seed on, and show the spread.")
    ] = 1


@dataclass
class Publishing:
    export_dir: Annotated[
        Path | None,
        _saving(help="TensorFlow Serving's base path; by default the run's own, or saved_models/<model>."),
    ] = None
    keep: Annotated[int | None, _saving(min=1, help="Remove all but this many of the newest versions.")] = (
        None
    )
    force: Annotated[bool, _saving("--force", help="Publish what would be refused.")] = False

    def run(self, folder: Path) -> "Writer":
        import_tensorflow()
        from ncf_tf.runs.run import Run

        return Run(folder, self.export_dir, self.keep, self.force)


@dataclass
class Saving:
    out: Annotated[Path | None, _saving(help="The run folder; by default a new one under runs/.")] = None
    resume: Annotated[bool, _saving("--resume", help="Go on with the interrupted run in --out.")] = False
    overwrite: Annotated[bool, _saving("--overwrite", help="Replace the run in --out.")] = False

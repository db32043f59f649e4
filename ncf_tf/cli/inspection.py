"""The command that shows how a file would be read."""

import shlex
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ncf_tf.cli import printing
from ncf_tf.cli.options import Reading, Selection
from ncf_tf.errors import DataError

if TYPE_CHECKING:
    from ncf_tf.data import Interactions

_SHOWN = 5
_SWITCHED_OFF = {"day_first": "--month-first", "dislikes": "--no-dislikes", "quotes": "--no-quotes"}


def inspect(
    files: Annotated[
        list[str], typer.Argument(help="Anything that train's --data takes.", show_default=False)
    ],
    reading: Reading,
    selection: Selection,
) -> None:
    """Show how a file would be read, what its events mean, and the command that trains on it."""
    from ncf_tf.data.interactions import summary_lines

    least = {"min_user_events": selection.min_user_events, "min_item_events": selection.min_item_events}
    log = reading.load(files, test=selection.test_data, **least)
    kept = log.for_training()
    lines = [*summary_lines(log.summary()), "", *_columns(kept), *_catalogue(kept), "", *_heaviest(kept), ""]
    try:
        lines += [_split(log), "", "Next:", f"  {_train_command(files, reading, selection)}"]
    except DataError as error:
        lines.append(f"Not ready for training: {error}")
    for line in lines:
        typer.echo(printing.plain(line))


def _columns(log: "Interactions") -> list[str]:
    """Each role's column, with values as they were understood."""
    import numpy as np

    spread = np.linspace(0, len(log) - 1, _SHOWN).astype(int)
    samples = {"user": log.user_ids[log.users[spread]], "item": log.item_ids[log.items[spread]]}
    samples["title"] = [log.titles[item] for item in samples["item"] if item in log.titles][:3]
    shown = {role: ", ".join(map(repr, dict.fromkeys(values))) for role, values in samples.items()}
    if log.times is not None:
        shown["time"] = f"{_moment(log.times.min())} to {_moment(log.times.max())}"
    if log.ratings is not None:
        values, counts = np.unique(log.ratings, return_counts=True)
        each = ", ".join(f"{value:g} ({count:,})" for value, count in zip(values[:11], counts, strict=False))
        shown["rating"] = each if len(values) <= 11 else f"{values[0]:g} to {values[-1]:g}"
    names, positions = log.origin.reading["names"], log.origin.reading["positions"]
    labels = {role: names.get(role) or f"column {at + 1}" for role, at in positions.items()}
    width = max(map(len, labels.values()))
    shown["event"] = "the types are listed above"
    return [f"{role:8}{label:{width}}  {shown.get(role) or 'empty'}" for role, label in labels.items()]


def _catalogue(log: "Interactions") -> list[str]:
    """Each of its columns, with its kind and values as they were understood."""

    from ncf_tf.data import cells

    if not (catalogue := log.catalogue):
        return []
    lines, width = (
        ["", f"Catalogue, by {catalogue.id_column!r}; --kind COLUMN=KIND changes a kind:"],
        max(map(len, ["", *catalogue.kinds])),
    )
    for name, kind in catalogue.kinds.items():
        form, filled = catalogue.format(name), catalogue.cells[name][catalogue.cells[name] != ""]
        if kind == "ignore" or not len(filled):
            shown = ""
        elif kind == "vector":
            start = ", ".join(f"{number:.2f}" for number in cells.unpacked(filled[:1])[0, :3])
            shown = f"{form.unit} numbers, such as {start}, ... at length 1"
        elif kind in ("number", "launch date"):
            spelled, found = "{:g}".format if kind == "number" else _moment, catalogue.numbers[name]
            shown = f"{spelled(found.min())} to {spelled(found.max())} {form.unit}"
        else:
            counts = catalogue.values(name, ancestors=True).value_counts()
            shown = ", ".join(
                f"{str(value)[:40]!r} ({count:,})" for value, count in counts.iloc[:_SHOWN].items()
            )
            shown += f", and {len(counts) - _SHOWN:,} more" * (len(counts) > _SHOWN)
        lines.append(f"  {name:{width}}  {kind:11}  {shown}".rstrip())
    return lines


def _moment(time: float) -> str:
    """A Unix time in seconds or finer as a date, and any other number as it is."""
    import numpy as np

    from ncf_tf.data.dates import as_seconds

    seconds = as_seconds(time)
    return f"{time:.15g}" if seconds is None else str(np.datetime64(int(seconds), "s")).replace("T", " ")


def _heaviest(log: "Interactions") -> list[str]:
    import numpy as np

    lines = []
    for role, ids, rows in (("users", log.user_ids, log.users), ("items", log.item_ids, log.items)):
        counts = np.bincount(rows)
        top = np.argsort(-counts, kind="stable")[:_SHOWN]
        listed = ", ".join(f"{ids[row]!r} ({counts[row]:,})" for row in top)
        lines.append(f"Heaviest {role}, by rows: {listed}")
    return lines


def _split(log: "Interactions") -> str:
    from ncf_tf.data import check_trainable, split

    train, test = split(log)
    check_trainable(train)
    how = "the given test set" if log.given_test else train.split
    since = f", from {_moment(test.times.min())}" if how == "time" and test.times is not None else ""
    return f"Split: {how}. {len(train):,} rows to learn from; {len(test):,} to test on{since}."


def _train_command(files: list[str], *groups: Any) -> str:
    words = ["ncf-tf", "train", *(word for file in files for word in ("--data", file))]
    for group in groups:
        for field in fields(group):
            value, option = getattr(group, field.name), f"--{field.name.replace('_', '-')}"
            if isinstance(value, bool):
                words.append(option if value else _SWITCHED_OFF[field.name])
            elif value != field.default:
                for one in value if isinstance(value, list) else [value]:
                    words += [option, str(one)]
    return shlex.join(words)

"""What `inspect` says of a log: how each column was understood, and how the log would be split."""

import shlex
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from ncf_tf.arrays import Ints
from ncf_tf.cli.options import Reading, Selection
from ncf_tf.data import Catalogue, Interactions, cells, check_trainable, split
from ncf_tf.data.dates import as_seconds
from ncf_tf.data.interactions import summary_lines
from ncf_tf.errors import DataError

SHOWN, RATINGS_SHOWN = 5, 11
SWITCHED_OFF = {"day_first": "--month-first", "dislikes": "--no-dislikes", "quotes": "--no-quotes"}


def describe(files: list[str], reading: Reading, selection: Selection) -> tuple[list[str], dict[str, Any]]:
    """Read the files as `train` would. Return the lines to print, and the same for --json."""
    log = selection.core_of(reading.load(files, **selection.keywords()))
    kept = log.for_training()
    lines = [*summary_lines(summary := log.summary()), "", *_columns(kept), ""]
    if kept.catalogue:
        lines += [*_table("Catalogue", kept.catalogue), ""]
    if kept.attributes:
        lines += [*_table("Users", kept.attributes), ""]
    lines += [
        _heaviest("users", kept.user_ids, kept.users),
        _heaviest("items", kept.item_ids, kept.items),
        "",
    ]
    command = problem = None
    try:
        lines += [_split(log), "", "Next:", f"  {(command := _train_command(files, reading, selection))}"]
    except DataError as error:
        lines.append(f"Not ready for training: {(problem := str(error))}")
    tables = {"items": kept.catalogue, "user_features": kept.attributes}
    columns = _labels(kept) | {name: dict(table.kinds) for name, table in tables.items() if table}
    return lines, {
        "data": summary,
        "columns": columns,
        "ready": not problem,
        "problem": problem,
        "command": command,
    }


def _labels(log: Interactions) -> dict[str, Any]:
    """By role, its column."""
    names, positions = log.origin.reading["names"], log.origin.reading["positions"]
    return {role: names.get(role) or f"column {at + 1}" for role, at in positions.items()}


def _columns(log: Interactions) -> list[str]:
    """Each role's column, with values as they were understood."""
    spread = np.linspace(0, len(log) - 1, SHOWN).astype(int)
    samples = {"user": log.user_ids[log.users[spread]], "item": log.item_ids[log.items[spread]]}
    samples["title"] = [log.titles[item] for item in samples["item"] if item in log.titles][:3]
    shown = {role: ", ".join(map(repr, dict.fromkeys(values))) for role, values in samples.items()}
    if log.times is not None:
        shown["time"] = f"{_moment(log.times.min())} to {_moment(log.times.max())}"
    if log.ratings is not None:
        values, counts = np.unique(log.ratings, return_counts=True)
        if len(values) > RATINGS_SHOWN:
            shown["rating"] = f"{values[0]:g} to {values[-1]:g}"
        else:
            shown["rating"] = ", ".join(f"{v:g} ({count:,})" for v, count in zip(values, counts, strict=True))
    shown["event"] = "the types are listed above"
    if log.baskets is not None:
        shown["basket"] = f"{len(np.unique(log.baskets[log.baskets != 0])):,} different orders"
    labels = _labels(log)
    width = max(map(len, labels.values()))
    return [f"{role:8}{label:{width}}  {shown.get(role) or 'empty'}" for role, label in labels.items()]


def _table(title: str, catalogue: Catalogue) -> list[str]:
    """Each of its columns, with its kind and values."""
    lines = [f"{title}, by {catalogue.id_column!r}; --kind COLUMN=KIND changes a kind:"]
    width = max(map(len, catalogue.kinds), default=0)
    for name, kind in catalogue.kinds.items():
        lines.append(f"  {name:{width}}  {kind:11}  {_values(catalogue, name)}".rstrip())
    return lines


def _values(catalogue: Catalogue, name: str) -> str:
    """A column's values, as they were understood."""
    kind, column, unit = catalogue.kinds[name], catalogue.cells[name], catalogue.format(name).unit
    filled = column[column != ""]
    if kind == "ignore" or not len(filled):
        return ""
    if kind == "vector":
        start = ", ".join(f"{number:.2f}" for number in cells.unpacked(filled[:1])[0, :3])
        return f"{unit} numbers, such as {start}, ... at length 1"
    if kind in ("number", "launch date"):
        numbers = catalogue.numbers[name]
        as_text = "{:g}".format if kind == "number" else _moment
        return f"{as_text(numbers.min())} to {as_text(numbers.max())} {unit}"
    counts = catalogue.values(name, ancestors=True).value_counts()
    shown = [f"{str(value)[:40]!r} ({count:,})" for value, count in counts.iloc[:SHOWN].items()]
    if len(counts) > SHOWN:
        shown.append(f"and {len(counts) - SHOWN:,} more")
    return ", ".join(shown)


def _moment(time: float) -> str:
    """A Unix time in seconds or finer as a date, and any other number as it is."""
    seconds = as_seconds(time)
    return f"{time:.15g}" if seconds is None else str(np.datetime64(int(seconds), "s")).replace("T", " ")


def _heaviest(role: str, ids: pd.Index, rows: Ints) -> str:
    counts = np.bincount(rows)
    top = np.argsort(-counts, kind="stable")[:SHOWN]
    listed = ", ".join(f"{ids[row]!r} ({counts[row]:,})" for row in top)
    return f"Heaviest {role}, by rows: {listed}"


def _split(log: Interactions) -> str:
    train, test = split(log)
    check_trainable(train)
    how = "the given test set" if log.given_test else train.split
    since = f", from {_moment(test.times.min())}" if how == "time" and test.times is not None else ""
    return f"Split: {how}. {len(train):,} rows to learn from; {len(test):,} to test on{since}."


def _train_command(files: list[str], *groups: Reading | Selection) -> str:
    """The command that trains on the files, with the options that were given here."""
    words = ["ncf-tf", "train", *(word for file in files for word in ("--data", file))]
    for group in groups:
        for field in fields(group):
            value, option = getattr(group, field.name), f"--{field.name.replace('_', '-')}"
            if isinstance(value, bool):
                words.append(option if value else SWITCHED_OFF[field.name])
            elif value != getattr(type(group), field.name).default:
                for one in value if isinstance(value, list) else [value]:
                    words += [option, str(one)]
    return shlex.join(words)

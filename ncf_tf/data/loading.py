"""Turn a source into Interactions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.data import movielens
from ncf_tf.data.cleaning import clean
from ncf_tf.data.columns import choose_columns, find_column, names_among, remember_columns
from ncf_tf.data.ids import as_ids
from ncf_tf.data.interactions import Interactions
from ncf_tf.data.lists import read_negatives
from ncf_tf.data.options import Column, DecimalMark, ReadOptions
from ncf_tf.data.readers import Table, locate, open_frame, open_table
from ncf_tf.data.readers.files import beside
from ncf_tf.data.synthetic import demo
from ncf_tf.data.titles import read_titles

Source = str | Path | pd.DataFrame

_CLASSIC_COLUMNS = {"user": 0, "item": 1, "rating": 2, "time": 3}
_NCF_TRAIN, _NCF_TEST, _NCF_NEGATIVES = ".train.rating", ".test.rating", ".test.negative"


def load(
    source: Source = "demo",
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = None,
    rating: Column | None = None,
    event: Column | None = None,
    test: Source | None = None,
    event_weights: Mapping[str, float] | None = None,
    min_rating: float | None = None,
    min_user_events: int = 1,
    min_item_events: int = 1,
    titles: Source | Mapping[str, str] | None = None,
    encoding: str | None = None,
    day_first: bool | None = None,
    decimal: DecimalMark | None = None,
    like: Interactions | None = None,
) -> Interactions:
    """Read `demo`, `movielens/<release>`, a file, the prefix of the three NCF files, or a DataFrame.

    A column is a name or a number from 1. Those left out are recognised by name; "none" ignores a time,
    rating or event column. `test` is read with the same options into `given_test`. `like` is an earlier log
    from the same source: what its reading was told or found out holds where this call and file are silent.
    """
    asked = {"user": user, "item": item, "time": time, "rating": rating, "event": event}
    options = ReadOptions(
        columns={role: column for role, column in asked.items() if column is not None},
        event_weights=event_weights or {},
        min_rating=min_rating,
        min_user_events=min_user_events,
        min_item_events=min_item_events,
        encoding=encoding,
        day_first=day_first,
        decimal=decimal,
    ).after(like.origin.reading if like else {})
    if isinstance(source, str | Path) and not _path(source).is_file() and _path(source, _NCF_TRAIN).exists():
        test = _path(source, _NCF_TEST) if test is None else test
        log = _renamed(_read(_path(source, _NCF_TRAIN), options), Path(source).name)
    else:
        log = _read(source, options)
    if test is not None:
        log = replace(log, given_test=_read(test, options.after(log.origin.reading), as_test=True))
    if like:
        log = replace(
            log, titles={item: text for item, text in log.titles.items() if item not in like.titles}
        )
    return _titled(log, titles, options)


def check_trainable(log: Interactions) -> None:
    """Refuse a log from which nothing can be learned."""
    advice = "Check --user-col, --item-col and any filters, or use a longer log."
    for role, ids in (("user", log.user_ids), ("item", log.item_ids)):
        if len(ids) < 2:
            raise DataError(f"{log.origin.name} has only one {role}, and training needs several. {advice}")
    if log.histories.lengths.max() < 2:
        raise DataError(f"No user of {log.origin.name} has two items, so there is nothing to learn. {advice}")
    if log.histories.lengths.min() == len(log.item_ids):
        raise DataError(
            f"Every user of {log.origin.name} has every item, so there is nothing to learn. {advice}"
        )


def _path(source: str | Path, ending: str = "") -> Path:
    return Path(f"{source}{ending}").expanduser()


def _read(source: Source, options: ReadOptions, *, as_test: bool = False) -> Interactions:
    if isinstance(source, pd.DataFrame):
        return _events(open_frame(source), options, as_test)
    if not isinstance(source, str | Path):
        raise DataError(f"A source is a name, a path or a pandas DataFrame, not a {type(source).__name__}.")
    if str(source) == "demo" and not Path(source).is_file():
        return _demo(options)
    if not _path(source).exists():
        if str(source).lower().startswith("movielens/"):
            table = movielens.fetch(str(source).lower().partition("/")[2].removesuffix("-ratings"))
            return replace(_events(table, options, as_test), split="leave-one-out")
        hint = "" if as_test else " --data takes a file, demo, movielens/100k, or the prefix of NCF files."
        raise DataError(f"There is no file {source}.{hint}")
    return _read_file(_path(source), options, as_test)


def _read_file(path: Path, options: ReadOptions, as_test: bool) -> Interactions:
    file = locate(path, movielens.TITLE_FILES)
    table = open_table(
        file, options.encoding, names_among({**options.before.get("names", {}), **options.columns})
    )
    is_movielens, is_ncf = movielens.is_movielens(file, table), file.name.endswith((_NCF_TRAIN, _NCF_TEST))
    if not is_movielens and not is_ncf:
        return _events(table, options, as_test)
    log = replace(_events(table, options, as_test, _CLASSIC_COLUMNS), split="leave-one-out")
    if is_movielens and (movies := beside(file, movielens.TITLE_FILES[file.name.lower()])).exists():
        log = replace(log, titles=read_titles(movies, ReadOptions(encoding=options.encoding)))
    negatives = beside(file, file.name.removesuffix(_NCF_TEST) + _NCF_NEGATIVES)
    return replace(log, negatives=read_negatives(negatives)) if negatives.exists() else log


def _events(
    table: Table, options: ReadOptions, as_test: bool, usual: Mapping[str, int] | None = None
) -> Interactions:
    asked = options.columns
    if as_test:
        # A test set needs only users and items, and has few events for each.
        asked = {
            role: column
            if role in ("user", "item") or find_column(table, role, column) is not None
            else "none"
            for role, column in asked.items()
        }
    roles = choose_columns(table, asked, usual or {}, options.before)
    if as_test:
        options = replace(
            options,
            min_user_events=1,
            min_item_events=1,
            min_rating=options.min_rating if "rating" in roles else None,
            event_weights=options.event_weights if "event" in roles else {},
        )
    log = clean(table, roles, options)
    reading = {**log.origin.reading, **remember_columns(table, roles), "options": options.lasting()}
    return replace(log.take(log.order()), origin=replace(log.origin, reading=reading))


def _demo(options: ReadOptions) -> Interactions:
    log = demo()
    if options == ReadOptions(before=options.before):
        return log
    read = _events(open_frame(log.to_frame(), log.origin.name), options, as_test=False)
    return replace(read, origin=replace(read.origin, synthetic=True), titles=log.titles)


def _renamed(log: Interactions, name: str) -> Interactions:
    return replace(log, origin=replace(log.origin, name=name))


def _titled(
    log: Interactions, source: Source | Mapping[str, str] | None, options: ReadOptions
) -> Interactions:
    """Add the given titles to those that came with the log, and keep the ones that it has items for."""
    given: dict[str, str] = {}
    if isinstance(source, Mapping):
        given = dict(zip(as_ids(source), map(str, source.values()), strict=True))
    elif source is not None:
        given = read_titles(source if isinstance(source, pd.DataFrame) else locate(_path(source)), options)
    items, titles = log.item_ids.tolist(), {**log.titles, **given}
    if source is not None and not any(item in given for item in items):
        note = f"None of the titles is for an item of the log, whose ids are like {items[0]!r}."
        log = replace(log, origin=replace(log.origin, notes=(*log.origin.notes, note)))
    return replace(log, titles={item: titles[item] for item in items if item in titles})

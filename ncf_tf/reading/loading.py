"""Turn a source into Interactions."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from scipy import sparse

from ncf_tf.data import Catalogue, Interactions, as_ids, demo
from ncf_tf.data.catalogue import LISTED
from ncf_tf.data.combining import join
from ncf_tf.data.numerals import DecimalMark
from ncf_tf.errors import DataError, NoEventsError, SettingsError
from ncf_tf.reading import movielens
from ncf_tf.reading.catalogues import read_catalogue, read_titles
from ncf_tf.reading.columns import choose_columns, find_column, names_among
from ncf_tf.reading.events import read_events
from ncf_tf.reading.lists import read_negatives
from ncf_tf.reading.options import Column, Layout, ReadOptions
from ncf_tf.reading.shapes import as_events, as_order_lines, users_first
from ncf_tf.reading.tables import Table, locate, open_frame, open_sparse, open_table, parts_of
from ncf_tf.reading.tables.files import beside

Source: TypeAlias = str | Path | pd.DataFrame | sparse.sparray | sparse.spmatrix

CATALOGUE_OPTIONS = ("items_id", "items_encoding", "kinds")
_SHARED_OPTIONS = ("item", "encoding", "quotes", "decimal", "day_first")
_CLASSIC_COLUMNS = {"user": 0, "item": 1, "rating": 2, "time": 3}
_NCF_TRAIN, _NCF_TEST, _NCF_NEGATIVES = ".train.rating", ".test.rating", ".test.negative"


def load(
    source: Source | Sequence[Source] = "demo",
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = None,
    rating: Column | None = None,
    event: Column | None = None,
    test: Source | None = None,
    event_weights: Mapping[str, float] | None = None,
    min_rating: float | None = None,
    dislikes: bool | None = None,
    unrated: float | str | None = None,
    min_user_events: int = 1,
    min_item_events: int = 1,
    items: str | Path | pd.DataFrame | None = None,
    items_id: Column | None = None,
    items_encoding: str | None = None,
    kinds: Mapping[str, str] | None = None,
    titles: Source | Mapping[str, str] | None = None,
    layout: Layout | None = None,
    item_separator: str | None = None,
    missing_ids: Iterable[str] | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    day_first: bool | None = None,
    time_format: str | None = None,
    decimal: DecimalMark | None = None,
    like: Interactions | None = None,
) -> Interactions:
    """Read a log of events. What is left out is recognised; where that would be a guess, `DataError` asks.

    Args:
        source: `demo`, `movielens/<release>`, a file, the NCF files' prefix, a DataFrame or a sparse matrix.
            A list of them, a glob or a folder of numbered parts is read as one log.
        user, item, time, rating, event: A column's name, or its number from 1. "none" ignores the last three.
        test: A ready-made test set, which `split` returns and nothing learns from.
        event_weights: By event type. 0 leaves a type out, and a negative weight makes it a dislike.
        min_rating: Lower ratings are dislikes. By default the lower half of the scale is.
        dislikes: False counts every rating as a like, which is the default for MovieLens and the NCF files.
        unrated: The number that means "not rated", by default 0. With another, or "none", 0 is the worst.
        min_user_events, min_item_events: Rarer ones are not learned from. They are counted after the split.
        items: The catalogue: a table with a column of item ids, and any others that describe them.
        items_id, items_encoding: Its column of ids, and its encoding if that is not the log's.
        kinds: By column of the catalogue: category, list, text, number, date, vector or ignore.
        titles: A table of item ids and titles, or a mapping.
        layout: "matrix" for a column an item, or "lists" for a user and then their items on each line.
        item_separator: What divides several items in one cell, or "none".
        missing_ids: The ids that mean "missing", in place of those that are recognised.
        quotes: False reads quotes as text. True trusts them even where they seem to swallow rows.
        encoding, day_first, decimal: For text that is not UTF-8, for 01/02/2024, and for 1,250.
        time_format: A `strptime` pattern, "unix" for Unix times in mixed units, or "number".
        like: An earlier log from the same source. How it was read holds where this call and file are silent.

    >>> log = ncf_tf.load("orders.csv", user="customer", event_weights={"purchase": 4})
    """
    given = {name: value for name, value in locals().items() if name in ReadOptions.model_fields}
    asked = {"user": user, "item": item, "time": time, "rating": rating, "event": event}
    given["columns"] = {role: column for role, column in asked.items() if column is not None}
    given["event_weights"] = {str(name): weight for name, weight in (event_weights or {}).items()}
    given["kinds"] = kinds or {}
    if items is None and (kinds or items_id or items_encoding):
        raise SettingsError("--kind, --items-id-col and --items-encoding need --items.")
    given["missing_ids"] = None if missing_ids is None else as_ids(missing_ids)
    if min(min_user_events, min_item_events) < 1:
        raise SettingsError("--min-user-events and --min-item-events must be at least 1.")
    if like and dislikes not in (None, like.dislikes):
        raise SettingsError("--dislikes and --no-dislikes cannot change for a later file. Train afresh.")
    options = _after(ReadOptions(**given), like)
    if isinstance(source, str | Path) and not _path(source).is_file() and _path(source, _NCF_TRAIN).exists():
        test = _path(source, _NCF_TEST) if test is None else test
        log = read_log(_path(source, _NCF_TRAIN), options)
        log = replace(log, origin=replace(log.origin, name=Path(source).name))
    else:
        log = _read_parts(source if isinstance(source, list | tuple) else [source], options)
    if like:
        fresh = {item: text for item, text in log.titles.items() if item not in like.titles}
        log = replace(log.judged_like(like), titles=fresh, event_titles=None)
    given_test = None if test is None else _read_parts([test], _after(options, log), as_test=True)
    log = replace(log, given_test=given_test, min_events=(int(min_user_events), int(min_item_events)))
    if items is not None:
        catalogue = _catalogue(items, _after(options, log), like or replace(log, catalogue=None))
        if not like and not log.item_ids.isin(catalogue.ids).any():
            raise DataError(
                f"The catalogue has none of the log's items. Its ids are like {catalogue.ids[0]!r}, and the "
                f"log's like {log.item_ids[0]!r}. Give both the same ids, or see --items-id-col."
            )
        log = replace(log, catalogue=log.catalogue.updated(catalogue, 0) if log.catalogue else catalogue)
    if log.catalogue and not like:
        log = replace(log, catalogue=replace(log.catalogue, complete=log.catalogue.dates[LISTED].min()))
    return _titled(log, titles, options)


def load_catalogue(items: str | Path | pd.DataFrame, like: Interactions, **reading: Any) -> Catalogue:
    """Read items that add to the catalogue of `like`, or change it. `reading` holds keywords of `load`."""
    options = {name: reading[name] for name in reading.keys() & {*CATALOGUE_OPTIONS, *_SHARED_OPTIONS}}
    columns = {"item": item} if (item := options.pop("item", None)) else {}
    return _catalogue(items, _after(ReadOptions(columns=columns, **options), like), like)


def _catalogue(items: str | Path | pd.DataFrame, options: ReadOptions, log: Interactions) -> Catalogue:
    if not isinstance(items, str | Path | pd.DataFrame):
        raise DataError(f"items is a path or a DataFrame, not a {type(items).__name__}.")
    file = items if isinstance(items, pd.DataFrame) else locate(_path(items), movielens.TITLE_FILES.values())
    try:
        found = read_catalogue(
            file, options.changed(encoding=options.items_encoding or options.encoding), log
        )
    except DataError as error:
        raise DataError(str(error).replace("--encoding", "--items-encoding")) from None
    garbled = (cells.str.contains("[ÂÃ][\x80-\xbf]").any() for _, cells in found.cells.items())
    if options.encoding and not options.items_encoding and any(garbled):
        raise DataError(f"The catalogue is garbled as {options.encoding}. Say --items-encoding utf-8.")
    return found


def _after(options: ReadOptions, log: Interactions | None) -> ReadOptions:
    return options.after({**log.origin.reading, "dislikes": log.dislikes}) if log else options


def _path(source: str | Path, ending: str = "") -> Path:
    return Path(f"{source}{ending}").expanduser()


def _read_parts(sources: Sequence[Source], options: ReadOptions, as_test: bool = False) -> Interactions:
    """What the first one settles holds for the others."""
    if not sources or not all(isinstance(each, Source) for each in sources):
        raise DataError("A source is a path, a DataFrame, a sparse matrix or a list of those.")
    sources = [
        p for each in sources for p in (parts_of(_path(each)) if isinstance(each, str | Path) else [each])
    ]
    parts: list[Interactions] = []
    for source in sources if len(sources) > 1 else ():
        with suppress(NoEventsError):
            parts.append(read_log(source, _after(options, parts[0] if parts else None), as_test=as_test))
    return join(parts) if parts else read_log(sources[0], options, as_test=as_test)


def read_log(source: Source, options: ReadOptions, *, as_test: bool = False) -> Interactions:
    if isinstance(source, pd.DataFrame):
        pivoted = options.layout in ("matrix", "lists") and "user" not in options.columns
        source = users_first(source) if pivoted else source
        return _events(open_frame(source), options, as_test)
    if not isinstance(source, str | Path):
        return _events(open_sparse(source), options.changed(layout=None), as_test)
    if str(source) == "demo" and not Path(source).is_file():
        made = demo()
        log = _events(open_frame(made.to_frame(), made.origin.name), options, as_test)
        return replace(log, origin=replace(log.origin, synthetic=True), titles=made.titles)
    if not _path(source).exists():
        if str(source).lower().startswith("movielens/"):
            table, films = movielens.fetch(str(source).lower().partition("/")[2].removesuffix("-ratings"))
            log = _events(table, options, as_test, classic=True)
            return replace(log, catalogue=read_catalogue(films, ReadOptions(), log))
        hint = "" if as_test else " --data takes a file, demo, movielens/100k, or the prefix of NCF files."
        raise DataError(f"There is no file {source}.{hint}")

    file = locate(_path(source), movielens.TITLE_FILES)
    table = open_table(
        file, options, names_among({**options.before.get("names", {}), **options.columns}.values())
    )
    is_movielens = movielens.is_movielens(file, table)
    log = _events(table, options, as_test, is_movielens or file.name.endswith((_NCF_TRAIN, _NCF_TEST)))
    if is_movielens and (movies := beside(file, movielens.TITLE_FILES[file.name.lower()])).exists():
        log = replace(log, catalogue=read_catalogue(movies, ReadOptions(encoding=options.encoding), log))
    negatives = beside(file, file.name.removesuffix(_NCF_TEST) + _NCF_NEGATIVES)
    return replace(log, negatives=read_negatives(negatives)) if negatives.exists() else log


def _events(table: Table, options: ReadOptions, as_test: bool, classic: bool = False) -> Interactions:
    """`classic` is for the papers' data sets, which keep the papers' protocol."""
    asked, table = options.columns, as_order_lines(table)
    if options.missing_ids is None and (classic or table.numbered or options.layout == "matrix"):
        # Here 0 is the first user or item, however busy.
        options = options.changed(missing_ids=[])
    if options.layout in ("matrix", "lists"):
        table, asked = as_events(table, options), {role: c for role, c in asked.items() if role == "rating"}
    if as_test:
        # A test set needs only users and items.
        absent = [role for role in asked if find_column(table, role, asked[role]) is None]
        asked = {**asked, **{role: "none" for role in absent if role not in ("user", "item")}}
    roles = choose_columns(table, asked, _CLASSIC_COLUMNS if classic else {}, options.before)
    if as_test:
        options = options.changed(
            min_rating=options.min_rating if "rating" in roles else None,
            unrated=options.unrated if "rating" in roles else None,
            event_weights=options.event_weights if "event" in roles else {},
        )
    usual = options.before.get("dislikes", not classic or options.min_rating is not None)
    log = read_events(table, roles, options, usual if options.dislikes is None else options.dislikes)
    return replace(log.take(log.order()), origin=log.origin, split="leave-one-out" if classic else log.split)


def _titled(
    log: Interactions, source: Source | Mapping[str, str] | None, options: ReadOptions
) -> Interactions:
    """Given titles win over the catalogue's, and those over the rows'. Only known items keep theirs."""
    given: dict[str, str] = {}
    if isinstance(source, Mapping):
        given = dict(zip(as_ids(list(source)), map(str, source.values()), strict=True))
    elif source is not None:
        given = read_titles(
            source if isinstance(source, pd.DataFrame) else locate(_path(source)), options, log
        )
    items = log.all_item_ids.tolist()
    if source is not None and not any(item in given for item in items):
        note = f"None of the titles is for an item of the log, whose ids are like {items[0]!r}."
        log = replace(log, origin=replace(log.origin, notes=(*log.origin.notes, note)))
    given = {**(log.catalogue.titles if log.catalogue else {}), **given}
    titles, own = {**log.titles, **given}, log.event_titles
    own = own and own.of(~log.item_ids.isin(list(given))[log.items])
    return replace(log, titles={item: titles[item] for item in items if item in titles}, event_titles=own)

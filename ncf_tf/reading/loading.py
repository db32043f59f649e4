"""Turn a source into `Interactions`: its events, then any test set, catalogue and titles."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from scipy import sparse

from ncf_tf.data import Catalogue, Interactions, as_ids, demo
from ncf_tf.data.catalogue import LISTED
from ncf_tf.data.combining import join, spelled_like, with_attributes, with_catalogue
from ncf_tf.data.ids import respelled
from ncf_tf.data.numerals import DecimalMark
from ncf_tf.errors import DataError, NoEventsError, SettingsError
from ncf_tf.reading.catalogues import read_attributes, read_catalogue
from ncf_tf.reading.columns import choose_columns
from ncf_tf.reading.events import choose_targets, read_events
from ncf_tf.reading.files import File, beside, locate, parts_of
from ncf_tf.reading.formats import open_frame, open_sparse, open_table
from ncf_tf.reading.items import read_titles
from ncf_tf.reading.names import plain
from ncf_tf.reading.options import Column, Layout, ReadOptions, names_among
from ncf_tf.reading.sources import (
    FILM_FILES,
    NCF_NEGATIVES,
    NCF_TEST,
    NCF_TRAIN,
    POSITIONS_IN_PAPERS,
    USER_FILES,
    as_events,
    as_order_lines,
    fetch_movielens,
    is_movielens,
    read_negatives,
    users_first,
)
from ncf_tf.reading.tables import Table

Source: TypeAlias = str | Path | pd.DataFrame | sparse.sparray | sparse.spmatrix

CATALOGUE_OPTIONS = ("items_id", "items_encoding", "kinds")
_SHARED_OPTIONS = ("user", "item", "encoding", "quotes", "decimal", "day_first")


def load(
    source: Source | Sequence[Source] = "demo",
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = None,
    rating: Column | None = None,
    event: Column | None = None,
    basket: Column | None = None,
    test: Source | None = None,
    target: str | Iterable[str] | None = None,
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
    user_features: str | Path | pd.DataFrame | None = None,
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
        basket: Likewise, the column of the order that a row belongs to.
        test: A ready-made test set, which `split` returns and nothing learns from.
        target: The types of event that count as success, or "all". By default, purchases where there are
            weaker events too.
        event_weights: By event type. 0 leaves a type out, and a negative weight makes it a dislike.
        min_rating: Lower ratings are dislikes. By default the lower half of the scale is.
        dislikes: False counts every rating as a like, which is the default for MovieLens and the NCF files.
        unrated: The number that means "not rated", by default 0. With another, or "none", 0 is the worst.
        min_user_events, min_item_events: Rarer ones are not learned from. They are counted after the split.
        items: The catalogue: a table with a column of item ids, and any others that describe them.
        items_id, items_encoding: Its column of ids, and its encoding if that is not the log's.
        kinds: By column of either table: category, list, text, number, date, vector or ignore.
        titles: A table of item ids and titles, or a mapping.
        user_features: A table with a column of user ids, and any others that describe them.
        layout: "matrix" for a column an item, or "lists" for a user and then their items on each line.
        item_separator: What divides several items in one cell, or "none".
        missing_ids: The ids that mean "missing", in place of those that are recognised.
        quotes: False reads quotes as text. True trusts them even where they seem to swallow rows.
        encoding, day_first, decimal: For text that is not UTF-8, for 01/02/2024, and for 1,250.
        time_format: A `strptime` pattern, "unix" for Unix times in mixed units, or "number".
        like: An earlier log from the same source. How it was read holds where this call and file are silent.

    Example:
        >>> log = ncf_tf.load("orders.csv", user="customer", event_weights={"purchase": 4})
    """
    if items is None and (items_id or items_encoding or (kinds and user_features is None)):
        raise SettingsError("--kind, --items-id-col and --items-encoding need --items.")
    if min(min_user_events, min_item_events) < 1:
        raise SettingsError("--min-user-events and --min-item-events must be at least 1.")
    if like and dislikes not in (None, like.dislikes):
        raise SettingsError("--dislikes and --no-dislikes cannot change for a later file. Train afresh.")
    columns = {"user": user, "item": item, "time": time, "rating": rating, "event": event, "basket": basket}
    if target is not None:
        target = sorted({name.casefold() for name in as_ids(target)})
        if like and target != list(like.targets or ["all"]):
            raise SettingsError("--target cannot change for a later file. Train afresh.")
    options = ReadOptions(
        columns={role: column for role, column in columns.items() if column is not None},
        event_weights={str(name): weight for name, weight in (event_weights or {}).items()},
        target=target,
        min_rating=min_rating,
        dislikes=dislikes,
        unrated=unrated,  # type: ignore[arg-type]
        layout=layout,
        item_separator=item_separator,
        missing_ids=None if missing_ids is None else as_ids(missing_ids),
        quotes=quotes,
        encoding=encoding,
        day_first=day_first,
        time_format=time_format,
        decimal=decimal,
        items_id=items_id,
        items_encoding=items_encoding,
        kinds=kinds or {},  # type: ignore[arg-type]
    ).after(like)

    if isinstance(source, str | Path) and not _path(source).is_file() and _path(source, NCF_TRAIN).exists():
        test = _path(source, NCF_TEST) if test is None else test
        log = _read_one(_path(source, NCF_TRAIN), options)
        log = replace(log, origin=replace(log.origin, name=Path(source).name))
    else:
        log = _read_all(source if isinstance(source, list | tuple) else [source], options)
    if like:
        fresh = {item: text for item, text in log.titles.items() if item not in like.titles}
        log = replace(log.judged_like(like), titles=fresh, event_titles=None)
    else:
        log = replace(log, targets=choose_targets(log, options.target))
    given_test = None if test is None else _read_all([test], options.after(log).changed(is_test=True))
    log = replace(log, given_test=given_test, min_events=(int(min_user_events), int(min_item_events)))

    if user_features is not None:
        table, options = _attributes(
            user_features, options.after(log), like or replace(log, attributes=None), items
        )
        if not like and not log.user_ids.isin(table.ids).any():
            raise DataError(
                f"The table of users has none of the log's. Its ids are like {table.ids[0]!r}, and the log's "
                f"like {log.user_ids[0]!r}. Give both the same ids."
            )
        log = replace(log, attributes=table)
    if items is not None:
        catalogue = _catalogue(items, options.after(log), like or replace(log, catalogue=None))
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
    """Read items that add to a log's catalogue, or change it.

    Args:
        items: A table with a column of item ids. It may list only some items, and only some columns.
        like: The log. Its ids and its catalogue's columns say how the table is read.
        reading: Keywords of `load`. Those that are not about a catalogue are passed over.

    Example:
        >>> log = ncf_tf.data.with_catalogue(log, load_catalogue("stock.csv", like=log))
    """
    return _catalogue(items, _for_tables(reading, like), like)


def with_tables(log: Interactions, items: Any, users: Any, reading: Mapping[str, Any]) -> Interactions:
    """The log with later tables of items and of users, if there are any. `reading` is for `load`."""
    options = _for_tables(reading, log)
    if users is not None:
        table, options = _attributes(users, options, log, items)
        log = with_attributes(log, table)
    return log if items is None else with_catalogue(log, _catalogue(items, options, log))


def _for_tables(reading: Mapping[str, Any], like: Interactions) -> ReadOptions:
    options = {name: reading[name] for name in reading.keys() & {*CATALOGUE_OPTIONS, *_SHARED_OPTIONS}}
    columns = {role: options.pop(role) for role in ("user", "item") if role in options}
    return ReadOptions(columns={role: name for role, name in columns.items() if name}, **options).after(like)


def read_pairs(
    source: str | Path | pd.DataFrame, log: Interactions, encoding: str | None = None
) -> dict[str, list[str]]:
    """Each user's items, spelled as in `log`, from a table such as the lists that were sent last week."""
    if isinstance(source, pd.DataFrame) and source.empty:
        return {}
    options = ReadOptions(
        columns=dict.fromkeys(("time", "rating", "event", "basket"), "none"),
        missing_ids=[],
        encoding=encoding,
        before={"names": log.origin.reading.get("names", {})},
    )
    try:
        pairs = spelled_like(log, _read_one(source, options))
    except NoEventsError:
        return {}
    users, items = _as_meant(pairs.user_ids, log.user_ids), _as_meant(pairs.item_ids, log.all_item_ids)
    found: dict[str, list[str]] = {}
    for user, item in zip(users[pairs.users].tolist(), items[pairs.items].tolist(), strict=True):
        found.setdefault(user, []).append(item)
    return found


def _as_meant(ids: pd.Index, known: pd.Index) -> pd.Index:
    """Our own CSV files put an apostrophe before an id that looks like a formula."""
    bare = respelled(ids.str.removeprefix("'"), known)
    return ids.where(ids.isin(known) | ~bare.isin(known), bare)


def _path(source: str | Path, ending: str = "") -> Path:
    return Path(f"{source}{ending}").expanduser()


def _read_all(sources: Sequence[Source], options: ReadOptions) -> Interactions:
    """One log from several sources. What the first one settles holds for the others."""
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise DataError("A source is a path, a DataFrame, a sparse matrix or a list of those.")
    parts: list[Source] = []
    for source in sources:
        parts += parts_of(_path(source)) if isinstance(source, str | Path) else [source]
    if len(parts) == 1:
        return _read_one(parts[0], options)
    logs: list[Interactions] = []
    for part in parts:
        with suppress(NoEventsError):
            logs.append(_read_one(part, options.after(logs[0]) if logs else options))
    # If no part has an event, the first says why.
    return join(logs) if logs else _read_one(parts[0], options)


def _read_one(source: Source, options: ReadOptions) -> Interactions:
    if isinstance(source, pd.DataFrame):
        is_pivoted = options.layout in ("matrix", "lists") and "user" not in options.columns
        return _read_table(open_frame(users_first(source) if is_pivoted else source), options)
    if not isinstance(source, str | Path):
        return _read_table(open_sparse(source), options.changed(layout=None))
    if str(source) == "demo" and not Path(source).is_file():
        made = demo()
        log = _read_table(open_frame(made.to_frame(), made.origin.name), options)
        return replace(log, origin=replace(log.origin, synthetic=True), titles=made.titles)
    if _path(source).exists():
        return _read_file(locate(source, FILM_FILES), options)
    if str(source).lower().startswith("movielens/"):
        ratings, films, users = fetch_movielens(
            str(source).lower().partition("/")[2].removesuffix("-ratings")
        )
        log = _read_table(ratings, options, as_in_papers=True)
        attributes = None if users is None else read_attributes(users, ReadOptions(), log)
        return replace(log, catalogue=read_catalogue(films, ReadOptions(), log), attributes=attributes)
    hint = " --data takes a file, demo, movielens/100k, or the prefix of NCF files."
    raise DataError(f"There is no file {source}.{'' if options.is_test else hint}")


def _read_file(file: File, options: ReadOptions) -> Interactions:
    """MovieLens brings its films and users along, and an NCF test set its negatives."""
    table = open_table(file, options, names_among({**options.earlier_names, **options.columns}.values()))
    has_films, is_ncf = is_movielens(file, table), file.name.endswith((NCF_TRAIN, NCF_TEST))
    log = _read_table(table, options, as_in_papers=has_films or is_ncf)
    if has_films and (films := beside(file, FILM_FILES[file.name.lower()])).exists():
        log = replace(log, catalogue=read_catalogue(films, ReadOptions(encoding=options.encoding), log))
    if has_films and file.name in USER_FILES and (users := beside(file, USER_FILES[file.name])).exists():
        log = replace(log, attributes=read_attributes(users, ReadOptions(), log))
    negatives = beside(file, file.name.removesuffix(NCF_TEST) + NCF_NEGATIVES)
    return replace(log, negatives=read_negatives(negatives)) if negatives.exists() else log


def _read_table(table: Table, options: ReadOptions, as_in_papers: bool = False) -> Interactions:
    """The papers' data sets keep the papers' protocol: every rating is a like, and one is left out."""
    table = as_order_lines(table)
    if options.missing_ids is None and (as_in_papers or table.numbered or options.layout == "matrix"):
        options = options.changed(missing_ids=[])  # Here 0 is the first user or item, however busy.
    asked = options.columns
    if options.layout in ("matrix", "lists"):
        table = as_events(table, options)
        asked = {"rating": asked["rating"]} if "rating" in asked else {}
    roles = choose_columns(table, options.changed(columns=asked), POSITIONS_IN_PAPERS if as_in_papers else {})
    if options.is_test and "rating" not in roles:
        options = options.changed(min_rating=None, unrated=None)
    if options.is_test and "event" not in roles:
        options = options.changed(event_weights={})
    dislikes = options.dislikes
    if dislikes is None:
        dislikes = options.before.get("dislikes", not as_in_papers or options.min_rating is not None)
    log = read_events(table, roles, options, dislikes)
    split = "leave-one-out" if as_in_papers else log.split
    return replace(log.take(log.order()), origin=log.origin, split=split)


def _catalogue(items: str | Path | pd.DataFrame, options: ReadOptions, log: Interactions) -> Catalogue:
    """A catalogue has the log's encoding, unless it is given its own."""
    if not isinstance(items, str | Path | pd.DataFrame):
        raise DataError(f"items is a path or a DataFrame, not a {type(items).__name__}.")
    source = items if isinstance(items, pd.DataFrame) else locate(items, FILM_FILES.values())
    encoding = options.items_encoding or options.encoding
    try:
        catalogue = read_catalogue(source, options.changed(encoding=encoding), log)
    except DataError as error:
        raise DataError(str(error).replace("--encoding", "--items-encoding")) from None
    garbled = (cells.str.contains("[ÂÃ][\x80-\xbf]").any() for _, cells in catalogue.cells.items())
    if options.encoding and not options.items_encoding and any(garbled):
        raise DataError(f"The catalogue is garbled as {options.encoding}. Say --items-encoding utf-8.")
    return catalogue


def _attributes(
    users: str | Path | pd.DataFrame, options: ReadOptions, log: Interactions, items: Any
) -> tuple[Catalogue, ReadOptions]:
    """The table of users, and the options for `items`, which is left the kinds of the other columns."""
    if not isinstance(users, str | Path | pd.DataFrame):
        raise DataError(f"user_features is a path or a DataFrame, not a {type(users).__name__}.")
    source = users if isinstance(users, pd.DataFrame) else locate(users, USER_FILES.values())
    table = read_attributes(source, options, log)
    own = set(map(plain, table.kinds))
    kinds = {name: kind for name, kind in options.kinds.items() if plain(name) not in own}
    if kinds and items is None:
        raise DataError(f"--kind names {min(kinds)!r}, but the table of users has {', '.join(table.kinds)}.")
    return table, options.changed(kinds=kinds)


def _titled(
    log: Interactions, source: Source | Mapping[str, str] | None, options: ReadOptions
) -> Interactions:
    """Given titles win over the catalogue's, and those over the rows'. Only known items keep theirs."""
    given: dict[str, str] = {}
    if isinstance(source, Mapping):
        given = dict(zip(as_ids(list(source)), map(str, source.values()), strict=True))
    elif source is not None:
        given = read_titles(source if isinstance(source, pd.DataFrame) else locate(str(source)), options, log)
    items = log.all_item_ids.tolist()
    if source is not None and not any(item in given for item in items):
        note = f"None of the titles is for an item of the log, whose ids are like {items[0]!r}."
        log = replace(log, origin=replace(log.origin, notes=(*log.origin.notes, note)))
    if log.catalogue:
        given = log.catalogue.titles | given
    titles = {**log.titles, **given}
    return replace(
        log,
        titles={item: titles[item] for item in items if item in titles},
        event_titles=log.event_titles and log.event_titles.of(~log.item_ids.isin(list(given))[log.items]),
    )

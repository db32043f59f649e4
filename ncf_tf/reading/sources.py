"""Sources with a shape of their own: MovieLens, the NCF authors' files, matrices, lists and Shopify."""

import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import compress
from typing import Any
from urllib.request import Request, urlopen

import pandas as pd

from ncf_tf.data import as_ids
from ncf_tf.data.numerals import tidy
from ncf_tf.errors import DataError
from ncf_tf.reading.files import File, beside, open_text
from ncf_tf.reading.formats import open_frame
from ncf_tf.reading.names import TOTALS, is_named, plain, recognise
from ncf_tf.reading.options import ReadOptions
from ncf_tf.reading.tables import Table

POSITIONS_IN_PAPERS = {"user": 0, "item": 1, "rating": 2, "time": 3}
NCF_TRAIN, NCF_TEST, NCF_NEGATIVES = ".train.rating", ".test.rating", ".test.negative"
FILM_FILES = {"u.data": "u.item", "ratings.dat": "movies.dat", "ratings.csv": "movies.csv"}
"""Each of MovieLens's files of ratings, and the file of films that lies beside it."""
USER_FILES = {"u.data": "u.user", "ratings.dat": "users.dat"}
_USER_HEADERS = {
    "u.user": ["userId", "age", "gender", "occupation", "zip"],
    "users.dat": ["userId", "gender", "age", "occupation code", "zip"],
}
_TFDS_USERS = {
    "bucketized_user_age": "age",
    "user_gender": "gender",
    "user_occupation_text": "occupation",
    "user_zip_code": "zip",
}

_RELEASES = ("100k", "1m", "20m", "25m", "latest-small")
_FEATURES = ("user_id", "movie_id", "user_rating", "timestamp")
_HEADER = ["movieId", "title", "genres"]
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror "
    "Musical Mystery Romance Sci-Fi Thriller War Western"
)
"""The flags that end a line of u.item."""
_SECONDS_TO_CONNECT = 5
_EMPTY_IN_A_MATRIX = ("0", "0.0", "0,0", "0.00", "False", 0)


# The papers' data sets


def read_negatives(file: File) -> dict[str, tuple[str, ...]]:
    """Read lines of `(user,item)` followed by that user's negatives."""
    negatives = {}
    with open_text(file, None) as stream:
        for number, line in enumerate(stream, 1):
            if found := re.match(r"\s*\(\s*([^,]+?)\s*,[^)]+\)(.*)", line):
                negatives[found[1]] = tuple(found[2].split())
            elif line.strip():
                raise DataError(f"Line {number} of {file.name} does not begin with (user,item).")
    return negatives


def is_movielens(file: File, table: Table) -> bool:
    """Anyone may call a file ratings.csv, so it must also have the right columns."""
    if table.header is None:
        return file.name in ("u.data", "ratings.dat") and table.width >= 4
    names = {plain(name) for name in table.header}
    return file.name.lower() == "ratings.csv" and names >= {"userid", "movieid", "rating", "timestamp"}


def films_encoding(file: File) -> str | None:
    """The old releases are Latin-1, but for the 10M one, which alone has tags.dat."""
    if file.name == "u.item" or (file.name == "movies.dat" and not beside(file, "tags.dat").exists()):
        return "latin-1"
    return None


def with_movielens_header(table: Table) -> Table:
    """The old releases' users with a header, and their films as in movies.csv. Any other table as it is."""
    if not table.header and table.width == len(_USER_HEADERS.get(table.name, ())):
        return replace(table, header=_USER_HEADERS[table.name])
    if table.header or table.name not in FILM_FILES.values() or table.width < len(_HEADER):
        return table
    genres = _GENRES.split()
    if table.name != "u.item" or table.width != 5 + len(genres):
        return replace(table, header=_HEADER + table.names[len(_HEADER) :])
    ids, titles, _, _, _, *flags = table.read().values()
    named = ["|".join(compress(genres, row)) for row in zip(*(flag == "1" for flag in flags), strict=True)]
    return open_frame(pd.DataFrame(zip(ids, titles, named, strict=True), columns=_HEADER), table.name)


def fetch_movielens(release: str) -> tuple[Table, pd.DataFrame, pd.DataFrame | None]:
    """Return a release's ratings, films and any users, downloading and preparing them the first time."""
    name = f"movielens/{release}"
    if release not in _RELEASES:
        raise DataError(f"There is no {name}. Choose from {', '.join(f'movielens/{r}' for r in _RELEASES)}.")
    import tensorflow_datasets as tfds
    from tensorflow_datasets.structured.movielens import Movielens

    ratings, films = (Movielens(config=f"{release}-{part}") for part in ("ratings", "movies"))
    for builder in (ratings, films):
        if not builder.is_prepared():
            _prepare(builder, name)
    about = [name for name in _TFDS_USERS if name in ratings.info.features]
    wanted = tfds.decode.PartialDecoding(dict.fromkeys([*_FEATURES, *about], True))
    batches = tfds.as_numpy(ratings.as_dataset(split="train", decoders=wanted).batch(65_536))
    events = pd.concat(
        [pd.DataFrame(batch, columns=[*_FEATURES, *about]) for batch in batches], ignore_index=True
    )
    events = events.astype({"user_id": "str", "movie_id": "str"})
    # TensorFlow Datasets renames two genres of the old releases.
    old = {"Children": "Children's", "Unknown": "unknown"} if release in ("100k", "1m") else {}
    genres = [old.get(genre, genre) for genre in films.info.features["movie_genres"].names]
    rows = [
        (film["movie_id"], film["movie_title"], "|".join(genres[number] for number in film["movie_genres"]))
        for film in tfds.as_numpy(films.as_dataset(split="train"))
    ]
    users = (
        events[["user_id", *about]].drop_duplicates("user_id").rename(columns=_TFDS_USERS) if about else None
    )
    return open_frame(events[list(_FEATURES)], name), pd.DataFrame(rows, columns=_HEADER), users


def _prepare(builder: Any, name: str) -> None:
    import tensorflow_datasets as tfds

    url = builder.builder_config.download_url
    try:
        # The downloader retries for minutes and never times out, so ask first whether the host answers.
        urlopen(Request(url, method="HEAD"), timeout=_SECONDS_TO_CONNECT).close()
        with redirect_stdout(sys.stderr):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except (
        OSError,
        tfds.download.DownloadError,
        tfds.download.download_manager.NonMatchingChecksumError,
    ) as error:
        cause = str(getattr(error, "reason", error)).partition("\n")[0]
        raise DataError(
            f"Cannot download {name} ({cause}). Fetch {url} some other way and pass the file, "
            f"as in --data {url.rpartition('/')[2]}. --data demo needs no network."
        ) from None


# Tables of users or of orders, rewritten so that each row is a whole event


def users_first(frame: pd.DataFrame) -> pd.DataFrame:
    """A pivot table has its users in the index, unless that has been reset."""
    reset = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    if frame.empty or recognise("user", as_ids(frame.columns)) or (reset and frame.iloc[:, 0].is_unique):
        return frame
    return frame.rename_axis("user").reset_index()


def as_events(table: Table, options: ReadOptions) -> Table:
    """In a matrix a column is an item and a cell its rating. In lists each cell is an item."""
    names, is_matrix = as_ids(table.header or range(table.width)), options.layout == "matrix"
    if is_matrix and pd.Index(filter(None, names)).has_duplicates:
        raise DataError(f"The first row of {table.name} must name each item once, for --layout matrix.")
    user = table.find("user", options.columns.get("user", "none"))
    if user is None:
        user = min(recognise("user", names), default=0)
    columns = table.read()
    users = columns.pop(user)
    # A pivot table ends in a row and a column of totals.
    if is_matrix and is_named(names[-1], TOTALS):
        columns.pop(table.width - 1, None)
    if is_matrix and len(users) and is_named(str(users.iloc[-1]), TOTALS):
        columns = {at: cells.iloc[:-1] for at, cells in columns.items()}

    empty = ["", *_EMPTY_IN_A_MATRIX] if is_matrix and options.unrated != "none" else [""]
    filled = {at: cells[cells.notna() & ~cells.isin(empty)] for at, cells in columns.items()}
    cells = pd.concat(filled or {0: users[:0]})
    places, rows = (cells.index.get_level_values(level) for level in (0, 1))
    owners = users.array[rows.to_numpy()]
    if is_matrix:
        frame = pd.DataFrame({"user": owners, "item": pd.Index(names)[places], "rating": cells.array})
        frame = frame[(tidy(pd.Index(frame["rating"])) != "").to_numpy()]
    else:
        frame = pd.DataFrame({"user": owners, "item": cells.array})
    return _rewritten(table, frame, "Each filled cell counts as a row.")


def as_order_lines(table: Table) -> Table:
    """In Shopify's export, only an order's first line says that it was cancelled or refunded."""
    names = list(map(plain, table.names))
    if not ({"name", "lineitemname", "lineitemquantity"} <= set(names) and table.sample):
        return table
    frame = pd.DataFrame(table.read()).set_axis(names, axis=1)
    said = frame.reindex(columns=["cancelledat", "financialstatus"]).astype("str").fillna("")
    undone = (said["cancelledat"] != "") | said["financialstatus"].str.lower().isin(["refunded", "voided"])
    kinds = undone.groupby(frame["name"]).transform("any").map({True: "cancelled", False: "purchase"})
    for name in {"email", "createdat"} & set(names):
        frame[name] = frame[name].mask(frame[name] == "").groupby(frame["name"]).ffill()
    return _rewritten(table, frame.set_axis(table.names, axis=1).assign(event_type=kinds))


def _rewritten(table: Table, frame: pd.DataFrame, *notes: str) -> Table:
    return replace(open_frame(frame, table.name), notes=[*table.notes, *notes], separator=table.separator)

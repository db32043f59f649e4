"""MovieLens: its files on disk, and its releases in TensorFlow Datasets."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import compress
from typing import Any
from urllib.request import Request, urlopen

import pandas as pd

from ncf_tf.errors import DataError
from ncf_tf.reading.names import plain
from ncf_tf.reading.tables import File, Table, open_frame
from ncf_tf.reading.tables.files import beside

RELEASES = ("100k", "1m", "20m", "25m", "latest-small")
TITLE_FILES = {"u.data": "u.item", "ratings.dat": "movies.dat", "ratings.csv": "movies.csv"}
"""Each file of ratings, and the file of films that lies beside it."""

_FEATURES = ("user_id", "movie_id", "user_rating", "timestamp")
_HEADER = ["movieId", "title", "genres"]
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror "
    "Musical Mystery Romance Sci-Fi Thriller War Western"
)
"""The flags that end a line of u.item."""
_SECONDS_TO_CONNECT = 5


def is_movielens(file: File, table: Table) -> bool:
    """Anyone may call a file ratings.csv, so it must also have the right columns."""
    if table.header is None:
        return file.name in ("u.data", "ratings.dat") and table.width >= 4
    names = {plain(name) for name in table.header}
    return file.name.lower() == "ratings.csv" and names >= {"userid", "movieid", "rating", "timestamp"}


def encoding(file: File) -> str | None:
    """The old releases are Latin-1, but for the 10M one, which alone has tags.dat."""
    if file.name == "u.item" or (file.name == "movies.dat" and not beside(file, "tags.dat").exists()):
        return "latin-1"
    return None


def with_header(file: File, table: Table) -> Table:
    """The old releases' films in the form of movies.csv. Any other table as it is."""
    header, genres = _HEADER, _GENRES.split()
    if table.header or file.name not in TITLE_FILES.values():
        return table
    if file.name != "u.item" or table.width != 5 + len(genres):
        return replace(table, header=header + [""] * (table.width - 3)) if table.width > 2 else table
    ids, titles, _, _, _, *flags = table.read(range(table.width)).values()
    named = ["|".join(compress(genres, row)) for row in zip(*(flag == "1" for flag in flags), strict=True)]
    return open_frame(pd.DataFrame(dict(zip(header, (ids, titles, named), strict=True))), table.name)


def fetch(release: str) -> tuple[Table, pd.DataFrame]:
    """Return a release's ratings and its films, downloading and preparing them the first time."""
    name = f"movielens/{release}"
    if release not in RELEASES:
        raise DataError(f"There is no {name}. Choose from {', '.join(f'movielens/{r}' for r in RELEASES)}.")
    import tensorflow_datasets as tfds
    from tensorflow_datasets.structured.movielens import Movielens

    ratings, films = (Movielens(config=f"{release}-{part}") for part in ("ratings", "movies"))
    for builder in (builder for builder in (ratings, films) if not builder.is_prepared()):
        _prepare(builder, name)
    wanted = tfds.decode.PartialDecoding(dict.fromkeys(_FEATURES, True))
    batches = tfds.as_numpy(ratings.as_dataset(split="train", decoders=wanted).batch(65_536))
    frame = pd.concat(
        [pd.DataFrame({key: batch[key] for key in _FEATURES}) for batch in batches], ignore_index=True
    )
    # TensorFlow Datasets renames two genres of the old releases.
    old = {"Children": "Children's", "Unknown": "unknown"} if release in ("100k", "1m") else {}
    genres = [old.get(genre, genre) for genre in films.info.features["movie_genres"].names]
    rows = [
        (film["movie_id"], film["movie_title"], "|".join(genres[number] for number in film["movie_genres"]))
        for film in tfds.as_numpy(films.as_dataset(split="train"))
    ]
    return open_frame(frame.astype(dict.fromkeys(_FEATURES[:2], "str")), name), pd.DataFrame(
        rows, columns=_HEADER
    )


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

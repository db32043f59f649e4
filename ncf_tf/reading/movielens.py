"""MovieLens: its files on disk, and its releases in TensorFlow Datasets."""

import sys
from contextlib import redirect_stdout
from typing import Any
from urllib.request import Request, urlopen

import pandas as pd

from ncf_tf.common.errors import DataError
from ncf_tf.reading.names import plain
from ncf_tf.reading.tables import File, Table, open_frame

RELEASES = ("100k", "1m", "20m", "25m", "latest-small")
TITLE_FILES = {"u.data": "u.item", "ratings.dat": "movies.dat", "ratings.csv": "movies.csv"}
"""Each file of ratings, and the file of titles that lies beside it."""

_FEATURES = ("user_id", "movie_id", "user_rating", "timestamp", "movie_title")
_SECONDS_TO_CONNECT = 5


def is_movielens(file: File, table: Table) -> bool:
    """Anyone may call a file ratings.csv, so it must also have the right columns."""
    if table.header is None:
        return file.name in ("u.data", "ratings.dat") and table.width >= 4
    names = {plain(name) for name in table.header}
    return file.name.lower() == "ratings.csv" and names >= {"userid", "movieid", "rating", "timestamp"}


def fetch(release: str) -> Table:
    """Return a release's ratings, downloading and preparing them the first time."""
    name = f"movielens/{release}"
    if release not in RELEASES:
        raise DataError(f"There is no {name}. Choose from {', '.join(f'movielens/{r}' for r in RELEASES)}.")
    import tensorflow_datasets as tfds
    from tensorflow_datasets.structured.movielens import Movielens

    builder = Movielens(config=f"{release}-ratings")
    if not builder.is_prepared():
        _prepare(builder, name)
    wanted = tfds.decode.PartialDecoding(dict.fromkeys(_FEATURES, True))
    batches = tfds.as_numpy(builder.as_dataset(split="train", batch_size=65_536, decoders=wanted))
    frames = [
        pd.DataFrame(
            {
                key: pd.Series(batch[key], dtype="str" if batch[key].dtype == object else None)
                for key in _FEATURES
            }
        )
        for batch in batches
    ]
    return open_frame(pd.concat(frames, ignore_index=True), name)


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

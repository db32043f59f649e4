"""A generated log with planted tastes, for trying things out with no data and no network."""

import numpy as np
import pandas as pd

from ncf_tf.data.dates import DAY
from ncf_tf.data.ids import sort_ids
from ncf_tf.data.interactions import Interactions, Origin
from ncf_tf.errors import SettingsError

_GENRES = ("Jazz", "Mystery", "Cooking", "Space", "Garden", "History", "Travel", "Fantasy", "Sport", "Poetry")
_ADJECTIVES = ("Quiet", "Golden", "Last", "Hidden", "Little", "Northern", "Restless", "Midnight")
_NOUNS = ("Harbour", "Letter", "Season", "Road", "Window")
_FEWEST_IN_A_GENRE = 8
_START = 1_704_067_200  # 2024-01-01
_YEAR = 365 * DAY
_STRAY_SHARE = 0.1
_DRIFTING_SHARE = 0.5


def demo(seed: int = 0, users: int = 1000, items: int = 400, events: int = 30_000) -> Interactions:
    """Return a synthetic year of ratings, by users `u0`, `u1`, ... of items `i0`, `i1`, ...

    Item n belongs to genre n % 10, and low numbers are the popular ones. Each user favours one genre, and
    half of the users move to another during the year. A small catalogue has fewer genres.

    Args:
        seed: The same seed gives the same log.
        users, items, events: Its size.

    Example:
        >>> log = demo(users=400, items=600, events=6000)
    """
    if min(users, items, events) < 1:
        raise SettingsError(f"users, items and events must be at least 1, not {users}, {items} and {events}.")
    rng = np.random.default_rng(seed)
    genres = int(np.clip(items // _FEWEST_IN_A_GENRE, 1, len(_GENRES)))
    activity = rng.lognormal(0, 0.5, users)
    everyone = int(events >= users)
    lengths = everyone + rng.multinomial(events - everyone * users, activity / activity.sum())
    user = np.repeat(np.arange(users, dtype=np.int32), lengths)
    moment = rng.random(events)

    first, second = rng.integers(genres, size=(2, users), dtype=np.int32)
    turn = np.where(rng.random(users) < _DRIFTING_SHARE, rng.uniform(0.2, 0.7, users), 1)
    taste = np.where(moment < turn[user], first[user], second[user])
    genre = np.where(rng.random(events) < _STRAY_SHARE, rng.integers(genres, size=events), taste)
    shelf = (items - genre + genres - 1) // genres
    item = genre + genres * (shelf * rng.random(events) ** 1.6).astype(np.int32)
    ratings = np.clip(np.rint(rng.normal(np.where(genre == taste, 4.2, 2.5), 0.7)), 1, 5)

    user_ids, user_rows = sort_ids("u" + pd.RangeIndex(users).astype("str"), user)
    item_ids, item_rows = sort_ids("i" + pd.RangeIndex(items).astype("str"), item)
    log = Interactions(
        user_ids=user_ids,
        item_ids=item_ids,
        users=user_rows,
        items=item_rows,
        ratings=ratings.astype(np.float32),
        times=_START + np.floor(moment * _YEAR),
        origin=Origin("demo (synthetic)", synthetic=True),
        split="time",
        titles={f"i{number}": _title(number, genres) for number in np.unique(item).tolist()},
    )
    return log.take(log.order())


def _title(number: int, genres: int) -> str:
    place, genre = divmod(number, genres)
    volume, place = divmod(place, len(_ADJECTIVES) * len(_NOUNS))
    # The two lengths share no factor, so every place gets its own pair of words.
    adjective, noun = _ADJECTIVES[(place + genre) % len(_ADJECTIVES)], _NOUNS[place % len(_NOUNS)]
    return f"{_GENRES[genre]}: The {adjective} {noun}" + (f", Part {volume + 1}" if volume else "")

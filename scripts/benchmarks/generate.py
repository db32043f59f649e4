"""Writes a generated log as CSV: SHAPE ROWS ITEMS PATH NEXT.

NEXT gets the 2% of rows that would follow, for an update or a test.
"""

import sys

import numpy as np
import pandas as pd

NICHE, DEPARTMENT, GENRES, YEAR = 200, 50, 20, 365 * 86_400


def generated(rows: int, items: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A shop, with a user for every 10 rows.

    Items come in niches of about 200, in departments of 50 niches. Niches, and items within one, have a long
    tail of popularity. A user keeps to two niches, mostly of one department, and strays in a tenth of rows.
    """
    rng, users, niches = np.random.default_rng(0), rows // 10, max(items // NICHE, 1)
    first_rows, rows = rows, rows + rows // 50

    def skewed(count: int, size: int, power: float) -> np.ndarray:
        return (count * rng.random(size) ** power).astype(np.int32)

    first = rng.permutation(niches).astype(np.int32)[skewed(niches, users, 1.5)]
    second = np.minimum(first // DEPARTMENT * DEPARTMENT + skewed(DEPARTMENT, users, 1), niches - 1)
    user = np.append(np.arange(users, dtype=np.int32), skewed(users, rows - users, 1.3))
    lot = rng.random(rows, np.float32)
    niche = np.where(lot < 0.6, first[user], np.where(lot < 0.9, second[user], skewed(niches, rows, 1)))
    item = np.minimum(niche * NICHE + skewed(NICHE, rows, 3), items - 1)
    # An item that nobody drew replaces a repeat of one in its niche.
    missing = np.flatnonzero(np.bincount(item[:first_rows], minlength=items) == 0)
    order = np.argsort(item[:first_rows], kind="stable")
    spare = order[1:][np.diff(item[order]) == 0]
    start = np.searchsorted(item[spare], missing // NICHE * NICHE)
    places = np.maximum.accumulate(start - np.arange(len(missing))) + np.arange(len(missing))
    item[spare[np.minimum(places, len(spare) - 1)]] = missing
    order = np.append(rng.permutation(first_rows), np.arange(first_rows, rows))
    times = 1_704_067_200 + np.arange(rows) * YEAR // rows
    log = pd.DataFrame({"user_id": user[order], "item_id": item[order], "time": times})
    return log[:first_rows], log[first_rows:]


def films(rows: int, items: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Ratings like MovieLens-25M's: a user for every 154 rows, no repeats, and long tails on both sides.

    Each user favours two of 20 genres.
    """
    rng, users, wanted = np.random.default_rng(0), round(rows / 154.3), rows + rows // 50
    lengths = 20 + rng.lognormal(0, 1.4, users) * 50
    user = np.repeat(np.arange(users, dtype=np.int32), (lengths * 1.5 * wanted / lengths.sum()).astype(int))
    rank = (700 * rng.pareto(1.15, len(user)) % items).astype(np.int32)
    favoured = rng.integers(GENRES, size=(users, 2), dtype=np.int32)[user, rng.integers(2, size=len(user))]
    item = np.where(rng.random(len(user)) < 0.5, np.minimum(rank - rank % GENRES + favoured, items - 1), rank)
    item[rng.choice(len(item), 3 * items, replace=False)] = np.arange(3 * items) % items
    pairs = rng.permutation(pd.unique(user.astype(np.int64) * items + item))[:wanted]
    times = 1_000_000_000 + np.arange(len(pairs)) * (20 * YEAR // rows)
    ratings = rng.binomial(9, 0.67, len(pairs)) / 2 + 0.5
    log = pd.DataFrame(
        {"userId": pairs // items, "movieId": pairs % items, "rating": ratings, "timestamp": times}
    )
    return log[:rows], log[rows:]


SHAPES = {"shop": generated, "movielens": films}

if __name__ == "__main__":
    for part, path in zip(SHAPES[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3])), sys.argv[4:], strict=True):
        part.to_csv(path, index=False)

"""Writes a generated log as CSV: ROWS ITEMS PATH NEXT. It has a user for every 10 rows.

NEXT gets the 2% of rows that would follow, for an update or a test.

Items come in niches of about 200, in departments of 50 niches. Niches, and items within one, have a long
tail of popularity. A user keeps to two niches, mostly of one department, and strays in a tenth of the rows.
"""

import sys

import numpy as np
import pandas as pd

NICHE, DEPARTMENT, YEAR = 200, 50, 365 * 86_400


def generated(rows: int, items: int) -> tuple[pd.DataFrame, pd.DataFrame]:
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


if __name__ == "__main__":
    for part, path in zip(generated(int(sys.argv[1]), int(sys.argv[2])), sys.argv[3:], strict=True):
        part.to_csv(path, index=False)

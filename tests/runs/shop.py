"""A made-up shop with dated events, and what its files and folders hold."""

import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import command

import ncf_tf

START, DAY, DAYS = 1_700_000_000, 86_400, 30
QUICK = ["--model", "item-knn", "--baselines", "popularity"]
MARKER, SKETCH = Path("assets.extra/ncf_tf.json"), Path("assets.extra/ncf_tf_data.npz")


def events(first=0, days=DAYS, users=200, items=100, each_day=100, seed=0):
    """Customers buy from their own fifth of the range, nine times in ten."""
    rng, size = np.random.default_rng([seed, first]), days * each_day
    who = rng.integers(users, size=size)
    what = np.where(rng.random(size) < 0.9, who % 5, rng.integers(5, size=size))
    what += 5 * rng.choice(items // 5, size, p=(weights := 1 / np.arange(1, items // 5 + 1)) / weights.sum())
    when = np.sort(START + first * DAY + rng.integers(days * DAY, size=size))
    return pd.DataFrame(
        {"user_id": [f"C{n}" for n in who], "item_id": [f"SKU{n}" for n in what], "timestamp": when}
    )


def catalogue(items=100):
    rows = [
        (f"SKU{n}", f"aisle {n % 5}", "FUEL" if n < 3 else "FOOD", f"b{n % 4}", "yes") for n in range(items)
    ]
    return pd.DataFrame(rows, columns=["item_id", "aisle", "department", "brand", "stock"])


def saved(table, name):
    Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False), encoding="utf-8")
    return name


def train(*options, data="shop.csv", out="run"):
    return command("train", "--data", data, *QUICK, *["--out", out] * bool(out), *options)


def record_answers(ranker, folder):
    """In place of a SavedModel, which takes seconds to write: the users and items that it would hold."""
    (folder / "assets.extra").mkdir(parents=True)
    eligible = ranker.masks.eligible
    items = ranker.log.all_item_ids[slice(None) if eligible is None else eligible.numpy()]
    answers = {"users": ranker.log.user_ids.tolist(), "items": items.tolist(), "events": len(ranker.log)}
    (folder / "answers.json").write_text(json.dumps(answers))


def versions(base):
    """Oldest first."""
    return sorted(Path(base).glob("[0-9]*"), key=lambda path: int(path.name))


def marker(version):
    return json.loads(Path(version, MARKER).read_text())


def sketch(version):
    """The hashes of a version's ids and events."""
    with np.load(Path(version, SKETCH)) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


def served(base="saved_models/item-knn"):
    return json.loads((versions(base)[-1] / "answers.json").read_text())


def holds(folder, user):
    """Whether any version in an export folder, or any state in a run, has the user."""
    in_versions = (zlib.crc32(user.encode()) in sketch(path)["users"] for path in versions(folder))
    in_states = (user in set(pd.read_parquet(path)["id"]) for path in Path(folder).rglob("users.parquet"))
    in_text = (f"'{user}'" in path.read_text() for path in Path(folder).rglob("metrics.json"))
    return any(in_versions) or any(in_states) or any(in_text)


def size(run="run"):
    return len(ncf_tf.Recommender.load(run).interactions)


def contents(*folders):
    found = (path for folder in folders for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path: path.read_bytes() for path in found if "refused" not in path.parts}

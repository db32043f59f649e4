"""Small logs, and a way to run the command line in this process."""

import numpy as np
import pandas as pd
import pytest

import ncf_tf
from ncf_tf.cli.app import main


def slow_but(usual, cases):
    """Parameters, of which only the `usual` ones run by default."""
    return [pytest.param(case, marks=() if case in usual else pytest.mark.slow) for case in cases]


def log_of(pairs, **columns):
    frame = pd.DataFrame(pairs, columns=["user_id", "item_id"]).assign(**columns)
    return ncf_tf.load(frame)


def clubs(users=120, items=40, events=8, seed=0):
    """Each user belongs to one of four clubs, and takes items of that club alone, at random times."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"u{user}", f"i{item}", max(3, rng.integers(1, 6)), rng.integers(1_000_000))
        for user in range(users)
        for item in rng.choice(np.arange(user % 4, items, 4), events, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])


def clicks(users=300, items=80, seed=0):
    """Users look at items of their club. Some go into the cart, and most of those are bought later."""
    rng, rows = np.random.default_rng(seed), []
    for user, item, _, time in clubs(users, items, 10, seed).itertuples(index=False):
        carted = rng.random() < 0.3
        bought = rng.random() < (0.8 if carted else 0.1)
        rows += [(user, item, time, "view"), *[(user, item, time + 1, "cart")] * carted]
        if bought and (later := time + rng.integers(2, 300_000)) < 1_000_000:
            rows.append((user, item, later, "purchase"))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "event"])


def club_catalogue(items=44):
    """The clubs' items, and a few more. A club's items share an aisle and a word."""
    words = ["tea", "jam", "soap", "wool"]
    rows = [
        (f"i{n}", f"{words[n % 4]} no{n}", f"aisle {n % 4}", f"b{n % 5}", f"t{n % 3}|t{n % 7}" * (n % 11 > 0))
        for n in range(items)
    ]
    return pd.DataFrame(rows, columns=["item_id", "title", "aisle", "brand", "tags"])


def command(*arguments):
    """Run `ncf-tf`, and return its exit status."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    raise AssertionError("the command line always exits")


def same_weights(a, b, tolerance=0):
    first, second = a.scorer.state().arrays, b.scorer.state().arrays
    return first.keys() == second.keys() and all(
        first[n].shape == second[n].shape and np.allclose(first[n], second[n], rtol=0, atol=tolerance)
        for n in first
    )

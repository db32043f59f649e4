"""Divide a log into rows to learn from and rows to be tested on.

`leave-one-out` is the protocol of the NCF paper (section 4.1): each user's latest item is the test, and the
rest is for training. `time` makes one cut across all users, so that no model learns from the future.
"""

from dataclasses import replace
from numbers import Integral, Real
from typing import get_args

import numpy as np
import pandas as pd

from ncf_tf.arrays import Bools, Floats, Ints
from ncf_tf.data.combining import scorable
from ncf_tf.data.histories import order_within, run_starts
from ncf_tf.data.interactions import Interactions, SplitName, as_log
from ncf_tf.errors import DataError, SettingsError

TEST_SHARES = {"time": 0.1, "random": 0.2}


def split(
    log: Interactions,
    how: SplitName | None = None,
    *,
    seed: int = 0,
    allow_repeats: bool = False,
    test_share: float | None = None,
) -> tuple[Interactions, Interactions]:
    """Return (train, test), each with vocabularies of its own.

    An order is never divided. The split pays no heed to ratings, and rare users and items are then
    dropped from `train` alone. If the log was loaded with a test set, that is used instead.

    Args:
        log: The events to divide.
        how: `time` holds out about the last 10% of events, `leave-one-out` each user's latest item, and
            `random` about 20% of each user's items. The default is `log.split`.
        seed: For the random choice, and for ties in time.
        allow_repeats: Whether a user's later event for an item may be tested while an earlier one is learned.
        test_share: Another share for `time` or `random`, between 0 and 1.

    Example:
        >>> train, test = ncf_tf.split(ncf_tf.load("demo"), "leave-one-out", seed=1)
    """
    as_log(log)
    if how is not None and how not in get_args(SplitName):
        raise SettingsError(f"--split cannot be {how!r}. Choose one of {', '.join(get_args(SplitName))}.")
    if how is None:
        how = "random" if log.split == "time" and not times_differ(log.times) else log.split
    if test_share is not None:
        _check_share(test_share, log, how)
    if log.given_test is not None:
        train = replace(log.for_training(), split=how, follows=None)
        return train, replace(scorable(train, log.given_test, allow_repeats), follows=train)
    share = test_share or TEST_SHARES.get(how, 0)
    held = _after_cut(log, share) if how == "time" else _per_user(log, how, share, seed, allow_repeats)
    log = replace(log, split=how, follows=None)
    train = replace(log, origin=replace(log.origin, held_out=True)).take(~held).for_training()
    test = replace(log.take(held), min_events=(1, 1), follows=train).judged_like(train)
    return train, test


def _check_share(share: float, log: Interactions, how: SplitName) -> None:
    if not (isinstance(share, Real) and 0 < share < 1):
        raise SettingsError(f"--test-share lies between 0 and 1, such as 0.2, and cannot be {share!r}.")
    if log.given_test is not None:
        raise SettingsError(f"--test-share would have no effect: {log.origin.name} has its own test set.")
    if how not in TEST_SHARES:
        raise SettingsError(
            f"--test-share would have no effect: {how} tests one item a user. Add --split time or random."
        )


def k_core(log: Interactions, k: int) -> Interactions:
    """The largest part of a log in which each user has k items, and each item k users.

    Many papers filter their data so before they split it. The test rows then help to decide which users and
    items are kept, so the figures are higher than they would be in service.

    Args:
        log: The events.
        k: The fewest distinct items of a user, and users of an item.

    Example:
        >>> train, test = ncf_tf.split(ncf_tf.k_core(ncf_tf.load("demo"), 5))
    """
    if not isinstance(k, Integral) or k < 1:
        raise SettingsError(f"--k-core takes a whole number from 1, not {k!r}.")
    if as_log(log).given_test is not None:
        raise SettingsError(
            f"--k-core comes before the split, and {log.origin.name} is split already. "
            "Use --min-user-events and --min-item-events."
        )
    users, items = log.pairs(log.liked).nonzero()
    while True:
        enough_items = np.bincount(users, minlength=len(log.user_ids)) >= k
        enough_users = np.bincount(items, minlength=len(log.item_ids)) >= k
        if (keep := enough_items[users] & enough_users[items]).all():
            break
        users, items = users[keep], items[keep]
    if not len(users):
        raise DataError(f"{log.origin.name} has no {k}-core: every row would be dropped. Lower --k-core.")
    return log.drop(~(enough_items[log.users] & enough_users[log.items]), f"outside the {k}-core")


def _per_user(log: Interactions, how: SplitName, share: float, seed: int, allow_repeats: bool) -> Bools:
    """Which events are held out: each user's latest item, or a random share. Something stays for training.

    A unit goes to one side whole. It is a basket, or else all targets of a pair or, where repeats count,
    those at one time.
    """
    order, is_target = log.order(), log.is_target
    order = order[is_target[order]]
    unit: list[np.ndarray] = [log.items, *([log.times] if allow_repeats and log.times is not None else [])]
    if log.baskets is not None:
        unit = [log.baskets, *(np.where(log.baskets, 0, column) for column in unit)]
        order = order[np.lexsort([column[order] for column in (*unit[::-1], log.users)])]
    users, times = log.users[order], None if log.times is None else log.times[order]
    starts = run_starts(users, *(column[order] for column in unit))
    sizes = np.diff(starts, append=len(order))
    owners = users[starts]
    units_per_user = np.bincount(owners, minlength=len(log.user_ids))
    most = units_per_user - (np.bincount(log.users[~is_target], minlength=len(log.user_ids)) == 0)
    if not most.any():
        what, option = ("items", "--item-col") if log.baskets is None else ("orders", "--basket-col")
        raise DataError(
            f"No user of {log.origin.name} has two {what}, so none can be held out. "
            f"Check --user-col and {option}, or give a test set with --test-data."
        )

    # Each unit draws a number, and a user's lowest are held out.
    draws = np.random.default_rng(seed).random(len(starts))
    if how == "leave-one-out" and times is not None:
        unit_times, latest = np.maximum.reduceat(times, starts), np.full(len(log.user_ids), -np.inf)
        np.maximum.at(latest, owners, unit_times)
        draws += unit_times < latest[owners]  # So only the latest have a chance.
    wanted = np.maximum(1, np.rint(units_per_user * share))
    wanted = np.minimum(wanted, most).astype(np.int64)

    first_unit = np.cumsum(units_per_user) - units_per_user
    chosen = np.empty(len(starts), bool)
    chosen[order_within(owners, draws)] = np.arange(len(starts)) < (first_unit + wanted)[owners]
    held = np.zeros(len(log), bool)
    held[order] = np.repeat(chosen, sizes)
    if is_target.all():
        return held

    def first_held(groups: Ints) -> Floats:
        return pd.Series(np.where(held, when, np.inf)).groupby(groups).transform("min").to_numpy()

    # A look that came with a held-out target, or after it, would give it away.
    when = np.zeros(len(log)) if log.times is None else log.times
    later = when >= first_held(log.users.astype(np.int64) * len(log.item_ids) + log.items)
    if how == "leave-one-out":
        later |= when > first_held(log.users)
    return held | (later & ~is_target)


def basket_times(log: Interactions) -> Floats:
    """Each event's time, or that of the last line of its order, so that no cut divides an order."""
    assert log.times is not None
    if log.baskets is None:
        return log.times
    orders = log.baskets * log.is_target  # A look is no line of an order, whatever its row says.
    return np.where(orders, pd.Series(log.times).groupby([log.users, orders]).transform("max"), log.times)


def _after_cut(log: Interactions, share: float) -> Bools:
    """Which events are held out: all after one moment."""
    if log.times is None:
        raise DataError(
            f"{log.origin.name} has no times, so it cannot be split by time. "
            "Name a column with --time-col, or use --split random."
        )
    if not times_differ(log.times):
        raise DataError(
            f"Every event of {log.origin.name} has the same time, so it cannot be split by time. "
            "Use --split random."
        )
    # The events at the boundary go, all together, to whichever side leaves the share nearer its aim.
    times = basket_times(log)
    boundary = np.quantile(times, 1 - share, method="higher")
    cuts = [held for held in (times >= boundary, times > boundary) if held.any() and not held.all()]
    if not cuts:
        raise DataError(f"All orders of {log.origin.name} end at one time. Check --basket-col.")
    return min(cuts, key=lambda held: abs(held.mean() - share))


def newest_rows(log: Interactions, share: float, seed: int, whole_users: bool = True) -> Bools:
    """About this share of the events: the newest or, where times do not tell, a random choice."""
    if log.times is None or not times_differ(log.times):
        # Whole users, or a model would learn most of each basket that it is scored on.
        units = log.users if whole_users else np.arange(len(log))
        count = int(units.max()) + 1
        return np.random.default_rng(seed).permutation(count)[units] < count * share
    times = basket_times(log)
    cut = np.quantile(times, 1 - share, method="higher")
    return times >= cut if cut > times.min() else times > cut


def times_differ(times: Floats | None) -> bool:
    """Whether the times put the events in any order."""
    return times is not None and bool((times != times[:1]).any())


def check_trainable(log: Interactions) -> None:
    """Refuse a log from which nothing can be learned."""
    name, lengths = log.origin.name, log.histories.lengths
    advice = "Check --user-col, --item-col and any filters, or use a longer log."
    if log.origin.held_out:
        name = f"{name}, once its test rows are held out,"
        advice = "Use a longer log, or keep every row for training by giving a test set with --test-data."
    if not log.liked.all():
        advice += " Dislikes are not learned from; see --min-rating and --no-dislikes."
    for role, ids in (("user", log.user_ids), ("item", log.item_ids)):
        if len(ids) < 2:
            raise DataError(f"{name} has only one {role}, and training needs several. {advice}")
    if log.targets and not (log.liked & log.is_target).any():
        raise DataError(f"{name} has no {log.targets[0]!r} to learn from. Use a longer log, or --target all.")
    if lengths.max() < 2:
        raise DataError(f"{name} has no user with two items to learn from. {advice}")
    if lengths[lengths > 0].min() == len(log.item_ids):
        raise DataError(f"{name} has every item for every user, so there is nothing to learn. {advice}")

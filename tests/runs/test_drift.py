"""The measures behind the gate's checks of new events."""

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, log_of

from ncf_tf import load
from ncf_tf.runs.drift import affinity, novelty, usual_affinity

EVENTS = clubs(users=300, items=120).sort_values("timestamp", ignore_index=True)
OLD, NEW = EVENTS[:2100], EVENTS[2100:]


def unusual_novelty(log, fresh):
    found = {role: novelty(log, fresh, f"{role}s") for role in ("user", "item")}
    return next((role for role, each in found.items() if each and each.respelled), None)


def renamed(events, column, share):
    chosen = events[column].str[1:].astype(int) % 100 < 100 * share
    return events.assign(**{column: events[column].mask(chosen, "x" + events[column])})


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("share", [0.5, 1])
def test_respelled_ids_are_unusual(role, share):
    assert unusual_novelty(load(OLD), load(renamed(NEW, f"{role}_id", share))) == role


@pytest.mark.parametrize(
    "extract",
    [
        NEW,
        renamed(NEW, "user_id", 0.1),
        renamed(NEW[:5], "user_id", 1),
        pd.concat([NEW, NEW.assign(item_id="launch")]),
        pd.concat([NEW, *(NEW.assign(user_id=f"{n}-" + NEW["user_id"]) for n in range(5))]),
    ],
    ids=["true events", "some new customers", "a handful", "a launch that everyone buys", "a burst"],
)
def test_ordinary_growth_is_not(extract):
    assert unusual_novelty(load(OLD), load(extract)) is None


def test_a_log_of_visits_usually_brings_unknown_users():
    visits = EVENTS.assign(user_id=EVENTS.index // 3)
    assert unusual_novelty(load(visits[:2100]), load(visits[2100:])) is None


def test_a_log_without_times_is_given_more_room():
    old, new = (events.drop(columns="timestamp") for events in (OLD, NEW))
    assert unusual_novelty(load(old), load(renamed(new, "user_id", 0.4))) is None
    assert unusual_novelty(load(old), load(renamed(new, "user_id", 1)))


def test_so_is_one_whose_rare_ids_were_dropped():
    def with_passers_by(events):
        return pd.concat([events, events[::2].assign(user_id=events.index[::2].astype(str))])

    log, new = load(with_passers_by(OLD), min_user_events=2).for_training(), with_passers_by(NEW)
    assert unusual_novelty(log, load(new)) is None
    assert unusual_novelty(log, load(new.assign(user_id="x" + new["user_id"])))


def test_no_true_week_of_a_grocer_is_unusual(real_data):
    events = pd.read_csv(real_data / "logs/grocery.csv.gz", usecols=[0, 2, 4])
    log = load(events.set_axis(["user_id", "item_id", "timestamp"], axis=1))
    weeks = (log.times - log.times.min()) // (7 * 24 * 3600)
    for week in np.unique(weeks)[4:]:
        assert unusual_novelty(log.take(weeks < week), log.take(weeks == week)) is None


LONGER = clubs(users=400, items=120).sort_values("timestamp", ignore_index=True)
LOG, LATER = load(LONGER[:2700]), LONGER[2700:]


def test_users_who_each_buy_their_own_item_again_beat_every_rival_but_themselves():
    pairs = [(f"u{n}", f"i{n}") for n in range(10)]
    log = log_of(pairs * 2, time=range(20))
    assert affinity(log, log_of(pairs, time=20)).mean == pytest.approx((9 + 0.5) / 10)


def test_true_events_are_like_the_logs_own_even_in_a_sale():
    rng = np.random.default_rng(0)
    sale = pd.concat(
        [LATER, *(LATER.assign(item_id=rng.choice(LOG.item_ids[:10], len(LATER))) for _ in range(2))]
    )
    usual = usual_affinity(LOG).mean
    assert usual > 0.8
    assert [affinity(LOG, load(each)).mean for each in (LATER, sale)] == pytest.approx([usual] * 2, abs=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_items_dealt_at_random_are_at_chance(seed):
    found = affinity(
        LOG, load(LATER.assign(item_id=np.random.default_rng(seed).permutation(LATER["item_id"])))
    )
    assert found.low < 0.5 < found.high < 0.6


def test_a_handful_of_events_says_nothing():
    assert affinity(LOG, load(LATER[:5])) is None

import numpy as np
import pandas as pd
import pytest
from helpers import clubs, log_of

from ncf_tf import load
from ncf_tf.evaluation.affinity import affinity, usual_affinity

EVENTS = clubs(users=400, items=120).sort_values("timestamp", ignore_index=True)
OLD, NEW = load(EVENTS[:2700]), EVENTS[2700:]


def test_users_who_each_buy_their_own_item_again_beat_every_rival_but_themselves():
    pairs = [(f"u{n}", f"i{n}") for n in range(10)]
    log = log_of(pairs * 2, time=range(20))
    assert affinity(log, log_of(pairs, time=20)).mean == pytest.approx((9 + 0.5) / 10)


def test_true_events_are_like_the_logs_own_even_in_a_sale():
    rng = np.random.default_rng(0)
    sale = pd.concat([NEW, *(NEW.assign(item_id=rng.choice(OLD.item_ids[:10], len(NEW))) for _ in range(2))])
    usual = usual_affinity(OLD).mean
    assert usual > 0.8
    assert [affinity(OLD, load(each)).mean for each in (NEW, sale)] == pytest.approx([usual] * 2, abs=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_items_dealt_at_random_are_at_chance(seed):
    found = affinity(OLD, load(NEW.assign(item_id=np.random.default_rng(seed).permutation(NEW["item_id"]))))
    assert found.low < 0.5 < found.high < 0.6


def test_a_handful_of_events_says_nothing():
    assert affinity(OLD, load(NEW[:5])) is None

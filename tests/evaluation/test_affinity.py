import numpy as np
import pytest
from helpers import log_of

from ncf_tf.evaluation import Holdout
from ncf_tf.evaluation.affinity import affinity

USERS = [f"{n:02}" for n in range(40)]


def measured(items):
    """Each user's favourite is the item with their own number."""
    train = log_of([*((user, "owned") for user in USERS), *(("zz", item) for item in [*USERS, "sale"])])
    holdout = Holdout.build(train, log_of(list(zip(USERS, items, strict=False))))
    return affinity(lambda users, asked: (users[:, None] == asked).astype(np.float32), holdout)


def test_users_who_share_an_item_are_not_compared_on_it():
    assert measured(USERS).mean == 1
    # The 20 who took their favourite win every draw, and the 20 others tie with them.
    assert measured([*USERS[:20], *["sale"] * 20]).mean == pytest.approx(0.75)


def test_one_item_for_everybody_is_chance_and_a_few_users_prove_nothing():
    assert measured(["sale"] * 40) == (0.5, 0.5, 0.5)
    assert measured(["sale"] * 3) == (0.5, 0, 1)

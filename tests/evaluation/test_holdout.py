import numpy as np
import pytest
from scipy import sparse, stats

from ncf_tf.evaluation.holdout import Holdout, Negatives, draw_negatives
from ncf_tf.evaluation.validation import ValidationSplit


def letters(train, numbers):
    return "".join(sorted(train.item_ids[numbers[numbers >= 0]]))


def test_everything_left_out_is_counted(written):
    train = written(ann="ab", bob="bc", cat="d", dan="a")
    holdout = Holdout.build(train, written(ann="accz", bob="b", cat="z", eve="a"))
    assert train.user_ids[holdout.users].tolist() == ["ann", "cat"]
    assert holdout.targets.toarray().tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert holdout.seen.toarray().tolist() == [[1, 1, 0, 0], [0, 0, 0, 1]]
    assert holdout.n_targets.tolist() == [2, 1]
    assert holdout.unknown_targets == 2
    assert holdout.skipped == {
        "users with no training row": 1,
        "users whose test items are all repeats": 1,
        "test items that the user already has": 2,
    }


def test_repeats_are_targets_when_allowed(written):
    holdout = Holdout.build(written(ann="ab"), written(ann="b"), allow_repeats=True)
    assert holdout.targets.toarray().tolist() == [[0, 1]]
    assert holdout.seen.nnz == 0
    assert holdout.skipped == {}


def test_a_sample_of_users_follows_the_seed(generated):
    train, test = generated(0), generated(1)
    first, again, other = (Holdout.build(train, test, max_users=40, seed=seed) for seed in (1, 1, 2))
    assert (len(first), first.users_available) == (40, 300)
    assert first.users.tolist() == again.users.tolist() != other.users.tolist()


def test_given_negatives_lose_the_target_repeats_and_unknown_items(written):
    train = written(ann="a", bob="b", cat="cde")
    test = written({"ann": tuple("bccdz")}, ann="b", bob="c")
    ann, bob = Holdout.build(train, test, negatives=Negatives()).negatives
    assert letters(train, ann) == "cd"
    assert letters(train, bob) == "ade"  # None were given, so they are drawn.


@pytest.mark.parametrize("n_items", [1, 40, 110, 400])
def test_drawn_negatives_are_distinct_and_never_owned(n_items):
    rng = np.random.default_rng(n_items)
    owned = rng.random((50, n_items)) < np.linspace(0, 1, 50)[:, None]
    for own, row in zip(owned, draw_negatives(sparse.csr_array(owned), rng), strict=True):
        drawn = row[row >= 0]
        assert len(set(drawn)) == len(drawn) == min(99, (~own).sum())
        assert not own[drawn].any()


def test_drawn_negatives_are_uniform():
    own = np.arange(600) % 3 == 0
    drawn = draw_negatives(sparse.csr_array(np.tile(own, (2000, 1))), np.random.default_rng(0))
    assert stats.chisquare(np.bincount(drawn.ravel(), minlength=600)[~own]).pvalue > 0.01


def test_validation_targets_are_training_pairs_that_are_not_fitted(generated):
    train = generated()
    split = ValidationSplit.from_log(train, seed=0, allow_repeats=False)
    fit, holdout = split.rows, split.holdout

    def pairs(log, users, items):
        return set(zip(log.user_ids[users], log.item_ids[items], strict=True))

    rows, items = holdout.targets.nonzero()
    targets = pairs(fit, holdout.users[rows], items)
    assert targets
    assert targets <= pairs(train, train.users, train.items) - pairs(fit, fit.users, fit.items)


def test_a_tiny_log_has_no_validation(written):
    assert ValidationSplit.from_log(written(ann="a", bob="b"), seed=0, allow_repeats=False).holdout is None

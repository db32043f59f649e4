"""The rows on which models choose their epochs and baselines their settings."""

from ncf_tf import data
from ncf_tf.common.errors import DataError
from ncf_tf.data.interactions import Interactions
from ncf_tf.evaluation.holdout import Holdout

_MOST_USERS = 10_000
_FEWEST_USERS = 1_000
_MOST_SCORES = 200_000_000


def most_validation_users(log: Interactions) -> int:
    return min(_MOST_USERS, max(_FEWEST_USERS, _MOST_SCORES // len(log.item_ids)))


def validation_holdout(
    train: Interactions, *, seed: int, allow_repeats: bool, sampled: bool = False
) -> tuple[Interactions, Holdout] | None:
    """Split `train` once more into rows to fit on and a holdout. None if nothing can be held out.

    The holdout is ranked many times, so it is a seeded sample where users or items are many.
    """
    try:
        fit, held = data.split(train.for_training(), seed=seed, allow_repeats=allow_repeats)
    except DataError:
        return None
    max_users = most_validation_users(train)
    holdout = Holdout.build(
        fit, held, allow_repeats=allow_repeats, sampled=sampled, max_users=max_users, seed=seed
    )
    # With no target that can be ranked, every epoch and every setting would score 0.
    return (fit, holdout) if holdout.targets.nnz else None

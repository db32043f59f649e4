"""Decides whether new events may replace the live model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.data import Interactions, combine
from ncf_tf.data.splitting import times_differ
from ncf_tf.evaluation import Holdout, Scorer, paired_difference, rank_full
from ncf_tf.evaluation.affinity import affinity
from ncf_tf.evaluation.validation import most_validation_users

NEWEST_SHARE = 0.25
UNKNOWN_ITEM = np.finfo(np.float32).min


def judge(
    live: Recommender, fresh: Interactions, learn: Callable[[Interactions], Recommender]
) -> dict[str, Any]:
    """Return `passed`, a `text` and the figures. `learn` continues the live model with a longer log."""
    return _implausible(live, fresh) or _contest(live, fresh, learn)


def _holdout(model: Recommender, events: Interactions) -> Holdout:
    log, repeats = model.interactions, model.training.allow_repeats
    return Holdout.build(
        log, events, allow_repeats=repeats, max_users=most_validation_users(log), seed=model.seed
    )


def _implausible(live: Recommender, fresh: Interactions) -> dict[str, Any] | None:
    """A scrambled extract would win a contest on its own newest events, so it is caught first."""
    if not live.metadata.get("affinity"):
        return None
    usual, usual_low, _ = live.metadata["affinity"]
    found = affinity(live.pair_scores, _holdout(live, fresh))
    if usual_low <= 0.5 or found.high >= (0.5 + usual_low) / 2:
        return None
    text = (
        f"The new events do not look like their users' own. The live model scores a user's new item above "
        f"another user's {found.mean:.0%} of the time, where chance is 50% and its validation rows gave "
        f"{usual:.0%}. Check the extract; if tastes really changed, train afresh."
    )
    return {"passed": False, "text": text, "affinity": found._asdict()}


def _contest(
    live: Recommender, fresh: Interactions, learn: Callable[[Interactions], Recommender]
) -> dict[str, Any]:
    newest = _newest(fresh, live.seed)
    earlier = live.interactions if newest.all() else combine(live.interactions, fresh.take(~newest)).whole
    candidate = learn(earlier)
    holdout, k = _holdout(candidate, fresh.take(newest)), live.training.k
    if len(holdout) < 2 or newest.all():
        return {"passed": True, "text": "There are too few new events to compare the models on."}
    scorers = (candidate.scores, _as_served(live, earlier))
    new, old = (rank_full(scorer, holdout, k).per_user[f"ndcg@{k}"] for scorer in scorers)
    difference = paired_difference(new, old)
    passed = difference.high >= 0
    text = (
        f"The candidate is {'no worse' if passed else 'worse'} than the live model on the newest events: "
        f"NDCG@{k} {new.mean():.4f} against {old.mean():.4f} (95% interval of the difference "
        f"{difference.low:+.4f} to {difference.high:+.4f}, {len(holdout):,} users)."
    )
    return {"passed": passed, "text": text, "users": len(holdout), "difference": difference._asdict()}


def _newest(fresh: Interactions, seed: int) -> np.ndarray:
    if fresh.times is None or not times_differ(fresh.times):
        # Whole users, or the candidate would learn most of each basket that it is scored on.
        users = len(fresh.user_ids)
        return np.random.default_rng(seed).permutation(users)[fresh.users] < users * NEWEST_SHARE
    cut = np.quantile(fresh.times, 1 - NEWEST_SHARE, method="higher")
    return fresh.times >= cut if cut > fresh.times.min() else fresh.times > cut


def _as_served(live: Recommender, log: Interactions) -> Scorer:
    """The live model in a longer log's row numbers: new users get popular items, and new items come last."""
    known = live.interactions
    user_rows, columns = known.user_ids.get_indexer(log.user_ids), log.item_ids.get_indexer(known.item_ids)
    popularity = known.histories.popularity

    def scores(users: Ints) -> Floats:
        rows = user_rows[users]
        wide = np.full((len(users), len(log.item_ids)), UNKNOWN_ITEM, np.float32)
        wide[:, columns] = np.where(rows[:, None] >= 0, live.scores(np.maximum(rows, 0)), popularity)
        return wide

    return scores

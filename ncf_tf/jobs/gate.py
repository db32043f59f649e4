"""Decides whether new events may replace the live model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, combine
from ncf_tf.data.splitting import times_differ
from ncf_tf.evaluation import Holdout, Scorer, paired_difference, rank_full
from ncf_tf.evaluation.affinity import affinity
from ncf_tf.evaluation.fallback import fallback_scores
from ncf_tf.evaluation.validation import most_validation_users
from ncf_tf.evaluation.verdict import FEWEST_USERS
from ncf_tf.jobs.novelty import unusual_novelty

NEWEST_SHARE = 0.25
UNKNOWN_ITEM = np.finfo(np.float32).min
RECALLED_USERS, LEAST_RECALL, WELL_ABOVE_CHANCE = 500, 0.75, 2

Verdict = dict[str, Any]


def judge(
    live: Recommender,
    fresh: Interactions,
    learn: Callable[[Interactions], Recommender],
    updated: Callable[[], Recommender],
) -> Verdict:
    """Return `passed`, a `text` and the figures.

    `learn` continues the live model with a longer log, and `updated` gives the model to be published.
    """
    verdict = _unfamiliar(live, fresh) or _implausible(live, fresh) or _contest(live, fresh, learn)
    return verdict or _keeps_what_it_knew(live, updated())


def _unfamiliar(live: Recommender, fresh: Interactions) -> Verdict | None:
    """The live model misses every unknown id, so a candidate would win the contest on any such extract."""
    found = unusual_novelty(live.interactions, fresh)
    if found is None:
        return None
    text = (
        f"{found.unknown:,} of the new events' {found.ids:,} {found.role}s are unknown, where this log "
        f"usually brings at most {found.usual:.0%}. Check that their ids are written as before."
    )
    # Not in the text, which the run keeps: ids may have to be erased one day.
    logger.info("An unknown %s is %r, and a known one %r.", found.role, found.example, found.known_example)
    return {"passed": False, "text": text, "unknown": {f"{found.role}s": found.unknown}}


def _holdout(model: Recommender, events: Interactions) -> Holdout:
    log, repeats = model.interactions, model.training.allow_repeats
    return Holdout.build(
        log, events, allow_repeats=repeats, max_users=most_validation_users(log), seed=model.seed
    )


def _implausible(live: Recommender, fresh: Interactions) -> Verdict | None:
    """A scrambled extract would win a contest on its own newest events, so it is caught first."""
    if not live.metadata.get("affinity"):
        return None
    usual, usual_low, _ = live.metadata["affinity"]
    found = affinity(live.pair_scores, _holdout(live, fresh).warm)
    if usual_low <= 0.5 or found.high >= (0.5 + usual_low) / 2:
        return None
    text = (
        f"The new events do not look like their users' own. The live model scores a user's new item above "
        f"another user's {found.mean:.0%} of the time, where chance is 50% and its validation rows gave "
        f"{usual:.0%}. Check the extract; if tastes really changed, train afresh."
    )
    return {"passed": False, "text": text, "affinity": found._asdict()}


def _ndcg(new: Recommender, live: Recommender, holdout: Holdout) -> list[Floats]:
    k, scorers = live.training.k, (new.scores, _as_served(live, new.interactions))
    return [rank_full(scorer, holdout, k).per_user[f"ndcg@{k}"] for scorer in scorers]


def _contest(
    live: Recommender, fresh: Interactions, learn: Callable[[Interactions], Recommender]
) -> Verdict | None:
    """None if the newest events have too few users to tell."""
    newest, k = _newest(fresh, live.seed), live.training.k
    if newest.all() or len(np.unique(fresh.users[newest])) < 2:
        return None
    candidate = learn(combine(live.interactions, fresh.take(~newest)).whole)
    holdout = _holdout(candidate, fresh.take(newest))
    new, old = _ndcg(candidate, live, holdout)
    difference = paired_difference(new, old)
    passed = difference.high >= 0
    # A user whose items are all unknown is a miss for both models, and tells nothing.
    if passed and np.count_nonzero(np.diff(holdout.targets.indptr)) < FEWEST_USERS:
        return None
    text = (
        f"The candidate is {'no worse' if passed else 'worse'} than the live model on the newest events: "
        f"NDCG@{k} {new.mean():.4f} against {old.mean():.4f} (95% interval of the difference "
        f"{difference.low:+.4f} to {difference.high:+.4f}, {len(holdout):,} users)."
    )
    return {"passed": passed, "text": text, "users": len(holdout), "difference": difference._asdict()}


def _keeps_what_it_knew(live: Recommender, updated: Recommender) -> Verdict:
    """Events that both models have learned cannot show which is better, but they do show a broken one."""
    log = live.interactions
    chosen = np.random.default_rng(live.seed).permutation(len(log.user_ids)) < RECALLED_USERS
    holdout = Holdout.build(updated.interactions, log.take(chosen[log.users]), allow_repeats=True)
    new, old = _ndcg(updated, live, holdout)
    # A model that ranks these events little better than chance has nothing to lose, and its figure is noise.
    knew = old.mean() > WELL_ABOVE_CHANCE * holdout.targets.nnz / (len(holdout) * len(log.item_ids))
    passed = not knew or paired_difference(new, LEAST_RECALL * old).high >= 0
    text = (
        "The newest events have too few users to tell which model ranks them better. The candidate "
        f"{'shows no damage' if passed else 'has lost what the live model knew'}: on earlier events, "
        f"NDCG@{live.training.k} is {new.mean():.4f} against {old.mean():.4f}."
    )
    return {"passed": passed, "text": text}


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
    user_rows, columns = (
        known.user_ids.get_indexer(log.user_ids),
        log.all_item_ids.get_indexer(known.all_item_ids),
    )
    popularity = fallback_scores(known, live.metadata.get("fallback"))

    def scores(users: Ints) -> Floats:
        rows = user_rows[users]
        wide = np.full((len(users), len(log.all_item_ids)), UNKNOWN_ITEM, np.float32)
        wide[:, columns] = np.where(rows[:, None] >= 0, live.scores(np.maximum(rows, 0)), popularity)
        return wide

    return scores

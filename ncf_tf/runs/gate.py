"""The checks that a model must pass to go live: one list, for every way of publishing."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Interactions, combine
from ncf_tf.data.sketch import MOST, SOME, Sketch
from ncf_tf.data.splitting import newest_rows
from ncf_tf.errors import RefusedError
from ncf_tf.estimator import Estimator
from ncf_tf.evaluation.affinity import affinity, usual_affinity
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.novelty import novelty
from ncf_tf.evaluation.protocol import Score, rank_full
from ncf_tf.evaluation.validation import most_validation_users
from ncf_tf.evaluation.verdict import FEWEST_USERS, paired_difference
from ncf_tf.models.base import require_memory
from ncf_tf.progress import logger
from ncf_tf.runs.exports import ExportFolder, Version
from ncf_tf.training.callbacks import EpochLog
from ncf_tf.training.distributed import describe_devices
from ncf_tf.training.loop import Session

NEWEST_SHARE, LEAST_NDCG, LEAST_RECALL = 0.25, 0.9, 0.75
PROBED_USERS, RECALLED_USERS, RIVALS = 32, 500, 100
UNKNOWN_ITEM = np.finfo(np.float32).min


class Check(NamedTuple):
    """One check's result. A check that the data cannot decide gives none."""

    name: str
    passed: bool
    figures: Mapping[str, float | None]
    objection: str
    """Why it refuses, if it does."""


@dataclass
class Update:
    """New events for a model. It trains only once a check asks for the result."""

    live: Estimator
    whole: Interactions
    added: Interactions
    training: Mapping[str, Any]

    def learned(self, log: Interactions) -> Estimator:
        model = copy.copy(self.live)
        # Epochs that are asked for are all run, and are no mere limit.
        epochs = {"continuation": self.training["epochs"]} if "epochs" in self.training else {}
        model.training = model.training.changed(**self.training, **epochs)
        require_memory(model.model, model.training, log)
        model.fit_update(log, Session(callbacks=[EpochLog()])).training = self.live.training
        return model

    @cached_property
    def result(self) -> Estimator:
        if len(self.added):
            logger.info("Training on %s", describe_devices(None))
        return self.learned(self.whole)


class Proposal(NamedTuple):
    """A model that asks to go live in a folder, perhaps once it has learned an update."""

    model: Estimator
    folder: ExportFolder
    update: Update | None = None

    @property
    def rival(self) -> Version | None:
        """The live version, unless this run has been live here, and so may come back."""
        served = (run for version in self.folder.models for run in version.about.get("runs", ()))
        live = self.folder.live
        return live if live and live.sketch and self.model.facts.run not in served else None


def judge(proposal: Proposal, force: bool = False) -> list[Check]:
    """Raise `RefusedError` at the first check that fails. With `force`, only measure."""
    checks: list[Check] = []
    for check in CHECKS:
        if found := check(proposal):
            checks.append(found)
            require(found, force, checks)
    return checks


def require(check: Check | None, force: bool, checks: Sequence[Check] = ()) -> None:
    if check and not (check.passed or force):
        refusal = RefusedError(f"{check.objection} --force overrides that.")
        refusal.checks = checks or [check]
        raise refusal


def figures(checks: Iterable[Check]) -> dict[str, Any]:
    """For metrics.json."""
    found = {check.name: {"passed": check.passed, **check.figures} for check in checks}
    return {"passed": all(each["passed"] for each in found.values()), "checks": found}


# The model, against the folder's live version


def same_data(folder: ExportFolder, sketch: Sketch, run: str | None = None) -> Check | None:
    if not (live := folder.live):
        return None
    served = "a model that ncf-tf did not write, or cannot read"
    if live.sketch:
        served = f"other data ({live.about['data']})" if "data" in live.about else "other data"
    objection = f"{folder.base} serves {served}. Name another --export-dir."
    return Check("same_data", live.holds(sketch, run), {}, objection)


def _varied_scores(proposal: Proposal) -> Check | None:
    model, live, log = proposal.model, proposal.folder.live, proposal.model.interactions
    if not live or live.about.get("revision") == model.facts.revision:
        return None
    rows = map(model.scores, np.unique(log.users[:: max(1, len(log) // PROBED_USERS)])[:, None])
    varied = any(not np.isclose(row.min(), row.max(), rtol=1e-6, atol=1e-12) for row in rows)
    return Check("varied_scores", varied, {}, "The new model gives every item the same score.")


def _coverage(role: str, proposal: Proposal) -> Check | None:
    if not (live := proposal.rival):
        return None
    new, old = (getattr(each.sketch, role) for each in (proposal.model.interactions, live))
    shared = len(np.intersect1d(new, old))
    # A later stretch of a log loses many rare ids, but it brings as many others.
    passed = len(new) >= MOST * len(old) and shared >= SOME * len(old)
    objection = f"The new model knows only {shared:,} of the live version's {len(old):,} {role}."
    return Check(f"enough_{role}", passed, {"known": len(new), "shared": shared, "live": len(old)}, objection)


def _beats_popularity(proposal: Proposal) -> Check | None:
    lead, live = proposal.model.facts.lead_over_popularity, proposal.rival
    if not (lead and live):
        return None
    mean, low, high = lead
    _, live_low, _ = live.about.get("lead_over_popularity") or (0, 0, 0)
    # A loss that may be chance is enough where the live model is known to win.
    passed = not (high < 0 or mean < 0 < live_low)
    objection = f"The new model is worse than popularity, by {-mean:.4f} in NDCG on held-out events."
    return Check("beats_popularity", passed, {"lead": mean, "low": low, "high": high}, objection)


# An update's events, against the log. No model is asked, so these hold for every one.


def _familiar(role: str, update: Update) -> Check | None:
    """The live model misses every unknown id, so a candidate would win the contest on any such extract."""
    if not (found := novelty(update.live.interactions, update.added, role)):
        return None
    objection = (
        f"Of the new events' {role}, {found.known:,} are known and {found.unknown:,} are unknown, where this "
        f"log usually brings {found.usual_share:.0%} unknown ones. Check that the extract is this shop's, "
        "and that its ids are written as before."
    )
    counts = {name: value for name, value in found._asdict().items() if name != "respelled"}
    return Check(f"familiar_{role}", not found.respelled, counts, objection)


def _own_events(update: Update) -> Check | None:
    """A scrambled extract would win a contest on its own newest events, so it is caught first."""
    log = update.live.interactions
    if not (found := affinity(log, update.added)) or not (usual := usual_affinity(log)) or usual.low <= 0.5:
        return None
    objection = (
        f"The new events do not look like their users' own. An item suits the user who took it better than "
        f"another user {found.mean:.0%} of the time, where chance is 50% and the log's own newest events "
        f"give {usual.mean:.0%}. Check the extract; if tastes really changed, train afresh."
    )
    passed = found.high >= (0.5 + usual.mean) / 2 or found.low > 0.5 + (usual.mean - 0.5) / 5
    return Check("own_events", passed, found._asdict() | {"usual": usual.mean}, objection)


# The updated model, against the one before


def _no_worse(update: Update) -> Check | None:
    """Both models rank the newest events, which neither has learned."""
    live, added, k = update.live, update.added, update.live.training.k
    newest = newest_rows(added, NEWEST_SHARE, live.seed)
    # The live model gives a newcomer what is popular, which is no measure of it.
    asked = newest & added.user_ids.isin(live.interactions.user_ids)[added.users]
    if newest.all() or len(np.unique(added.users[asked])) < FEWEST_USERS:
        return None
    log = combine(live.interactions, added.take(~newest)).whole
    about: dict[str, Any] = {"allow_repeats": live.training.allow_repeats, "seed": live.seed}
    holdout = Holdout.build(log, added.take(asked), max_users=most_validation_users(log), **about)
    # A user whose items are all unknown is a miss for both models, and tells nothing.
    if np.count_nonzero(np.diff(holdout.targets.indptr)) < FEWEST_USERS:
        return None
    scorers = update.learned(log).scores, _as_served(live, log)
    new, old = (rank_full(scorer, holdout, k)[f"ndcg@{k}"] for scorer in scorers)
    # Without a margin, one honest night in forty would be refused by chance.
    passed = paired_difference(new, LEAST_NDCG * old).high >= 0
    found = {"candidate": float(new.mean()), "live": float(old.mean()), "users": len(holdout)}
    objection = (
        f"The candidate is worse than the live model on the newest events: NDCG@{k} {new.mean():.4f} "
        f"against {old.mean():.4f}, over {len(holdout):,} users."
    )
    return Check("no_worse", passed, found, objection)


def _as_served(live: Estimator, log: Interactions) -> Score:
    """The live model in a longer log's row numbers. New items come last."""
    known = live.interactions
    rows, columns = known.user_ids.get_indexer(log.user_ids), log.all_item_ids.get_indexer(known.all_item_ids)

    def scores(users: Ints) -> Floats:
        wide = np.full((len(users), len(log.all_item_ids)), UNKNOWN_ITEM, np.float32)
        wide[:, columns] = live.scores(np.maximum(rows[users], 0))
        return wide

    return scores


def _keeps_what_it_knew(update: Update) -> Check | None:
    """Events that both models have learned cannot show which is better, but they do show a broken one.

    Both read the earlier histories. Without repeats the item is left out, or the blend would not propose it.
    """
    log, rng = update.live.interactions, np.random.default_rng(update.live.seed)
    histories = log.histories
    users = np.sort(rng.permutation(np.flatnonzero(histories.lengths > 1))[:RECALLED_USERS])
    hidden = histories.items[histories.indptr[users] + rng.integers(histories.lengths[users])]
    items = np.column_stack([hidden, rng.integers(len(log.item_ids), size=(len(users), RIVALS))])
    place = pd.Index(users).get_indexer(log.users)
    shown = update.live.training.allow_repeats | (log.items != np.append(hidden, -1)[place])
    rest = log.take((place >= 0) & shown)

    def lead_over_chance(model: Estimator) -> Floats:
        own = model.interactions
        earlier = rest.numbered_like(own).histories
        rows, columns = own.user_ids.get_indexer(log.user_ids[users]), own.item_ids.get_indexer(log.item_ids)
        scores = model.scorer.pair_scores(rows, columns[items], earlier)
        return np.nan_to_num(np.sign(scores[:, :1] - scores[:, 1:]), nan=-1).mean(1) / 2

    if len(users) < 2 or paired_difference(old := lead_over_chance(update.live), 0 * old).low <= 0:
        return None  # A model that does no better than chance has nothing to lose.
    new = lead_over_chance(update.result)
    found = {"candidate": 0.5 + float(new.mean()), "live": 0.5 + float(old.mean()), "users": len(users)}
    objection = (
        "The candidate has lost what the live model knew: it puts a user's earlier item above a random one "
        f"{found['candidate']:.0%} of the time, against {found['live']:.0%}."
    )
    return Check("keeps_what_it_knew", paired_difference(new, LEAST_RECALL * old).high >= 0, found, objection)


def _of_update(check: Callable[[Update], Check | None]) -> Callable[[Proposal], Check | None]:
    return lambda proposal: check(proposal.update) if proposal.update and len(proposal.update.added) else None


CHECKS: Sequence[Callable[[Proposal], Check | None]] = (
    lambda proposal: same_data(proposal.folder, proposal.model.interactions.sketch, proposal.model.facts.run),
    _varied_scores,
    partial(_coverage, "users"),
    partial(_coverage, "items"),
    _beats_popularity,
    _of_update(partial(_familiar, "users")),
    _of_update(partial(_familiar, "items")),
    _of_update(_own_events),
    _of_update(_no_worse),
    _of_update(_keeps_what_it_knew),
)

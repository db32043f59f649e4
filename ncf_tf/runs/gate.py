"""The checks that a model must pass to go live, however it is published. `_checks` lists them in order."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Interactions, combine
from ncf_tf.data.sketch import MOST, SOME, Sketch
from ncf_tf.data.splitting import newest_rows
from ncf_tf.errors import RefusedError
from ncf_tf.estimator import Estimator
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import Score, rank_full
from ncf_tf.evaluation.validation import most_validation_users
from ncf_tf.evaluation.verdict import FEWEST_USERS, paired_difference
from ncf_tf.models.base import require_memory
from ncf_tf.progress import logger
from ncf_tf.runs.drift import affinity, novelty, usual_affinity
from ncf_tf.runs.exports import ExportFolder, Version
from ncf_tf.training.callbacks import StageLog
from ncf_tf.training.distributed import describe_devices
from ncf_tf.training.session import Session

NEWEST_SHARE = 0.25
"""Of an update's events, held out to compare the two models on."""
LEAST_NDCG, LEAST_RECALL = 0.9, 0.75
"""The share of the live model's figure that a candidate must not surely fall below."""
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
        model.fit_update(log, Session(callbacks=[StageLog()])).training = self.live.training
        return model

    @cached_property
    def result(self) -> Estimator:
        if len(self.added):
            logger.info("Training on %s", describe_devices(None))
        return self.learned(self.whole)


def judge(
    model: Estimator, folder: ExportFolder, update: Update | None = None, force: bool = False
) -> list[Check]:
    """Check a model that asks to go live in `folder`, perhaps once it has learned an update.

    Raise `RefusedError` at the first check that fails. With `force`, only measure.
    """
    checks = []
    for check in filter(None, _checks(model, folder, update)):
        checks.append(check)
        require(checks, force)
    return checks


def _checks(model: Estimator, folder: ExportFolder, update: Update | None) -> Iterator[Check | None]:
    """One at a time, so that nothing is trained for an update that an earlier check refuses."""
    if live := folder.live:
        yield same_data(live, model.interactions.sketch, model.facts.run)
        yield _varied_scores(model, live)
        # A training that has been live here may always come back.
        was_live = any(model.facts.run in version.marker.get("runs", ()) for version in folder.versions)
        if live.sketch and not was_live:
            yield _enough("users", model.interactions.sketch.users, live.sketch.users)
            yield _enough("items", model.interactions.sketch.items, live.sketch.items)
            yield _beats_popularity(model, live)
    if update and len(update.added):
        yield _familiar("users", update)
        yield _familiar("items", update)
        yield _own_events(update)
        yield _no_worse(update)
        yield _keeps_what_it_knew(update)


def require(checks: Sequence[Check], force: bool) -> None:
    """Raise `RefusedError`, with all the checks so far, if the last has failed."""
    if not (checks[-1].passed or force):
        refusal = RefusedError(f"{checks[-1].objection} --force overrides that.")
        refusal.checks = checks
        raise refusal


def figures(checks: Iterable[Check]) -> dict[str, Any]:
    """The checks as metrics.json holds them."""
    found = {check.name: {"passed": check.passed, **check.figures} for check in checks}
    return {"passed": all(each["passed"] for each in found.values()), "checks": found}


# The model, against the folder's live version


def same_data(live: Version, sketch: Sketch, run: str | None = None) -> Check:
    """A model of other data would answer for the wrong shop."""
    if not live.sketch:
        served = "a model that ncf-tf did not write, or cannot read"
    elif "data" in live.marker:
        served = f"other data ({live.marker['data']})"
    else:
        served = "other data"
    objection = f"{live.path.parent} serves {served}. Name another --export-dir."
    return Check("same_data", live.serves(sketch, run), {}, objection)


def _varied_scores(model: Estimator, live: Version) -> Check | None:
    """A training that has collapsed gives every item the same score."""
    if live.marker.get("revision") == model.facts.revision:
        return None
    log = model.interactions
    users = np.unique(log.users[:: max(1, len(log) // PROBED_USERS)])
    rows = map(model.scores, users[:, None])
    varied = any(not np.isclose(row.min(), row.max(), rtol=1e-6, atol=1e-12) for row in rows)
    return Check("varied_scores", varied, {}, "The new model gives every item the same score.")


def _enough(role: str, new: Ints, old: Ints) -> Check:
    """A model that lacks most of the live version's ids probably comes from a log that was cut short."""
    shared = len(np.intersect1d(new, old))
    # A later stretch of a log loses many rare ids, but it brings as many others.
    passed = len(new) >= MOST * len(old) and shared >= SOME * len(old)
    objection = f"The new model knows only {shared:,} of the live version's {len(old):,} {role}."
    return Check(f"enough_{role}", passed, {"known": len(new), "shared": shared, "live": len(old)}, objection)


def _beats_popularity(model: Estimator, live: Version) -> Check | None:
    """This goes by the interval that training measured on held-out events."""
    lead = model.facts.lead_over_popularity
    if not lead:
        return None
    mean, low, high = lead
    _, live_low, _ = live.marker.get("lead_over_popularity") or (0, 0, 0)
    # A loss that may be chance is enough where the live model is known to win.
    passed = not (high < 0 or mean < 0 < live_low)
    objection = f"The new model is worse than popularity, by {-mean:.4f} in NDCG on held-out events."
    return Check("beats_popularity", passed, {"lead": mean, "low": low, "high": high}, objection)


# An update's events, against the log. No model is asked, so these hold for every one.


def _familiar(role: str, update: Update) -> Check | None:
    """The live model misses every unknown id, so a candidate would win the contest on any such extract."""
    found = novelty(update.live.interactions, update.added, role)
    if not found:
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
    found = affinity(log, update.added)
    if not found:
        return None
    usual = usual_affinity(log)
    if not usual or usual.low <= 0.5:
        return None
    objection = (
        f"The new events do not look like their users' own. An item suits the user who took it better than "
        f"another user {found.mean:.0%} of the time, where chance is 50% and the log's own newest events "
        f"give {usual.mean:.0%}. Check the extract; if tastes really changed, train afresh."
    )
    may_be_usual = found.high >= (0.5 + usual.mean) / 2
    beats_chance = found.low > 0.5 + (usual.mean - 0.5) / 5
    passed = may_be_usual or beats_chance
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
    repeats, most = live.training.allow_repeats, most_validation_users(log)
    holdout = Holdout.build(log, added.take(asked), allow_repeats=repeats, max_users=most, seed=live.seed)
    # A user whose items are all unknown is a miss for both models, and tells nothing.
    if np.count_nonzero(np.diff(holdout.targets.indptr)) < FEWEST_USERS:
        return None
    new = rank_full(update.learned(log).scores, holdout, k)[f"ndcg@{k}"]
    old = rank_full(_as_served(live, log), holdout, k)[f"ndcg@{k}"]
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
    rows = known.user_ids.get_indexer(log.user_ids)
    columns = log.all_item_ids.get_indexer(known.all_item_ids)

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
    if len(users) < 2:
        return None
    hidden = histories.items[histories.indptr[users] + rng.integers(histories.lengths[users])]
    items = np.column_stack([hidden, rng.integers(len(log.item_ids), size=(len(users), RIVALS))])
    place = pd.Index(users).get_indexer(log.users)
    shown = update.live.training.allow_repeats | (log.items != np.append(hidden, -1)[place])
    rest = log.take((place >= 0) & shown)

    def lead_over_chance(model: Estimator) -> Floats:
        own = model.interactions
        earlier = rest.numbered_like(own).histories
        rows = own.user_ids.get_indexer(log.user_ids[users])
        columns = own.item_ids.get_indexer(log.item_ids)
        scores = model.scorer.pair_scores(rows, columns[items], earlier)
        return np.nan_to_num(np.sign(scores[:, :1] - scores[:, 1:]), nan=-1).mean(1) / 2

    old = lead_over_chance(update.live)
    if paired_difference(old, np.zeros_like(old)).low <= 0:
        return None  # A model that does no better than chance has nothing to lose.
    new = lead_over_chance(update.result)
    found = {"candidate": 0.5 + float(new.mean()), "live": 0.5 + float(old.mean()), "users": len(users)}
    objection = (
        "The candidate has lost what the live model knew: it puts a user's earlier item above a random one "
        f"{found['candidate']:.0%} of the time, against {found['live']:.0%}."
    )
    return Check("keeps_what_it_knew", paired_difference(new, LEAST_RECALL * old).high >= 0, found, objection)

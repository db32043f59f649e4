"""The one rule for whether a model may become a folder's live version. Every export passes through it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ncf_tf.common.errors import RefusedError
from ncf_tf.data import Interactions
from ncf_tf.evaluation import Holdout, Interval, Scorer, paired_difference, rank_full
from ncf_tf.serving.sketch import MOST, SOME, Sketch
from ncf_tf.serving.versions import ExportFolder, Version

PROBED_USERS = 32


def credentials(settings: Mapping[str, Any], log: Interactions, lead: Interval | None) -> dict[str, Any]:
    """What the rule needs to know of a model that has just learned `log`, to be kept in its metadata."""
    run = Sketch.of(log).digest(json.dumps([settings, len(log)], sort_keys=True))
    return {"run": run, "lead_over_popularity": lead and list(lead)}


def lead_over_popularity(log: Interactions, scores: Scorer, holdout: Holdout, k: int) -> Interval:
    popularity = log.histories.popularity.astype(np.float32)
    scorers = (scores, lambda users: np.tile(popularity, (len(users), 1)))
    return paired_difference(*(rank_full(scorer, holdout, k).per_user[f"ndcg@{k}"] for scorer in scorers))


def run_id(metadata: Mapping[str, Any], sketch: Sketch) -> str:
    """It lasts through updates. A run from 0.1.0 has none, and goes by its data, as its versions do."""
    return metadata.get("run") or sketch.digest()


@dataclass(frozen=True)
class Candidate:
    """A model that asks to be published."""

    model: str
    run: str
    data: str
    sketch: Sketch
    collapsed: bool = False
    lead_over_popularity: Sequence[float] | None = None
    """In NDCG on held-out rows: the mean and its 95% interval."""

    @classmethod
    def of(cls, model: str, log: Interactions, scores: Scorer, metadata: Mapping[str, Any]) -> "Candidate":
        sketch = Sketch.of(log)
        probed = map(scores, np.unique(log.users[:: max(1, len(log) // PROBED_USERS)])[:, None])
        collapsed = all(np.isclose(row.min(), row.max(), rtol=1e-6, atol=1e-12) for row in probed)
        lead = metadata.get("lead_over_popularity")
        return cls(model, run_id(metadata, sketch), log.origin.name, sketch, collapsed, lead)


def require_same_data(folder: ExportFolder, sketch: Sketch, run: str | None = None) -> None:
    """The part of the rule that can be checked before training."""
    live = folder.live
    if live is None or live.holds(sketch, run):
        return
    if live.sketch is None:
        served = "a model that ncf-tf did not write, or cannot read"
    else:
        served = f"other data ({live.about['data']})" if "data" in live.about else "other data"
    raise RefusedError(
        f"{folder.base} serves {served}. Name another --export-dir, or replace what it serves with --force."
    )


def admit(folder: ExportFolder, candidate: Candidate, force: bool = False) -> dict[str, Any]:
    """Return the new version's marker, or raise `RefusedError`. An empty folder takes anything."""
    live = folder.live
    if live and not force:
        require_same_data(folder, candidate.sketch, candidate.run)
        if candidate.collapsed:
            objection = "gives every item the same score"
        else:
            objection = _knows_too_few(candidate, live) or _loses_to_popularity(candidate, live)
        # A run that was live here before may come back: that is how one returns to an earlier model.
        if objection and (candidate.collapsed or not folder.has_served(candidate.run)):
            raise RefusedError(
                f"The new model {objection}, so {live.path} stays live. To replace it anyway, use --force."
            )
    earlier = live.about.get("runs", []) if live and live.holds(candidate.sketch, candidate.run) else []
    return {
        "model": candidate.model,
        "run": candidate.run,
        "data": candidate.data,
        "lead_over_popularity": candidate.lead_over_popularity,
        "runs": list(dict.fromkeys([*earlier, candidate.run])),
    }


def _knows_too_few(candidate: Candidate, live: Version) -> str:
    for role in ("users", "items"):
        new, old = getattr(candidate.sketch, role), getattr(live.sketch, role)
        known = len(np.intersect1d(new, old))
        # A later stretch of a log loses many rare ids, but it brings as many others.
        if len(new) < MOST * len(old) or known < SOME * len(old):
            return f"knows only {known:,} of the live version's {len(old):,} {role}"
    return ""


def _loses_to_popularity(candidate: Candidate, live: Version) -> str:
    mean, _, high = candidate.lead_over_popularity or (0, 0, 0)
    _, live_low, _ = live.about.get("lead_over_popularity") or (0, 0, 0)
    # A loss that may be chance is enough where the live model is known to win.
    if high < 0 or mean < 0 < live_low:
        return f"is worse than popularity, by {-mean:.4f} in NDCG on held-out events"
    return ""

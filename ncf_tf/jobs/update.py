"""Continues a run with new events, and publishes the result only if it passes the gate."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.arrays import NONE
from ncf_tf.common.errors import NoEventsError
from ncf_tf.common.progress import logger
from ncf_tf.data import Catalogue, Interactions, combine, with_catalogue
from ncf_tf.jobs import gate
from ncf_tf.jobs.publishing import Target
from ncf_tf.jobs.rules import RuleChanges
from ncf_tf.jobs.sessions import log_epoch
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import home
from ncf_tf.runs.metrics import refreshed_metrics
from ncf_tf.serving.admission import run_id
from ncf_tf.serving.sketch import Sketch
from ncf_tf.training.devices import describe_devices
from ncf_tf.training.loop import Session
from ncf_tf.training.memory import require_memory


class Outcome(NamedTuple):
    passed: bool
    text: str
    version: Path | None = None


def update(
    folder: Path,
    read: Callable[[Interactions], Interactions] | None,
    target: Target,
    training: Mapping[str, Any] | None = None,
    read_items: Callable[[Interactions], Catalogue] | None = None,
    changes: RuleChanges | None = None,
) -> Outcome:
    """`read` and `read_items` are given the run's log. `training` holds for this update alone."""
    with run_folder.changing(folder):
        live = Recommender.load(folder)
        run = run_id(live.metadata, Sketch.of(live.interactions))
        target.check(live.interactions, folder, run)
        known = with_catalogue(live.interactions, read_items and read_items(live.interactions))
        extract, quiet = known.take(NONE), "The run already has all of this, so nothing changed."
        try:
            extract = live.forgotten.removed_from(read(known)) if read else extract
        except NoEventsError as error:
            quiet = f"There are no new events, so nothing changed. {error}"
        whole, fresh = combine(known, extract)
        rules = (changes or RuleChanges()).applied(live.rules, whole)
        if not len(fresh) and whole.catalogue is live.interactions.catalogue and rules == live.rules:
            return Outcome(True, quiet)
        settings = live.training.changed(**training or {})
        require_memory(live.model, settings, whole)
        earlier = live.metadata.get("updates", [])
        session = Session(on_epoch=log_epoch)
        logger.info("Training on %s", describe_devices(None))

        def learn(log: Interactions) -> Recommender:
            candidate = copy.copy(live)
            candidate.training = settings
            candidate.continue_training(log, f"update-{len(earlier) + 1}", session)
            candidate.training = live.training
            return candidate

        final = cache(lambda: learn(whole))
        verdict = (
            gate.judge(live, fresh, learn, final) if len(fresh) else _no_events(live.interactions, whole)
        )
        if not (verdict["passed"] or target.force):
            return Outcome(False, verdict["text"])
        updated = final()
        updated.rules = rules
        entry = {
            "data": extract.origin.name if len(fresh) else "the catalogue",
            "new_events": len(fresh),
            "gate": verdict,
        }
        updated.metadata = live.metadata | {"run": run, "updates": [*earlier, entry]}
        return Outcome(True, verdict["text"], _commit(updated, folder, target))


def _no_events(before: Interactions, after: Interactions) -> gate.Verdict:
    added = len(after.all_item_ids) - len(before.all_item_ids)
    return {
        "passed": True,
        "text": f"There are no new events, so nothing was trained. Items added: {added:,}.",
    }


def _commit(updated: Recommender, folder: Path, target: Target) -> Path:
    base = target.choose(updated, folder)
    updated.metadata["update_export"] = home.record(folder, base)
    # The version comes first: were the job killed between the two, running it again would finish it.
    with run_folder.saving(folder, updated.state(), previous="current"):
        version = target.publish(updated, folder, base)
    updated.write_results(folder, refreshed_metrics(folder, updated.summary(), updated.metadata))
    return version

"""Continues a run with new events, and publishes the result only if it passes the gate."""

import copy
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.errors import NoEventsError, RunError
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, combine
from ncf_tf.jobs import gate
from ncf_tf.jobs.train import describe_epoch
from ncf_tf.runs import folder as run_folder
from ncf_tf.serving.publish import check_destination
from ncf_tf.training.loop import Session
from ncf_tf.training.memory import require_memory


class Outcome(NamedTuple):
    passed: bool
    text: str
    version: Path | None = None


def update(
    folder: Path,
    read: Callable[[Interactions], Interactions],
    choose_base: Callable[[str, Path | None], Path],
    keep: int | None = None,
    training: Mapping[str, Any] | None = None,
) -> Outcome:
    """`read` is given the run's log, and `choose_base` its model's name and where training exported it.

    `training` holds for this update alone.
    """
    run_folder.manifest(folder)
    with run_folder.locked(folder):
        if (folder / run_folder.UNFINISHED).exists():
            raise RunError(f"Training in {folder} was interrupted. First finish it with --resume.")
        live = Recommender.load(folder)
        base = choose_base(live.model.name, run_folder.usual_export(folder, live.metadata))
        check_destination(base, keep)
        try:
            extract = read(live.interactions)
        except NoEventsError as quiet:
            return Outcome(True, f"There are no new events, so nothing changed. {quiet}")
        whole, fresh = combine(live.interactions, extract)
        if not len(fresh):
            return Outcome(True, "The run already has all of these events, so nothing changed.")
        settings = live.training.changed(**training or {})
        require_memory(live.model, settings, whole)
        earlier = live.metadata.get("updates", [])
        session = Session(on_epoch=lambda record: logger.info("%s", describe_epoch(record)))

        def learn(log: Interactions) -> Recommender:
            candidate = copy.copy(live)
            candidate.training = settings
            candidate.continue_training(log, f"update-{len(earlier) + 1}", session)
            candidate.training = live.training
            return candidate

        verdict = gate.judge(live, fresh, learn)
        if not verdict["passed"]:
            return Outcome(False, verdict["text"])
        updated = learn(whole)
        entry = {"data": extract.origin.name, "new_events": len(fresh), "gate": verdict}
        updated.metadata = live.metadata | {"updates": [*earlier, entry]}
        # The version comes first: were the job killed between the two, running it again would finish it.
        with run_folder.saving(folder, updated.state()):
            version = updated.export(base, keep)
        updated.write_results(
            folder, _tested(folder) | updated.summary() | {"updates": updated.metadata["updates"]}
        )
        return Outcome(True, verdict["text"], version)


def _tested(folder: Path) -> dict[str, Any]:
    """The figures of the first training, if the user has not removed them."""
    with suppress(OSError, ValueError):
        return json.loads((folder / run_folder.METRICS).read_bytes())
    return {}

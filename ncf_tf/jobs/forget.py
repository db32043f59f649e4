"""Erases users from a run and from its exports. Every step can be repeated, so a killed job is run again."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ncf_tf.api.recommender import Recommender
from ncf_tf.common import files
from ncf_tf.common.errors import DataError, RefusedError
from ncf_tf.common.progress import logger
from ncf_tf.data import as_ids
from ncf_tf.jobs.examples import report
from ncf_tf.jobs.publishing import Target
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import home
from ncf_tf.runs.metrics import refreshed_metrics
from ncf_tf.serving.admission import run_id
from ncf_tf.serving.sketch import Sketch
from ncf_tf.serving.versions import ExportFolder, Version


class Outcome(NamedTuple):
    users: int
    published: list[Path]
    removed: list[Path]


def forget(folder: Path, asked: Sequence[str], target: Target) -> Outcome:
    with run_folder.changing(folder):
        model, before = Recommender.load(folder), run_folder.previous(folder)
        states = [model, *([Recommender.load(before)] if before else [])]
        users, bases = as_ids(asked, model.interactions.user_ids), _export_folders(folder, states, target)
        for state in states:
            # A run of format 1 goes by its data, which is about to change.
            state.metadata["run"] = run_id(state.metadata, Sketch.of(state.interactions))
        sketch = Sketch.of(model.interactions)
        versions = [version for base in bases for version in _of_this_data(base, sketch, model)]
        found = [
            u
            for u in users
            if u in model.interactions.user_ids or u in model.forgotten or _hold(versions, [u])
        ]
        if not found:
            raise DataError(
                f"The run has no user {users[0]!r}, so nothing was erased. "
                f"Its ids look like {model.interactions.user_ids[0]!r}."
            )
        if missing := [user for user in users if user not in found]:
            logger.warning("The run has no trace of %d of these users, such as %r.", len(missing), missing[0])

        for state in states:
            state.forget(users)
        with run_folder.saving(folder, model.state(), states[1].state() if before else None):
            pass
        metrics = refreshed_metrics(folder, model.summary(), model.metadata)
        files.discard(folder / run_folder.REPORT)
        model.write_results(folder, metrics)
        if "verdict" in metrics:
            files.write_text(folder / run_folder.REPORT, report(model, metrics))
        return _clean_exports(model, users, bases, sketch, target)._replace(users=len(found))


def _export_folders(folder: Path, states: Sequence[Recommender], target: Target) -> list[Path]:
    records = [
        *home.records(folder),
        *filter(None, (state.metadata.get("update_export") for state in states)),
    ]
    found = [target.export_dir, *(home.find(folder, [record]) for record in records)]
    return list({base.resolve(): base for base in found if base}.values())


def _of_this_data(base: Path, sketch: Sketch, model: Recommender) -> list[Version]:
    """Another shop's versions may well have a user with the same id."""
    return [version for version in ExportFolder(base).models if version.holds(sketch, model.metadata["run"])]


def _hold(versions: Sequence[Version], users: Sequence[str]) -> list[Version]:
    spellings = [*users, *(f"{user}.0" for user in users)]
    return [version for version in versions if version.sketch and version.sketch.knows_any(spellings)]


def _clean_exports(
    model: Recommender, users: Sequence[str], bases: Sequence[Path], sketch: Sketch, target: Target
) -> Outcome:
    outcome, left = Outcome(len(users), [], []), []
    for base in bases:
        live, holders = ExportFolder(base).live, _hold(_of_this_data(base, sketch, model), users)
        if live in holders:
            if target.force or live.about.get("run", model.metadata["run"]) == model.metadata["run"]:
                outcome.published.append(model.export(base, target.keep, force=True))
            else:
                left.append(holders.pop(holders.index(live)).path)
        for version in holders:
            files.discard(version.path.resolve())
            files.remove(version.path)
            outcome.removed.append(version.path)
        files.remove_partial(base)
    if left:
        raise RefusedError(
            f"The run is clean, but {left[0]} is live, still holds these users, and comes from another run. "
            "Run forget on that run too, or replace its version with this run's by --force."
        )
    return outcome

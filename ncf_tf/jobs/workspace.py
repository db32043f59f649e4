"""A run folder while a training job holds it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ncf_tf.common import files
from ncf_tf.common.errors import DataError, LowMemoryError, RunError, SettingsError, TrainingError
from ncf_tf.runs import folder as run_folder


@dataclass(frozen=True)
class Destination:
    out: Path
    resume: bool = False
    overwrite: bool = False


@contextmanager
def workspace(destination: Destination, job: Mapping[str, Any]) -> Iterator[Path]:
    """Lock the run folder, and yield the folder for work in progress. `job` says what is being trained."""
    out = destination.out
    work, is_new = out / run_folder.UNFINISHED, not out.exists()
    run_folder.check_ours(out)
    with run_folder.locked(out):
        try:
            _begin(destination, work, json.loads(json.dumps(job)))
            try:
                yield work
            except (DataError, SettingsError, TrainingError) as error:
                # The same command would fail in the same way, so there is nothing to resume.
                if not destination.resume and not isinstance(error, LowMemoryError):
                    files.discard(work)
                raise
            files.discard(work)
        finally:
            # Only under the lock: another job may have made the same folder, and not yet written in it.
            if is_new and [path.name for path in out.iterdir()] == [run_folder.LOCK]:
                with suppress(OSError):
                    files.remove(out)


def _begin(destination: Destination, work: Path, job: dict[str, Any]) -> None:
    out, record = destination.out, work / "job.json"
    if record.exists() and destination.resume:
        try:
            started = json.loads(record.read_bytes())
        except ValueError as error:
            raise RunError(f"{record} is damaged. Start again with --overwrite, without --resume.") from error
        changed = [key for key in {**started, **job} if started.get(key) != job.get(key)]
        if changed:
            raise RunError(
                f"The run in {out} was started with other {', '.join(changed)}. Resume it with the command "
                "that started it, or start again with --overwrite, without --resume."
            )
        files.discard(work / run_folder.BOARD)  # The checkpoints write their epochs again.
        for checkpoints in work.iterdir():
            files.remove_partial(checkpoints)
        return
    if record.exists() and not destination.overwrite:
        raise RunError(
            f"{out} holds an interrupted run. Go on with --resume, or start again with --overwrite."
        )
    if run_folder.is_finished(out) and not destination.overwrite:
        raise RunError(f"{out} holds a finished run. Name another --out, or replace it with --overwrite.")
    files.discard(work)
    with files.replacing(work) as path:
        path.mkdir()
        (path / record.name).write_text(run_folder.to_json(job), encoding="utf-8")

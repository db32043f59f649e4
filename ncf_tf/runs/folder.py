"""The run folder on disk. `run.json` names the current state, so replacing that one file is the commit."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from ncf_tf.common import files
from ncf_tf.common.errors import RunError, SettingsError
from ncf_tf.data import Interactions, read_interactions, write_interactions
from ncf_tf.data.erasure import Forgotten
from ncf_tf.data.rules import Rules
from ncf_tf.runs.migration import migrated

FORMAT = 2
MANIFEST, LOCK, UNFINISHED, STATE = "run.json", ".lock", "unfinished", "state-"
METRICS, REPORT, BOARD = "metrics.json", "report.html", "tensorboard"


class Policy(NamedTuple):
    """What holds whichever state is current. It is kept in the manifest, so a rollback does not undo it."""

    rules: Rules = Rules()
    forgotten: Forgotten = Forgotten()


class State(NamedTuple):
    about: Mapping[str, Any]
    """Settings and training records."""
    arrays: Mapping[str, np.ndarray]
    log: Interactions
    policy: Policy = Policy()


def to_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_finished(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def check_ours(folder: Path) -> None:
    """Refuse to write among files that are not a run's."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise RunError(f"{folder} is a file. Name a new or empty folder for the run.")
    names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    has_state = any(name.startswith(STATE) and (folder / name / "model.json").exists() for name in names)
    if names and not has_state and not (folder / UNFINISHED / "job.json").exists():
        raise RunError(f"{folder} holds other files than a run's. Name a new or empty folder.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for one writer. The system frees it if the process is killed."""
    lock = FileLock(folder / LOCK, blocking=False)
    with files.explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise RunError(
                f"Another job is writing to {folder}. Wait for it, or use another folder."
            ) from None
    try:
        files.remove_partial(folder)
        yield
    finally:
        lock.release()


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Hold a finished run, in order to change it."""
    manifest(folder)
    with locked(folder):
        if (folder / UNFINISHED).exists():
            raise RunError(f"Training in {folder} was interrupted. First finish it with --resume.")
        _sweep(folder)
        yield


@contextmanager
def saving(folder: Path, state: State, previous: State | Literal["current"] | None = None) -> Iterator[None]:
    """Write a state, and make it the current one if the block ends well. The caller holds the lock.

    `previous` is what a rollback will return to: another state, or the one that is being replaced.
    """
    with files.scratch(folder) as path, files.scratch(folder) as other:
        entry = _write(state, path) | _as_json(state.policy)
        earlier = _write(previous, other) if isinstance(previous, State) else None
        del state  # Its copy of the weights would add to the block's memory.
        yield
        if earlier:
            files.rename(other, folder / earlier["state"])
        elif previous:
            earlier = manifest(folder)
        if earlier:
            # With a manifest of its own, the old state opens like any run, in the format that it has.
            entry["previous"] = Path(earlier["state"]).name
            own = {"format": earlier["format"], "state": ".", "sha256": earlier["sha256"]}
            files.write_text(folder / entry["previous"] / MANIFEST, to_json(own))
        files.rename(path, folder / entry["state"])
        _commit(folder, entry)


def _write(state: State, path: Path) -> dict[str, Any]:
    path.mkdir()
    (path / "model.json").write_text(to_json(state.about), encoding="utf-8")
    np.savez(path / "weights.npz", allow_pickle=False, **state.arrays)
    write_interactions(state.log, path)
    digests = {file.name: _digest(file) for file in sorted(path.iterdir())}
    files.flush(path)
    return {"format": FORMAT, "state": f"{STATE}{uuid.uuid4().hex[:8]}", "sha256": digests}


def _as_json(policy: Policy) -> dict[str, Any]:
    return {name: part.model_dump(mode="json") for name, part in policy._asdict().items()}


def policy(folder: Path) -> Policy:
    """That of the run in `folder`. Empty if there is no run, or its manifest cannot be read."""
    with suppress(RunError):
        return _policy(manifest(folder))
    return Policy()


def _policy(entry: Mapping[str, Any]) -> Policy:
    try:
        return Policy(Rules(**entry.get("rules", {})), Forgotten(**entry.get("forgotten", {})))
    except (SettingsError, TypeError) as error:
        raise RunError(f"The rules in {MANIFEST} are damaged: {error}") from error


def set_policy(folder: Path, new: Policy) -> None:
    """The caller holds the lock."""
    _commit(folder, manifest(folder) | _as_json(new))


def previous(folder: Path) -> Path | None:
    """The state before the last update, as a folder that opens like a run."""
    name = manifest(folder).get("previous")
    return folder / Path(name).name if name else None


def restore(folder: Path, state: Path) -> None:
    """Make the `previous` state the current one, and remove the other. The caller holds the lock."""
    _commit(folder, manifest(state) | {"state": state.name} | _as_json(policy(folder)))


def _commit(folder: Path, entry: Mapping[str, Any]) -> None:
    files.write_text(folder / MANIFEST, to_json(entry))
    _sweep(folder)


def _sweep(folder: Path) -> None:
    """Remove the states that the manifest does not name."""
    entry = manifest(folder)
    kept = {entry.get("state"), entry.get("previous")}
    # A manifest that names no state is damaged, and what is left may be all there is to mend it from.
    if (folder / str(entry.get("state"))).is_dir():
        for state in folder.glob(STATE + "[0-9a-f]" * 8):
            if state.name not in kept:
                files.discard(state)


def metadata(folder: Path) -> dict[str, Any]:
    """The current state's metadata, without its weights or events. Empty if it cannot be read."""
    with suppress(RunError, OSError, ValueError, KeyError, TypeError):
        state = folder / Path(manifest(folder)["state"]).name
        return dict(json.loads((state / "model.json").read_bytes())["facts"])
    return {}


def read(folder: Path) -> State:
    current = manifest(folder)
    try:
        return _state(folder, current)
    except RunError:
        # An update may have replaced the state while it was being read.
        if manifest(folder) == current:
            raise
        return read(folder)


def manifest(folder: Path) -> dict[str, Any]:
    """Read `run.json`, or say why the folder is no run that can be opened."""
    if not is_finished(folder):
        if (folder / UNFINISHED).exists():
            raise RunError(f"The run in {folder} did not finish. Repeat its command with --resume.")
        raise RunError(f"There is no run in {folder}: it has no {MANIFEST}.")
    try:
        found = json.loads((folder / MANIFEST).read_bytes())
        if found["format"] > FORMAT:
            raise RunError(
                f"The run in {folder} has format {found['format']}, and this release reads up to "
                f"{FORMAT}. Upgrade ncf-tf."
            )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"The run in {folder} is damaged: {MANIFEST} cannot be read.") from error
    return found


def _state(folder: Path, manifest: Mapping[str, Any]) -> State:
    try:
        path = folder / Path(manifest["state"]).name
        for name, digest in manifest["sha256"].items():
            if not (path / name).is_file() or _digest(path / name) != digest:
                raise RunError(f"The run in {folder} is damaged: {path.name}/{name} is missing or changed.")
        with np.load(path / "weights.npz", allow_pickle=False) as arrays:
            about, log = json.loads((path / "model.json").read_bytes()), read_interactions(path)
            return State(migrated(about, log, manifest["format"]), dict(arrays), log, _policy(manifest))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"The run in {folder} is damaged: {error}") from error

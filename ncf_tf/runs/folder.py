"""Reads and writes a run's folder.

Each model is a state: a folder that never changes once it is written. `run.json`, the manifest, names the
current state, so replacing that one file is the commit.
"""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ncf_tf import files
from ncf_tf.data import Interactions, read_interactions, write_interactions
from ncf_tf.data.combining import under_catalogue
from ncf_tf.data.shop import Shop
from ncf_tf.errors import RunError
from ncf_tf.estimator import Estimator
from ncf_tf.runs import migration

FORMAT = 4
MANIFEST, STATE, UNFINISHED, REFUSED = "run.json", "state-", "unfinished", "refused"

Kind = TypeVar("Kind", bound=Estimator)
StateEntry = dict[str, Any]
"""A state's `format`, the `name` of its folder, its model's `revision`, and its files' `sha256` digests."""


class Manifest(NamedTuple):
    """What `run.json` holds."""

    current: StateEntry
    previous: StateEntry | None
    """The state before the last change of the model."""
    shop: Shop
    """Without its catalogue, which is in the current state."""
    runs: Sequence[str] = ()
    """Every training that the folder has held, by which its versions are known."""
    changed_in: str | None = None
    """The path from the run to the folder where the last change of the model was published."""
    pending: str | None = None
    """The job that was committed and has yet to publish."""

    @property
    def states(self) -> list[StateEntry]:
        return [self.current, self.previous] if self.previous else [self.current]


def is_run(folder: Path) -> bool:
    """Whether there is a run, whole or not. A first training that was killed leaves none."""
    lost = any(folder.glob(f"{STATE}*/model.json")) and not (folder / UNFINISHED).exists()
    return lost or (folder / MANIFEST).exists()


def check_ours(folder: Path) -> None:
    """Refuse to write among files that are not a run's."""
    if folder.is_file():
        raise RunError(f"{folder} is a file. Name a new or empty folder for the run.")
    is_ours = any(folder.glob(f"{STATE}*/model.json")) or (folder / UNFINISHED / "job.json").exists()
    if any(folder.glob("[!.]*")) and not is_ours:
        raise RunError(f"{folder} holds other files than a run's. Name a new or empty folder.")


@contextmanager
def _reading(folder: Path, what: str) -> Iterator[None]:
    """Turn whatever a damaged file raises into one error."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"The run in {folder} is damaged: {what} ({error}).") from error


def manifest(folder: Path) -> Manifest:
    """Read `run.json`, or say why the folder is no run that can be opened."""
    if not is_run(folder):
        if (folder / UNFINISHED).exists():
            raise RunError(f"The run in {folder} did not finish. Repeat its command with --resume.")
        raise RunError(f"There is no run in {folder}: it has no {MANIFEST}.")
    with _reading(folder, f"restore {MANIFEST}, which holds its rules and erasures, or use a new folder"):
        found = json.loads((folder / MANIFEST).read_bytes())
        number = found.pop("format")
        if number > FORMAT:
            raise RunError(
                f"The run in {folder} has format {number}, and this release reads up to {FORMAT}. "
                "Upgrade ncf-tf."
            )
        if number < 3:
            found = migration.manifest(folder, found, number)
        saved = Manifest(**found | {"shop": Shop.from_json(found["shop"])})
        _ = _path(folder, saved.current), saved.current["revision"]  # Meet a missing key here.
        return saved


def commit(folder: Path, new: Manifest) -> None:
    """Replace `run.json`, in one move."""
    files.write_json(folder / MANIFEST, {"format": FORMAT, **new._asdict(), "shop": new.shop.to_json()})


@contextmanager
def undone_on_error(folder: Path) -> Iterator[None]:
    """Put the manifest back if the block fails, and sweep either way."""
    path = folder / MANIFEST
    before = path.read_text(encoding="utf-8") if path.exists() else None
    try:
        yield
    except BaseException:
        if not before:
            path.unlink(missing_ok=True)
        elif path.exists() and path.read_text(encoding="utf-8") != before:
            files.write_text(path, before)
        raise
    finally:
        sweep(folder)


def sweep(folder: Path) -> None:
    """Remove the states that the manifest does not name."""
    states = manifest(folder).states if (folder / MANIFEST).exists() else []
    for stale in set(folder.glob(STATE + "[0-9a-f]" * 8)) - {_path(folder, state) for state in states}:
        files.discard(stale)


def all_users(folder: Path) -> set[str]:
    """The users of every state, a refused model's too."""
    found: set[str] = set()
    for path in folder.rglob(f"{STATE}*/users.parquet"):
        with suppress(OSError, ValueError):
            found.update(pd.read_parquet(path)["id"].tolist())
    return found


def write_state(folder: Path, model: Estimator) -> StateEntry:
    """Write a model as a new state. It is part of the run only once a manifest names it."""
    about, arrays = model.state()
    name = f"{STATE}{uuid.uuid4().hex[:8]}"
    with files.replacing(folder / name) as path:
        write_interactions(under_catalogue(model.interactions, model.shop.catalogue), path)
        files.write_json(path / "model.json", about)
        np.savez(path / "weights.npz", allow_pickle=False, **arrays)
        digests = {file.name: _digest(file) for file in sorted(path.iterdir())}
    return {"format": FORMAT, "name": name, "revision": model.facts.revision, "sha256": digests}


def read(folder: Path, kind: type[Kind], state: StateEntry | None = None) -> Kind:
    """The current model or, given its `state`, the previous one."""
    saved = manifest(folder)
    try:
        return _read(folder, kind, state or saved.current, saved.shop)
    except RunError:
        # An update may have replaced the state while it was being read.
        if state or manifest(folder).current == saved.current:
            raise
        return read(folder, kind)


def _read(folder: Path, kind: type[Kind], state: StateEntry, shop: Shop) -> Kind:
    log, path = read_log(folder, state), _path(folder, state)
    with _reading(folder, "its settings and weights disagree"):
        about = json.loads(_checked(path / "model.json", state).read_bytes())
        with np.load(_checked(path / "weights.npz", state), allow_pickle=False) as saved:
            arrays = dict(saved)
        if state["format"] < FORMAT:
            about, arrays = migration.model(about, log, state), migration.weights(arrays)
        model = kind.restore(about, arrays, log, replace(shop, catalogue=log.catalogue))
    model.run_folder = folder.resolve()
    return model


def read_log(folder: Path, state: StateEntry) -> Interactions:
    """A state's events and catalogue, without its weights."""
    with _reading(folder, f"{MANIFEST} does not list its files"):
        for name in set(state["sha256"]) - {"model.json", "weights.npz"}:
            _checked(_path(folder, state) / name, state)
    return read_interactions(_path(folder, state))


def _path(folder: Path, state: StateEntry) -> Path:
    return folder / Path(state["name"]).name


def _checked(path: Path, state: StateEntry) -> Path:
    """The path, once the file is found to be as it was written."""
    if not path.is_file() or _digest(path) != state["sha256"][path.name]:
        raise RunError(
            f"The run in {path.parents[1]} is damaged: {path.parent.name}/{path.name} is missing or changed."
        )
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Which export folder a run publishes in, and which it has published in: the run's `export.json`."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ncf_tf import files
from ncf_tf.data.sketch import Sketch
from ncf_tf.errors import RunError
from ncf_tf.progress import logger
from ncf_tf.runs import migration
from ncf_tf.runs.exports import ExportFolder, relative_path
from ncf_tf.settings import Settings

EXPORT_JSON = "export.json"
SAVED_MODELS = Path("saved_models")


class ExportJson(Settings):
    """The file's keys. It holds no absolute path, so that a run can be moved."""

    id: str
    """A copy has the same, until it writes its own file."""
    place: str
    """A hash of the run's path."""
    displaced: bool
    """`Destinations.is_copy`."""
    own: str | None
    """A key of `ways`."""
    ways: Mapping[str, tuple[str, str]]
    """By the path from the run to an export folder: the path from the working folder, and the path back."""


class Destinations:
    """A run's export folders. They outlast a move. A copy, whose original is still there, has none.

    Attributes:
        all: Every folder that it has published in.
        own: The one that it publishes in, unless told otherwise.
        is_copy: It was copied, or moved out of reach of its folder, and must not take over another's.
    """

    def __init__(self, run: Path) -> None:
        self._run = run.resolve()
        self._path_hash = hashlib.sha256(os.fsencode(self._run)).hexdigest()
        self._id = uuid.uuid4().hex
        saved = _read(run)
        if isinstance(saved, ExportJson):
            self._restore(saved)
        else:
            self.all, self.is_copy = migration.export_folders(run, saved)
            self.own = self.all[0] if self.all else None

    def _restore(self, saved: ExportJson) -> None:
        moved = saved.place != self._path_hash
        bases, origins = {}, set()
        for from_run, (from_here, back) in saved.ways.items():
            base = self._run / from_run
            # A run that has moved alone may still be used from the same working folder.
            if moved and not base.is_dir() and Path(from_here).is_dir():
                base = Path(from_here)
            bases[from_run] = base.resolve()
            origins.add((bases[from_run] / back).resolve())
        if moved and any(getattr(_read(origin), "id", None) == saved.id for origin in origins - {self._run}):
            bases = {}  # The original is still in place, and the folders are its.
        own = bases.get(saved.own or "")
        self.all = list(bases.values())
        self.own = own if own and (own.is_dir() or not moved) else None
        self.is_copy = not self.own and (saved.displaced or moved)
        if bases or not moved:
            self._id = saved.id

    def reachable(self) -> list[Path]:
        """Its folders, after a warning for any that is not where it was."""
        for base in self.all:
            if not base.is_dir():
                logger.warning("%s is out of reach. If it still exists, repeat this with --export-dir.", base)
        return [base for base in self.all if base.is_dir()]

    def choose(
        self, name: str, sketch: Sketch, run: str | None = None, prefer: str | None = None
    ) -> ExportFolder:
        """The first of its folders that serves this data or none, or else one under saved_models/.

        Args:
            name, sketch, run: The model's name, its data and the id of its training.
            prefer: The path from the run to one of its folders, to try before its own.
        """
        bases = [base for base in self.all if prefer and base == (self._run / prefer).resolve()]
        if self.own:
            # The others count only if its own has been taken by other data.
            bases += [self.own, *filter(Path.is_dir, self.all)]
        for folder in map(ExportFolder, bases):
            if not folder.live or folder.serves(sketch, run):
                return folder
        return self._under_saved_models(name, sketch)

    def _under_saved_models(self, name: str, sketch: Sketch) -> ExportFolder:
        """Of NAME, NAME-2 and so on, the one that serves this data, or else the first that is empty."""
        usual = SAVED_MODELS / name
        empty = []
        for number in count(1):
            folder = ExportFolder(usual if number == 1 else SAVED_MODELS / f"{name}-{number}")
            may_take_over = not self.is_copy or folder.base.resolve() in self.all
            if not folder.live:
                empty.append(folder)
            elif may_take_over and folder.serves(sketch):
                return folder
            if not folder.base.exists():
                break
        base = empty[0].base
        if self.is_copy:
            logger.info("This run was copied or moved, so it has an export folder of its own: %s", base)
        elif self.own or base != usual:
            logger.info("%s serves other data, so this run is published in %s", self.own or usual, base)
        return empty[0]

    def add(self, bases: list[Path], adopt_last: bool = False) -> None:
        """Record these folders too, and perhaps make the last the run's own. The caller holds its lock."""
        bases = [base.resolve() for base in bases]
        self.all = list(dict.fromkeys(self.all + bases))
        if adopt_last:
            self.own = bases[-1]
        paths = {
            relative_path(self._run, base): (relative_path(Path(), base), relative_path(base, self._run))
            for base in self.all
        }
        own_path = relative_path(self._run, self.own) if self.own else None
        new = ExportJson(id=self._id, place=self._path_hash, displaced=self.is_copy, own=own_path, ways=paths)
        if new != _read(self._run):
            files.write_json(self._run / EXPORT_JSON, new.model_dump())


def _read(run: Path) -> ExportJson | dict[str, Any]:
    """A file of an earlier format is returned as it was written."""
    path = run / EXPORT_JSON
    try:
        saved = dict(json.loads(path.read_bytes())) if path.exists() else {}
        return ExportJson(**saved) if "id" in saved else saved
    except (ValueError, TypeError) as error:
        raise RunError(f"{path} is damaged. Delete it, and name its folders with --export-dir.") from error

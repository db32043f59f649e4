"""Where a run publishes, and where it has. The record holds no absolute path."""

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
from ncf_tf.runs.exports import ExportFolder, way
from ncf_tf.settings import Settings

RECORD = "export.json"
DEFAULT = Path("saved_models")


class Record(Settings):
    id: str
    """A copy has the same, until it writes its own record."""
    place: str
    """A hash of where the run was."""
    displaced: bool
    own: str | None
    ways: Mapping[str, tuple[str, str]]
    """By the way from the run to an export folder: the way from the working folder, and the way back."""


class Places:
    """A run keeps its export folders when it is moved. A copy, whose original is still there, has none."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._id, saved = folder.resolve(), uuid.uuid4().hex, _record(folder)
        self._place = hashlib.sha256(os.fsencode(self.folder)).hexdigest()
        if not isinstance(saved, Record):
            self.all, self.displaced = migration.export_folders(folder, saved)
            self.own = self.all[0] if self.all else None
            return
        moved, bases = saved.place != self._place, {}
        for there, (from_here, _) in saved.ways.items():
            # A run that has moved alone may still be used from the same working folder.
            alone = moved and not (self.folder / there).is_dir() and Path(from_here).is_dir()
            bases[there] = (Path(from_here) if alone else self.folder / there).resolve()
        origins = {(bases[there] / back).resolve() for there, (_, back) in saved.ways.items()} - {self.folder}
        if moved and any(getattr(_record(origin), "id", None) == saved.id for origin in origins):
            bases = {}
        own = bases.get(saved.own or "")
        self.all, self.own = list(bases.values()), own if own and (own.is_dir() or not moved) else None
        self.displaced = not self.own and (saved.displaced or moved)
        self._id = saved.id if bases or not moved else self._id

    def reachable(self) -> list[Path]:
        """Its folders, after naming any that is not where it was."""
        for base in (base for base in self.all if not base.is_dir()):
            logger.warning("%s is out of reach. If it still exists, repeat this with --export-dir.", base)
        return [base for base in self.all if base.is_dir()]

    def choose(self, name: str, sketch: Sketch, run: str | None = None, first: str | None = None) -> Path:
        """The run's own folder. Else, of NAME, NAME-2 and so on, the first that serves this data or none."""
        preferred = [base for base in self.all if first and base == (self.folder / first).resolve()]
        # The others count only if its own has been taken by other data.
        for base in [*preferred, self.own, *filter(Path.is_dir, self.all)] if self.own else preferred:
            if (live := ExportFolder(base).live) is None or live.holds(sketch, run):
                return base
        empty, usual = [], DEFAULT / name
        for base in (usual if number == 1 else DEFAULT / f"{name}-{number}" for number in count(1)):
            if (live := ExportFolder(base).live) is None:
                empty.append(base)
            elif (not self.displaced or base.resolve() in self.all) and live.holds(sketch):
                return base
            if not base.exists():
                break
        if self.displaced:
            logger.info("This run was copied or moved, so it has an export folder of its own: %s", empty[0])
        elif self.own or empty[0] != usual:
            logger.info("%s serves other data, so this run is published in %s", self.own or usual, empty[0])
        return empty[0]

    def add(self, *bases: Path | None, is_own: bool = False) -> None:
        """Record these folders too, and perhaps make the last the run's own. The caller holds its lock."""
        found = [base.resolve() for base in bases if base]
        self.all, self.own = list(dict.fromkeys(self.all + found)), found[-1] if is_own else self.own
        ways = {way(self.folder, base): (way(Path(), base), way(base, self.folder)) for base in self.all}
        own = way(self.folder, self.own) if self.own else None
        record = Record(id=self._id, place=self._place, displaced=self.displaced, own=own, ways=ways)
        if record != _record(self.folder):
            files.write_json(self.folder / RECORD, record.model_dump())


def _record(folder: Path) -> Record | dict[str, Any]:
    """One of an earlier format is returned as it was written."""
    path = folder / RECORD
    try:
        saved = dict(json.loads(path.read_bytes())) if path.exists() else {}
        return Record(**saved) if "id" in saved else saved
    except (ValueError, TypeError) as error:
        raise RunError(f"{path} is damaged. Delete it, and name its folders with --export-dir.") from error

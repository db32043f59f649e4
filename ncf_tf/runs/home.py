"""Where a run publishes, and where it has. The record holds no absolute path."""

import hashlib
import json
import os
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ncf_tf.common import files
from ncf_tf.common.errors import RunError
from ncf_tf.common.progress import logger
from ncf_tf.data.sketch import Sketch
from ncf_tf.runs import migration
from ncf_tf.runs.exports import ExportFolder, way

RECORD = "export.json"
DEFAULT = Path("saved_models")


class Places:
    """A run keeps its export folders when it is moved. A copy, whose original is still there, has none."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._id, saved = folder.resolve(), uuid.uuid4().hex, _record(folder)
        self._place = hashlib.sha256(os.fsencode(self.folder)).hexdigest()
        self.lost: dict[str, Any] = {}
        if "id" not in saved:
            self.all, self.displaced = migration.export_folders(folder, saved)
            self.home = self.all[0] if self.all else None
            return
        stayed, found = saved["place"] == self._place, dict[str, Path]()
        for there, (from_here, back) in saved["folders"].items():
            # A run that has moved alone may still be used from the same working folder.
            bases = [(self.folder / there).resolve(), Path(from_here).resolve()]
            base = bases[0] if stayed else next(filter(Path.is_dir, bases), None)
            original = base and (base / back).resolve()
            if (
                original
                and original != self.folder
                and not stayed
                and _record(original).get("id") == saved["id"]
            ):
                found, self.lost = {}, {}
                break
            found |= {there: base} if base else {}
            self.lost |= {} if base else {there: [from_here, back]}
        self.all, self.home = list(found.values()), found.get(saved["home"])
        self.lost |= saved["lost"] if found or self.lost or stayed else {}
        self.displaced = not self.home and (saved["displaced"] or not stayed)
        self._id = saved["id"] if stayed or found else self._id

    def reachable(self) -> list[Path]:
        """Its folders, after naming any that is not where it was."""
        for name in (*self.lost, *(base for base in self.all if not base.is_dir())):
            logger.warning("%s is out of reach. If it still exists, repeat this with --export-dir.", name)
        return [base for base in self.all if base.is_dir()]

    def choose(self, name: str, sketch: Sketch, run: str | None = None, first: str | None = None) -> Path:
        """The run's own folder. Else, of NAME, NAME-2 and so on, the first that serves this data or none."""
        preferred = [base for base in self.all if first and base == (self.folder / first).resolve()]
        # The others count only if its own has been taken by other data.
        for base in [*preferred, self.home, *self.all] if self.home else preferred:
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
        elif self.home or empty[0] != usual:
            logger.info("%s serves other data, so this run is published in %s", self.home or usual, empty[0])
        return empty[0]

    def add(self, *bases: Path | None, is_own: bool = False) -> None:
        """Record these folders too, and perhaps make the last the run's own. The caller holds its lock."""
        found = [base.resolve() for base in bases if base]
        self.all, self.home = list(dict.fromkeys(self.all + found)), found[-1] if is_own else self.home
        record: dict[str, Any] = {
            "id": self._id,
            "place": self._place,
            "displaced": self.displaced and not self.home,
        }
        record["lost"] = self.lost
        record["home"] = self.home and way(self.folder, self.home)
        record["folders"] = {
            way(self.folder, base): [way(Path(), base), way(base, self.folder)] for base in self.all
        }
        if record != _record(self.folder):
            files.write_json(self.folder / RECORD, record)


def _record(folder: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, NotADirectoryError):
        try:
            saved = dict(json.loads((folder / RECORD).read_bytes()))
            _ = "id" in saved and (
                saved["place"],
                saved["home"],
                saved["displaced"],
                saved["lost"],
                dict(saved["folders"]),
            )
        except (ValueError, TypeError, KeyError) as error:
            raise RunError(
                f"{folder / RECORD} is damaged. Delete it, and name the run's folders with --export-dir."
            ) from error
        return saved
    return {}

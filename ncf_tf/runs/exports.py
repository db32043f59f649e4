"""An export folder, which is TensorFlow Serving's base path: reads, adds and removes its versions."""

import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ncf_tf import files
from ncf_tf.arrays import NONE, Ints
from ncf_tf.data.rules import Rules
from ncf_tf.data.shop import Forgotten, Shop
from ncf_tf.data.sketch import Sketch
from ncf_tf.data.storage import read_catalogue, write_catalogue
from ncf_tf.errors import RefusedError, RunError, SettingsError
from ncf_tf.estimator import Estimator
from ncf_tf.progress import logger
from ncf_tf.runs import migration
from ncf_tf.serving import export

EXPORT_FORMAT = 3
ASSETS = Path("assets.extra")
MARKER, SKETCH, SHOP = ASSETS / "ncf_tf.json", ASSETS / "ncf_tf_data.npz", ASSETS / "ncf_tf_shop.json"
LONGEST_WAIT = 600
"""Seconds, for another job that is publishing in the same folder."""


def relative_path(start: Path, end: Path) -> str:
    """From one folder to another. Between drives there is none, so it is absolute."""
    start, end = start.resolve(), end.resolve()
    return (Path(os.path.relpath(end, start)) if start.drive == end.drive else end).as_posix()


@dataclass(frozen=True)
class Version:
    """One numbered SavedModel. What it says of itself is read once, when it is first asked for."""

    path: Path

    @property
    def is_ours(self) -> bool:
        return (self.path / MARKER).is_file()

    @cached_property
    def _contents(self) -> tuple[dict[str, Any], Sketch | None]:
        try:
            marker = dict(json.loads((self.path / MARKER).read_bytes()))
            if "run" in marker:
                return marker, Sketch.read(self.path / SKETCH)
            sketch = migration.sketch(self.path)
            return {"runs": [sketch.digest()]}, sketch
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            return {}, None

    @property
    def marker(self) -> dict[str, Any]:
        """Its `model`, `run` and `data`, and in `runs` every training that has served this data here."""
        return self._contents[0]

    @property
    def sketch(self) -> Sketch | None:
        """A digest of its data. None if the version is damaged, or another program's."""
        return self._contents[1]

    def serves(self, sketch: Sketch, run: str | None = None) -> bool:
        """Whether it serves the data of this sketch, or of this training."""
        if self.sketch is None:
            return False
        return run in self.marker.get("runs", ()) or self.sketch.same_source(sketch)


class ExportFolder:
    """The versions under `base`. They are read once, and again whenever the folder is locked."""

    def __init__(self, base: Path) -> None:
        self.base = base

    @cached_property
    def versions(self) -> list[Version]:
        """Newest first. A numbered folder without a model is none."""
        found = map(Version, self._numbered())
        return [version for version in found if version.is_ours or any(version.path.glob("*.pb"))]

    def _numbered(self) -> list[Path]:
        """The children that the server takes for versions, newest first."""
        numbered = [path for path in self.base.glob("*") if path.name.isascii() and path.name.isdigit()]
        return sorted(numbered, key=lambda path: int(path.name), reverse=True)

    def _refresh(self) -> None:
        vars(self).pop("versions", None)

    @property
    def live(self) -> Version | None:
        """The newest version. A damaged one gives way to the one before, so that it can be replaced."""
        for version in self.versions:
            if version.sketch or not version.is_ours:
                return version
        return self.versions[0] if self.versions else None

    def serves(self, sketch: Sketch, run: str | None = None) -> bool:
        """Whether the live version serves the data of this sketch, or of this training."""
        return self.live is not None and self.live.serves(sketch, run)

    def versions_of(self, sketch: Sketch, runs: Iterable[str] = ()) -> list[Version]:
        """The versions of this data or these trainings, and those that they succeeded. Newest first."""
        found, known = [], set(runs)
        for version in self.versions:
            if version.sketch and (known.intersection(version.marker["runs"]) or version.serves(sketch)):
                found.append(version)
                known.update(version.marker["runs"])
        return found

    def versions_with(
        self, erased: Forgotten, sketch: Sketch, runs: Iterable[str], besides: Ints = NONE
    ) -> list[Version]:
        """The versions of this data that hold an erased user. Another shop may well have the same id."""
        own = self.versions_of(sketch, runs) if erased else []
        return [v for v in own if v.sketch and erased.any_among(np.setdiff1d(v.sketch.everyone, besides))]

    def shop_for(self, model: Estimator, force: bool) -> Shop:
        """The rules, catalogue and erasures that hold here for a trained model."""
        return self.shop(model.interactions.sketch, model.facts.run, model.rules, force)

    def shop(self, sketch: Sketch, run: str | None, rules: Rules, force: bool) -> Shop:
        """What holds here for a model of this data, with these rules. Another shop's catalogue does not."""
        for version in self.versions:
            if not (version.path / SHOP).exists():
                continue
            try:
                saved = json.loads((version.path / SHOP).read_bytes())
                catalogue = saved["catalogue"] if self.serves(sketch, run) else None
                return Shop.from_json(saved, read_catalogue(version.path / ASSETS, catalogue))
            except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
                if not force:
                    raise RefusedError(
                        f"The rules and erasures in {version.path} are damaged ({error}). "
                        "To go by the run's and those of earlier versions, use --force."
                    ) from error
        if self.live and not rules:
            return Shop(Rules(exclude=migration.barred_items(self.live.path)))
        return Shop()

    def check_writable(self, keep: int | None) -> None:
        """Raise now, before any work is done, if a version could not be added and `keep` of them kept."""
        if keep is not None and keep < 1:
            raise SettingsError(f"--keep must be at least 1, not {keep}.")
        existing = next(path for path in (self.base, *self.base.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise RunError(f"Cannot export to {self.base}: {existing} is not a folder that can be written.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other writer, and then see what it has left."""
        with files.locked(self.base, LONGEST_WAIT), files.explained(self.base):
            self._refresh()
            yield

    @contextmanager
    def staged(self, model: Estimator, source: Path | None, keep: int | None) -> Iterator[Callable[[], Path]]:
        """Write a version out of the server's sight, and yield the call that makes it live.

        Afterwards, remove the versions that hold an erased user, and all but the newest `keep`.
        `source` is the run that holds the model. The caller holds the lock.
        """
        number = max((int(path.name) for path in self._numbered()), default=0) + 1
        version = self.base / str(number)

        def publish() -> Path:
            files.rename(path, version)
            return version

        with files.scratch(self.base) as path:
            self._write(model, source, path)
            yield publish
        sketch = model.interactions.sketch
        _remove(self.versions_with(model.shop.forgotten, sketch, [model.facts.run], besides=sketch.everyone))
        if keep:
            self._trim(keep, sketch)

    def _write(self, model: Estimator, source: Path | None, path: Path) -> None:
        ranker, log, facts = model.ranker_for_many(), model.interactions, model.facts
        export.save(ranker, path)
        log.sketch.write(path / SKETCH)
        earlier = self.live.marker["runs"] if self.live and self.serves(log.sketch, facts.run) else []
        marker = {
            "format": EXPORT_FORMAT,
            "two_stage": ranker.search,
            "model": model.model.name,
            "run": facts.run,
            "revision": facts.revision,
            "source": source and relative_path(self.base, source),
            "data": log.origin.name,
            "lead_over_popularity": facts.lead_over_popularity,
            "runs": list(dict.fromkeys([*earlier, facts.run])),
        }
        files.write_json(path / MARKER, marker)
        _write_shop(model.shop, path)
        files.flush(path)

    def _trim(self, keep: int, sketch: Sketch) -> None:
        """Remove all but the newest versions of this data. Links are left alone."""
        self._refresh()
        with suppress(OSError, RunError):  # What is left now goes next time.
            own = [version for version in self.versions_of(sketch) if not version.path.is_symlink()]
            for version in own[keep:]:
                files.discard(version.path)

    def erase(
        self,
        model: Estimator,
        runs: Sequence[str],
        model_of: Callable[[Version], Estimator],
        keep: int | None,
    ) -> list[Path]:
        """Remove every version that holds a user whom `model` has erased. No check may stand in the way.

        If the live version does, a clean copy of `model_of(live)` is published first, and returned.
        """
        self.check_writable(keep)
        erased, sketch = model.shop.forgotten, model.interactions.sketch
        published = []
        with self.locked():
            live, holders = self.live, self.versions_with(erased, sketch, runs)
            if live and live in holders:
                clean = model_of(live)
                clean = clean.under(self.shop_for(clean, force=True))
                with self.staged(clean, clean.run_folder, keep) as publish:
                    published.append(publish())
            elif live and live in self.versions_of(sketch, runs):
                # The folder must still keep these users out of whatever is published in it next.
                _write_shop(self.shop_for(model, force=True).merged(Shop(forgotten=erased), 0), live.path)
            _remove([holder for holder in holders if holder.path.exists()])
        return published


def _write_shop(shop: Shop, version: Path) -> None:
    """Each file is replaced in one move, since the version may be live."""
    with files.scratch(version / ASSETS) as scratch:
        scratch.mkdir()
        catalogue = write_catalogue(shop.catalogue, scratch)
        for table in scratch.iterdir():
            files.rename(table, version / ASSETS / table.name)
    files.write_json(version / SHOP, shop.to_json() | {"catalogue": catalogue})


def _remove(holders: list[Version]) -> None:
    """Where a version is a link, what it points to goes too."""
    for version in holders:
        files.discard(version.path.resolve())
        files.remove(version.path)
        logger.info("Removed %s, which held an erased user.", version.path)

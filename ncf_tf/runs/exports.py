"""An export folder: its versions, where each came from, and what it knew of the shop."""

import json
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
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
from ncf_tf.errors import RefusedError, RunError
from ncf_tf.fitting.estimator import Estimator
from ncf_tf.runs import migration
from ncf_tf.serving import export

EXPORT_FORMAT = 3
MARKER, SKETCH, SHOP = (Path("assets.extra", f"ncf_tf{end}") for end in (".json", "_data.npz", "_shop.json"))


def way(start: Path, end: Path) -> str:
    start, end = start.resolve(), end.resolve()
    return (Path(os.path.relpath(end, start)) if start.drive == end.drive else end).as_posix()


def versions(base: Path) -> list[Path]:
    """The children that the server takes for versions, oldest first."""
    numbered = [path for path in base.glob("*") if path.name.isascii() and path.name.isdigit()]
    return sorted(numbered, key=lambda path: int(path.name))


@dataclass(frozen=True)
class Version:
    path: Path

    @property
    def is_ours(self) -> bool:
        return (self.path / MARKER).is_file()

    @cached_property
    def _contents(self) -> tuple[dict[str, Any], Sketch | None]:
        try:
            about = dict(json.loads((self.path / MARKER).read_bytes()))
            if "run" in about:
                return about, Sketch.read(self.path / SKETCH)
            sketch = migration.sketch(self.path)
            return {"runs": [sketch.digest()]}, sketch
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            return {}, None

    @property
    def about(self) -> dict[str, Any]:
        """The marker: `model`, `run`, `data`, and in `runs` all that the folder has served this data with."""
        return self._contents[0]

    @property
    def sketch(self) -> Sketch | None:
        """None if the version is damaged, or another program's."""
        return self._contents[1]

    def holds(self, sketch: Sketch, run: str | None = None) -> bool:
        """Whether it serves the data of this sketch, or of this run."""
        return self.sketch is not None and (
            run in self.about.get("runs", ()) or self.sketch.same_source(sketch)
        )


class ExportFolder:
    """A base path, as it is at one moment. What writes in it holds its lock."""

    def __init__(self, base: Path) -> None:
        numbered = versions(base)
        self.base = base
        self.next = base / str(int(numbered[-1].name) + 1 if numbered else 1)
        found = map(Version, reversed(numbered))
        self.models = [version for version in found if version.is_ours or any(version.path.glob("*.pb"))]
        """Newest first."""

    @cached_property
    def live(self) -> Version | None:
        """The newest version. A damaged one gives way to the one before, so that it can be replaced."""
        whole = (version for version in self.models if version.sketch or not version.is_ours)
        return next(whole, self.models[0] if self.models else None)

    def shop(self, sketch: Sketch, run: str | None, rules: Rules, force: bool) -> Shop:
        """What holds here for a model with these rules. Another shop's catalogue does not."""
        for version in (version for version in self.models if (version.path / SHOP).exists()):
            try:
                saved = json.loads((version.path / SHOP).read_bytes())
                about = saved["catalogue"] if self.live and self.live.holds(sketch, run) else None
                return Shop.from_json(saved, read_catalogue(version.path / SHOP.parent, about))
            except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
                if not force:
                    raise RefusedError(
                        f"The rules and erasures in {version.path} are damaged ({error}). "
                        "To go by the run's and those of earlier versions, use --force."
                    ) from error
        live = self.live
        return Shop(Rules(exclude=migration.barred_items(live.path))) if live and not rules else Shop()

    def write(self, model: Estimator, path: Path, source: Path | None) -> None:
        """Write the next version under another name. `source` is the run that holds the model."""
        ranker, log, facts = model.ranker_for_many(), model.interactions, model.facts
        export.save(ranker, path)
        log.sketch.write(path / SKETCH)
        same = self.live if self.live and self.live.holds(log.sketch, facts.run) else None
        marker: dict[str, Any] = {
            "format": EXPORT_FORMAT,
            "two_stage": ranker.search,
            "model": model.model.name,
        }
        marker |= {"run": facts.run, "revision": facts.revision, "source": source and way(self.base, source)}
        marker |= {"data": log.origin.name, "lead_over_popularity": facts.lead_over_popularity}
        marker["runs"] = list(dict.fromkeys([*(same.about["runs"] if same else ()), facts.run]))
        files.write_json(path / MARKER, marker)
        write_shop(model.shop, path)
        files.flush(path)

    def of_shop(self, sketch: Sketch, runs: Iterable[str]) -> list[Version]:
        """The versions of this data or these trainings, and those that they succeeded. Newest first."""
        found, known = [], set(runs)
        for version in (version for version in self.models if version.sketch):
            if known.intersection(version.about["runs"]) or version.holds(sketch):
                found.append(version)
                known.update(version.about["runs"])
        return found

    def holders(
        self, erased: Forgotten, sketch: Sketch, runs: Iterable[str], besides: Ints = NONE
    ) -> list[Version]:
        """Those of this shop that hold an erased user. Another shop may well have the same id."""
        own = self.of_shop(sketch, runs) if erased else []
        return [v for v in own if v.sketch and erased.any_among(np.setdiff1d(v.sketch.users, besides))]

    def trim(self, keep: int, sketch: Sketch) -> None:
        """Remove all but the newest of this shop's versions. Links are left alone."""
        with suppress(OSError, RunError):  # What is left now goes next time.
            for old in [each for each in self.of_shop(sketch, ()) if not each.path.is_symlink()][keep:]:
                files.discard(old.path)


def write_shop(shop: Shop, version: Path) -> None:
    with files.scratch(version / SHOP.parent) as scratch:
        scratch.mkdir()
        catalogue = write_catalogue(shop.catalogue, scratch)
        for table in scratch.iterdir():
            files.rename(table, version / SHOP.parent / table.name)
    files.write_json(version / SHOP, shop.to_json() | {"catalogue": catalogue})

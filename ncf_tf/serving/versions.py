"""What an export folder holds: its versions, and the run and data that each came from."""

import json
import os
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ncf_tf.common.errors import RunError, SettingsError
from ncf_tf.serving.sketch import Sketch

MARKER = Path("assets.extra", "ncf_tf.json")
SKETCH = Path("assets.extra", "ncf_tf_data.npz")


def check_destination(base: Path, keep: int | None = None) -> None:
    if keep is not None and keep < 1:
        raise SettingsError(f"--keep must be at least 1, not {keep}.")
    existing = next(path for path in (base.absolute(), *base.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise RunError(f"Cannot export to {base}: {existing} is not a folder that can be written in.")


def versions(base: Path) -> list[Path]:
    """The children that the server takes for versions, oldest first."""
    children = base.iterdir() if base.is_dir() else ()
    numbered = [path for path in children if path.name.isascii() and path.name.isdigit()]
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
            from ncf_tf.serving.unmarked import read_sketch  # It needs TensorFlow.

            sketch = read_sketch(self.path)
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
    """A base path, as it is at one moment."""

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

    def has_served(self, run: str) -> bool:
        return any(run in version.about.get("runs", ()) for version in self.models)

    def live_data_versions(self) -> list[Path]:
        """The versions that ncf-tf wrote here from the live version's data, newest first."""
        live = self.live
        if live is None or live.sketch is None:
            return []
        ours = [version for version in self.models if not version.path.is_symlink()]
        runs = live.about.get("runs", ())
        return [each.path for each in ours if each.about.get("run") in runs or each.holds(live.sketch)]

"""Chooses the folder that a job publishes to."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions
from ncf_tf.runs import home
from ncf_tf.serving.admission import require_same_data, run_id
from ncf_tf.serving.sketch import Sketch
from ncf_tf.serving.versions import ExportFolder, check_destination

if TYPE_CHECKING:
    from ncf_tf.api.recommender import Recommender

DEFAULT = Path("saved_models")


@dataclass(frozen=True)
class Target:
    """What the user asked of publishing."""

    export_dir: Path | None = None
    keep: int | None = None
    force: bool = False

    def check(self, log: Interactions, folder: Path, run: str | None = None) -> None:
        """Refuse now, and not after training, a folder that would be refused."""
        check_destination(self.export_dir or home.find(folder) or DEFAULT, self.keep)
        if self.export_dir and not self.force:
            require_same_data(ExportFolder(self.export_dir), Sketch.of(log), run)

    def choose(self, model: "Recommender", folder: Path) -> Path:
        """The folder that was named, or else that of the run in `folder`, or else one under saved_models/."""
        if self.export_dir:
            return self.export_dir
        sketch = Sketch.of(model.interactions)
        run, own = run_id(model.metadata, sketch), home.find(folder)
        if own and ((live := ExportFolder(own).live) is None or live.holds(sketch, run)):
            return own
        is_copy, usual = home.is_displaced(folder), DEFAULT / model.model.name
        base = _default(usual, None if is_copy else sketch)
        if is_copy:
            logger.info("This run was copied or moved, so it has an export folder of its own: %s", base)
        elif own or base != usual:
            logger.info("%s is taken by other data, so this run is published in %s", own or usual, base)
        return base

    def publish(self, model: "Recommender", folder: Path, base: Path) -> Path:
        """Export a model of the run in `folder`. A run that has no export folder keeps the one chosen."""
        version = model.export(base, self.keep, self.force)
        if not self.export_dir and base != home.find(folder):
            home.adopt(folder, base)
        return version


def _default(usual: Path, sketch: Sketch | None) -> Path:
    """Of NAME, NAME-2 and so on, the first that serves this data, or else the first that serves nothing."""
    empty = []
    for number in count(1):
        base = usual if number == 1 else usual.with_name(f"{usual.name}-{number}")
        live = ExportFolder(base).live
        if live is None:
            empty.append(base)
        elif sketch and live.holds(sketch):
            return base
        if not base.exists():
            break
    return empty[0]

"""The export folder's half of every change: lock it, take in what it knows, check, and add a version."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ncf_tf import files
from ncf_tf.data.shop import Shop
from ncf_tf.errors import RunError, SettingsError
from ncf_tf.estimator import Estimator
from ncf_tf.progress import logger
from ncf_tf.runs import gate
from ncf_tf.runs.exports import ExportFolder, Version, write_shop

LONGEST_WAIT = 600
"""Seconds, for another job that is publishing in the same folder."""


@dataclass(frozen=True)
class Target:
    """An export folder, and what the user asked of publishing there."""

    base: Path
    keep: int | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if self.keep is not None and self.keep < 1:
            raise SettingsError(f"--keep must be at least 1, not {self.keep}.")
        existing = next(path for path in (self.base, *self.base.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise RunError(f"Cannot export to {self.base}: {existing} is not a folder that can be written.")

    def shop(self, model: Estimator) -> Shop:
        """The rules, catalogue and erasures that hold here for this model."""
        folder = ExportFolder(self.base)
        return folder.shop(model.interactions.sketch, model.facts.run, model.rules, self.force)

    @contextmanager
    def prepared(
        self, model: Estimator, source: Path | None
    ) -> Iterator[tuple[Estimator, Callable[[], Path]]]:
        """Yield the model as it will be served, and a call that makes its finished version live."""
        with files.locked(self.base, LONGEST_WAIT):
            served, folder = self.shop(model), ExportFolder(self.base)
            model = model.under(served)
            gate.judge(gate.Proposal(model, folder), self.force)
            model.rules.check(model.interactions)
            for line in model.rules.changes(served.rules, model.interactions):
                logger.info("%s", line)
            if folder.live and (about := folder.live.about).get("run") not in (None, model.facts.run):
                logger.info("This replaces the %s of another training, on %s.", about["model"], about["data"])
            with self._written(folder, model, source) as publish:
                yield model, publish

    @contextmanager
    def _written(
        self, folder: ExportFolder, model: Estimator, source: Path | None
    ) -> Iterator[Callable[[], Path]]:
        sketch = model.interactions.sketch

        def publish() -> Path:
            files.rename(path, folder.next)
            return folder.next

        with files.scratch(self.base) as path:
            folder.write(model, path, source)
            yield publish
        _remove(folder.holders(model.shop.forgotten, sketch, [model.facts.run], besides=sketch.users))
        if self.keep:
            ExportFolder(self.base).trim(self.keep, sketch)

    def erase(
        self, model: Estimator, runs: Sequence[str], model_of: Callable[[Version], Estimator]
    ) -> Path | None:
        """Remove every version that holds a user whom `model` has erased, after replacing the live one.

        No check may stand in the way of that.
        """
        forced, erasures, version = replace(self, force=True), Shop(forgotten=model.shop.forgotten), None
        with files.locked(self.base, LONGEST_WAIT):
            folder, sketch = ExportFolder(self.base), model.interactions.sketch
            live, holders = folder.live, folder.holders(erasures.forgotten, sketch, runs)
            if live and live in holders:
                clean = model_of(live)
                with self._written(folder, clean.under(forced.shop(clean)), clean.run_folder) as publish:
                    version = publish()
            elif live and live in folder.of_shop(sketch, runs):
                write_shop(forced.shop(model).merged(erasures, 0), live.path)
            _remove([holder for holder in holders if holder.path.exists()])
        return version


def _remove(versions: list[Version]) -> None:
    for version in versions:
        files.discard(version.path.resolve())
        files.remove(version.path)
        logger.info("Removed %s, which held an erased user.", version.path)

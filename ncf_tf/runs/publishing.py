"""The export folder's half of every change: lock it, take in what it knows, check, and add a version."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ncf_tf.common import files
from ncf_tf.data.shop import Shop
from ncf_tf.fitting.estimator import Estimator
from ncf_tf.runs import exports, gate
from ncf_tf.runs.exports import ExportFolder


@dataclass(frozen=True)
class Target:
    """An export folder, and what the user asked of publishing there."""

    base: Path
    keep: int | None = None
    force: bool = False

    def __post_init__(self) -> None:
        exports.check_destination(self.base, self.keep)

    def admitted(self, model: Estimator) -> Estimator:
        """The model under this folder's rules, catalogue and erasures too."""
        sketch, run = model.interactions.sketch, model.facts.run
        return model.under(ExportFolder(self.base).shop(sketch, run, model.rules, self.force))

    @contextmanager
    def prepared(
        self, model: Estimator, source: Path | None
    ) -> Iterator[tuple[Estimator, Callable[[], Path]]]:
        """Yield the model as it will be served, and a call that makes its finished version live."""
        with exports.locked(self.base):
            model = self.admitted(model)
            gate.judge(gate.Proposal(model, ExportFolder(self.base)), self.force)
            model.rules.check(model.interactions)
            with self._written(model, source) as publish:
                yield model, publish

    @contextmanager
    def _written(self, model: Estimator, source: Path | None) -> Iterator[Callable[[], Path]]:
        folder, sketch = ExportFolder(self.base), model.interactions.sketch

        def publish() -> Path:
            files.rename(path, folder.next)
            return folder.next

        with files.scratch(self.base) as path:
            folder.write(model, path, source)
            yield publish
        exports.erase(folder.holders(model.shop.forgotten, sketch, model.facts.run, besides=sketch.users))
        if self.keep:
            ExportFolder(self.base).trim(self.keep)

    def erase(self, model: Estimator, live_model: Callable[[exports.Version], Estimator]) -> Path | None:
        """Remove every version that holds a user whom `model` has erased, after replacing the live one."""
        about, version = (model.shop.forgotten, model.interactions.sketch, model.facts.run), None
        with exports.locked(self.base):
            folder, erasures = ExportFolder(self.base), Shop(forgotten=model.shop.forgotten)
            live, holders = folder.live, folder.holders(*about)
            if live and live in holders:
                clean = live_model(live).under(erasures)
                clean = Target(self.base, force=True).admitted(clean)
                # No check stands between a model and its own clean copy.
                gate.judge(gate.Proposal(clean, folder), self.force or clean.facts.run in live.about["runs"])
                with self._written(clean, clean.run_folder) as publish:
                    version = publish()
            elif live and live.holds(*about[1:]):
                known = folder.shop(*about[1:], model.rules, force=True)
                exports.write_shop(known.merged(erasures, 0), live.path)
            exports.erase([holder for holder in holders if holder.path.exists()])
        return version

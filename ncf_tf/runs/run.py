"""`Run`, a run's only writer. Each of its jobs makes a model and hands it to `Run.change`."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf import files
from ncf_tf.data import Interactions, as_ids
from ncf_tf.data.combining import with_attributes
from ncf_tf.data.shop import Forgotten, Shop
from ncf_tf.errors import DataError, NcfError, RunError, SettingsError
from ncf_tf.estimator import Estimator, Events, Items
from ncf_tf.progress import logger
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import gate
from ncf_tf.runs.destinations import Destinations
from ncf_tf.runs.exports import ExportFolder, Version, relative_path
from ncf_tf.runs.folder import REFUSED, UNFINISHED, Manifest, StateEntry
from ncf_tf.runs.results import BOARD, REPORT, write_results
from ncf_tf.serving.inference import Ids


class ChangeResult(NamedTuple):
    """What a method of `Run` did.

    Attributes:
        versions: Those that it published. There are none if nothing was new.
        checks: What the gate found in an update.
        cleaned: The export folders that it has cleared of erased users.
        changed: False for an update that brought nothing new. After a dry run, whether it would have.
    """

    versions: Sequence[Path] = ()
    checks: Sequence[gate.Check] = ()
    cleaned: Sequence[Path] = ()
    changed: bool = True


@dataclass
class Job:
    """What one job needs of `Run.change`.

    Attributes:
        name: Kept in `run.json` until the job has ended.
        model: The run's model from now on.
        exports: Where to publish it, if anywhere.
        saved: The run's present model, if `model` was made from it. What they share is not written again.
        adopts_folder: `exports` becomes the run's own folder.
        starts_over: An unfinished training and a refused model are dropped.
        undoes: No earlier model is kept.
        erases: Erased users are removed from the earlier model and from every export folder.
    """

    name: str
    model: Estimator
    exports: ExportFolder | None = None
    saved: Estimator | None = None
    adopts_folder: bool = False
    starts_over: bool = False
    undoes: bool = False
    erases: bool = False

    @property
    def folders(self) -> list[Path]:
        """Those that the model has been exported to, and then the one that it is published in now."""
        earlier = list(self.model.export_folders)
        return [*earlier, self.exports.base] if self.exports else earlier

    @property
    def same_weights(self) -> bool:
        """What has been fitted never changes, so its identity tells."""
        return self.saved is not None and self.model.scorer is self.saved.scorer

    @property
    def same_catalogue(self) -> bool:
        return self.saved is not None and self.model.shop.catalogue is self.saved.shop.catalogue


class Run:
    """A saved run, changed from Python just as the commands of the same names change it.

    A change that is refused leaves the run and the live version as they were.

    Args:
        folder: The run.
        export_dir: TensorFlow Serving's base path; by default the run's own.
        keep: Remove all but this many of the newest versions.
        force: Publish what the gate would refuse.

    Example:
        >>> run = ncf_tf.Run("runs/shop", keep=5)
        >>> run.update("yesterday.csv").versions
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        export_dir: str | os.PathLike[str] | None = None,
        keep: int | None = None,
        force: bool = False,
    ) -> None:
        self.folder, self.keep, self.force = Path(folder), keep, force
        self.export_dir = None if export_dir is None else Path(export_dir)
        if self.export_dir and self.export_dir.resolve() == self.folder.resolve():
            raise SettingsError(f"{folder} cannot be both the run and its export folder. Name two folders.")

    def export(self, **rules: Any) -> ChangeResult:
        """Publish the run as it is, or under other rules, which are stored with it.

        Args:
            **rules: As for `Recommender.set_rules`.

        Example:
            >>> ncf_tf.Run("runs/shop").export(exclude=["A-100"])
        """
        is_read_only = run_folder.is_run(self.folder) and not os.access(self.folder, os.W_OK)
        if is_read_only and not rules:
            model = self._load()
            return ChangeResult([export(model, self.export_folder(model).base, self.keep, self.force)])
        if self._is_refused_model:
            return Run(self.folder.parent, self.export_dir, self.keep, self.force)._accept(self, rules)
        with self._locked():
            saved = self._load()
            exports = self.export_folder(saved)
            model = saved.under(exports.shop_for(saved, self.force))
            model.set_rules(**rules)
            return self.change(Job("export", model, exports, saved, adopts_folder=not self.export_dir))

    def _accept(self, refused: "Run", rules: Mapping[str, Any]) -> ChangeResult:
        """End the retrain that was refused: its model replaces the one that it was meant to."""
        with self._locked():
            model = refused._load()
            exports = self.export_folder(model)
            model = model.under(self.shop(model.interactions)).under(exports.shop_for(model, self.force))
            model.set_rules(**rules)
            return self.change(Job("train", model, exports, adopts_folder=True, starts_over=True))

    def update(
        self,
        events: Events | None = None,
        items: Items | None = None,
        user_features: Items | None = None,
        *,
        rules: Mapping[str, Any] | None = None,
        reading: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        **training: Any,
    ) -> ChangeResult:
        """Learn new events and items, and publish the result if it passes the gate.

        Args:
            events, items, user_features: As for `Recommender.update`.
            rules: Keywords of `Recommender.set_rules`.
            reading: Keywords of `ncf_tf.load`, for files that differ from the training log.
            dry_run: Train and make every check, but change nothing.
            **training: Settings for this update alone, such as `learning_rate`.

        Example:
            >>> ncf_tf.Run("runs/shop").update("yesterday.csv", items="stock.csv").checks
        """
        with self._locked() as manifest:
            saved = self._load()
            _refuse_unused(training, saved, has_events=events is not None)
            exports = self.export_folder(saved)
            served = exports.shop_for(saved, self.force)
            live = saved.under(served)
            whole, added = live.extended(events, items, user_features, **reading or {})
            live.shop = live.shop.asked(whole, **rules or {})

            update = gate.Update(live, whole, added, training)
            checks = gate.judge(live, exports, update, self.force)
            model = update.result

            is_known = not len(added) and whole.has_tables_of(live.interactions)
            run_is_current = is_known and not manifest.pending and model.shop.same_as(saved.shop)
            # An empty folder gets a version only if it was asked for by name.
            folder_is_current = model.shop.same_as(served) if exports.live else not self.export_dir
            if run_is_current and folder_is_current:
                return ChangeResult(changed=False)
            if dry_run:
                return ChangeResult(checks=checks)
            if model.scorer is not live.scorer:
                model.record_update(added, gate=gate.figures(checks))
            job = Job("update", model, exports, saved, adopts_folder=not self.export_dir)
            return self.change(job)._replace(checks=checks)

    def rollback(self) -> ChangeResult:
        """Undo the last change of the model, and publish the earlier one under today's rules and stock.

        Example:
            >>> ncf_tf.Run("runs/shop").rollback()
        """
        with self._locked() as manifest:
            # A rollback that was killed after its commit has yet to publish what is now the current model.
            if not manifest.previous and manifest.pending != "rollback":
                raise RunError(
                    f"The run in {self.folder} has no update to undo: only the last change of its model is "
                    "kept, until it is undone. To serve the run as it is, use ncf-tf export."
                )
            model = self._load(manifest.previous)
            model = model.under(self.shop(model.interactions))
            with suppress(RunError):  # A rollback is also how a damaged state is left behind.
                today = run_folder.read_log(self.folder, manifest.current)
                if today.attributes and today.sketch.same_source(model.interactions.sketch):
                    model.fit_update(with_attributes(model.interactions, today.attributes))
            exports = self.export_folder(model, prefer=manifest.changed_in)
            return self.change(Job("rollback", model, exports, undoes=True))

    def forget(self, users: Ids) -> ChangeResult:
        """Erase users from the run, and from every folder that it has published in.

        Args:
            users: Their ids. It is an error if none is known.

        Example:
            >>> ncf_tf.Run("runs/shop").forget(["C17"])
        """
        with self._locked() as manifest:
            saved = self._load()
            model = copy.copy(saved)
            if self.export_dir:
                model.export_folders = (self.export_dir,)  # So that the run remembers it, and cleans it.
            users = as_ids(users, saved.interactions.all_user_ids)
            self._check_known(users, model, [*manifest.runs, saved.facts.run])
            return self.change(Job("forget", model.forget(users), saved=saved, erases=True))

    def _check_known(self, users: list[str], model: Estimator, runs: list[str]) -> None:
        """A mistyped id must not pass for an erasure."""
        log, stored = model.interactions, run_folder.all_users(self.folder)
        folders = [ExportFolder(base) for base in (*Destinations(self.folder).all, *model.export_folders)]

        def has_trace(user: str) -> bool:
            if user in stored or user in model.shop.forgotten:
                return True
            erased = Forgotten().including([user], log)
            return any(folder.versions_with(erased, log.sketch, runs) for folder in folders)

        unknown = [user for user in users if not has_trace(user)]
        if len(unknown) == len(users):
            first = users[0] if users else ""
            raise DataError(
                f"The run has no user {first!r}, so nothing was erased. "
                f"Its ids look like {log.user_ids[0]!r}."
            )
        if unknown:
            logger.warning("The run has no trace of %d of them, such as %r.", len(unknown), unknown[0])

    def save(self, model: Estimator, overwrite: bool = False) -> None:
        """Make `model` the run's, and publish nothing. This is `Recommender.save`."""
        run_folder.check_ours(self.folder)
        with files.locked(self.folder):
            if not overwrite and (run_folder.is_run(self.folder) or (self.folder / UNFINISHED).exists()):
                raise RunError(
                    f"{self.folder} already holds a run. Name another folder, or pass overwrite=True."
                )
            model = model.under(self.shop(model.interactions))
            model.rules.check(model.interactions)
            self.change(Job("save", model, starts_over=True))

    def shop(self, log: Interactions) -> Shop:
        """What the run knows of the shop, for a model of `log`. Another shop's catalogue is left out."""
        if not run_folder.is_run(self.folder):
            return Shop()
        manifest = run_folder.manifest(self.folder)
        # A retrain is how a damaged state is mended. A rule that needed its catalogue still stops the job.
        with suppress(RunError):
            if "catalogue.parquet" in manifest.current["sha256"]:
                own = run_folder.read_log(self.folder, manifest.current)
                if own.sketch.same_source(log.sketch):
                    return replace(manifest.shop, catalogue=own.catalogue)
        return manifest.shop

    def export_folder(self, model: Estimator, prefer: str | None = None) -> ExportFolder:
        """Where the model would be published. `prefer` is as for `Destinations.choose`."""
        if self.export_dir:
            exports = ExportFolder(self.export_dir)
        else:
            sketch = model.interactions.sketch
            exports = Destinations(self.folder).choose(model.model.name, sketch, model.facts.run, prefer)
        exports.check_writable(self.keep)
        return exports

    def change(self, job: Job) -> ChangeResult:
        """Take the road of every change: prepare, check, commit, publish. The caller holds the lock.

        Until the commit, nothing that anyone reads has changed. After it, `run.json` names the job as
        pending, and repeating the job finishes it.
        """
        old = run_folder.manifest(self.folder) if run_folder.is_run(self.folder) else None
        destinations = Destinations(self.folder)
        if not old and job.model.run_folder:
            destinations.is_copy = True  # It was loaded from another run.

        with ExitStack() as stack:
            if job.exports:
                prepared = _prepared(job.model, job.exports, self.folder, self.keep, self.force)
                job.model, publish = stack.enter_context(prepared)
            job.erases |= _has_erasures_to_make(job.model, old)
            with self._new_results(job, old), run_folder.undone_on_error(self.folder):
                new = self._write_states(job, old)
                # Before publishing, so that no folder can hold a version that `forget` would not find.
                destinations.add(job.folders, adopt_last=job.adopts_folder)
                run_folder.commit(self.folder, new._replace(pending="forget" if job.erases else job.name))
                versions = [publish()] if job.exports else []

        _note_other_folders(job, destinations)
        if job.erases:
            cleaned = destinations.reachable()
            return ChangeResult(versions + self._finish_erasing(cleaned, job.model, new), cleaned=cleaned)
        run_folder.commit(self.folder, new)
        return ChangeResult(versions)

    @contextmanager
    def _new_results(self, job: Job, old: Manifest | None) -> Iterator[None]:
        """Write the figures and the report aside if they change, and move them in if the block ends well."""
        # An update keeps the report of the training run, unless that may name an erased user.
        with_report = job.erases or not job.saved or bool(old and old.pending)
        outdated = [REPORT] if with_report else []
        if job.erases or job.starts_over:
            outdated += [UNFINISHED, REFUSED]
        with files.scratch(self.folder) as results:
            if with_report or not job.same_weights:
                write_results(job.model, results, with_report)
                outdated.append(BOARD)
            yield
            for name in outdated:
                files.discard(self.folder / name)
            for path in results.glob("*"):
                files.rename(path, self.folder / path.name)

    def _write_states(self, job: Job, old: Manifest | None) -> Manifest:
        """Write the states that the job changes, and return the manifest that would commit them."""
        model = job.model
        if old and job.same_weights and job.same_catalogue:
            current = old.current
        else:
            current = run_folder.write_state(self.folder, model)
        if not old:
            return Manifest(current, None, model.shop, [model.facts.run])

        previous, changed_in = old.previous, old.changed_in
        if job.undoes:
            previous = None
        elif model.facts.revision != old.current["revision"]:
            previous = old.current
            changed_in = relative_path(self.folder, job.exports.base) if job.exports else None
        if previous and job.erases:
            previous = self._write_without(model.shop.forgotten, previous)
        return Manifest(current, previous, model.shop, sorted({*old.runs, model.facts.run}), changed_in)

    def _write_without(self, erased: Forgotten, state: StateEntry) -> StateEntry | None:
        try:
            earlier = self._load(state).under(Shop(forgotten=erased))
        except NcfError as error:
            logger.warning("The earlier model is removed, as users cannot be erased from it. %s", error)
            return None
        return run_folder.write_state(self.folder, earlier)

    def _finish_erasing(self, bases: list[Path], model: Estimator, new: Manifest) -> list[Path]:
        """Clean each export folder, end the job, and return the versions that were published."""
        versions, failures = [], []
        model_of = partial(self._model_of, model)
        for base in bases:
            try:
                versions += ExportFolder(base).erase(model, new.runs, model_of, self.keep)
            except NcfError as error:  # It must not keep the other folders from being cleaned.
                failures.append(f"{base} is not. {error}")
        run_folder.commit(self.folder, new)
        if failures:
            raise RunError(f"The run is clean of erased users, but {failures[0]} Then repeat forget.")
        return versions

    def _model_of(self, own: Estimator, live: Version) -> Estimator:
        """The model that a version was made from, so that an erasure does not change what is served."""
        source = live.path.parent / (live.marker.get("source") or "")
        for folder in (self.folder, source):
            with suppress(NcfError):
                for state in run_folder.manifest(folder).states:
                    if state["revision"] == live.marker.get("revision"):
                        found = run_folder.read(folder, Estimator, state)
                        return found.under(self.shop(found.interactions))
        if own.facts.run != live.marker.get("run", own.facts.run):
            logger.warning("No run has the model of %s, so this run's takes its place.", live.path)
        return self._load()

    @property
    def _is_refused_model(self) -> bool:
        return self.folder.name == REFUSED and run_folder.is_run(self.folder.parent)

    def _load(self, state: StateEntry | None = None) -> Estimator:
        return run_folder.read(self.folder, Estimator, state)

    @contextmanager
    def _locked(self) -> Iterator[Manifest]:
        run_folder.manifest(self.folder)  # Leave no lock file in a folder that is no run.
        if self._is_refused_model:
            raise RunError(f"{self.folder} is a refused model, and can only be exported. Name its run.")
        with files.locked(self.folder):
            yield run_folder.manifest(self.folder)


def export(model: Estimator, base: Path, keep: int | None, force: bool) -> Path:
    """Publish a model that is in memory. Its run, if it has one, adds its rules and remembers the folder."""
    exports = ExportFolder(base)
    exports.check_writable(keep)
    source = model.run_folder if model.run_folder and run_folder.is_run(model.run_folder) else None
    writable = source if source and os.access(source, os.W_OK) else None
    if source and not writable:
        logger.warning("%s cannot be written, so forget will need --export-dir %s.", source, base)
    with files.locked(writable) if writable else nullcontext():
        if source:
            model = model.under(Run(source, base).shop(model.interactions))
        with _prepared(model, exports, source, keep, force) as (_, publish):
            if writable:
                Destinations(writable).add([base])
            return publish()


@contextmanager
def _prepared(
    model: Estimator, exports: ExportFolder, source: Path | None, keep: int | None, force: bool
) -> Iterator[tuple[Estimator, Callable[[], Path]]]:
    """Lock the folder, take in its rules, pass the gate and write a version.

    Yield the model as it will be served, and the call that makes the version live.
    """
    with exports.locked():
        served = exports.shop_for(model, force)
        model = model.under(served)
        gate.judge(model, exports, force=force)
        model.rules.check(model.interactions)
        for line in model.rules.changes(served.rules, model.interactions):
            logger.info("%s", line)
        live = exports.live.marker if exports.live else {}
        if live.get("run") not in (None, model.facts.run):
            logger.info("This replaces the %s of another training, on %s.", live["model"], live["data"])
        with exports.staged(model, source, keep) as publish:
            yield model, publish


def _has_erasures_to_make(model: Estimator, old: Manifest | None) -> bool:
    """Any job may bring erasures that the run lacks, or follow a `forget` that did not end."""
    if not old:
        return bool(model.shop.forgotten)
    return old.pending == "forget" or model.shop.forgotten != old.shop.forgotten


def _note_other_folders(job: Job, destinations: Destinations) -> None:
    """A change of rules or stock is published in one folder only."""
    if job.exports and job.saved and not job.model.shop.same_as(job.saved.shop):
        for base in set(destinations.all) - {job.exports.base.resolve()}:
            logger.info("%s gets these rules and this stock only with its next version.", base)


def _refuse_unused(training: Mapping[str, Any], model: Estimator, has_events: bool) -> None:
    """A setting is never accepted and ignored."""
    usable = model.model.training_settings if has_events else set()
    if unused := training.keys() - usable:
        why = f"{model.model.name} has no use for" if has_events else "Only new events need"
        raise SettingsError(f"{why} --{min(unused).replace('_', '-')}.")

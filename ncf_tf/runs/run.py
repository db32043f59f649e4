"""A run's only writer. Every change takes one road: lock, prepare, check, commit, publish."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf import files
from ncf_tf.data import Interactions, as_ids
from ncf_tf.data.shop import Forgotten, Shop
from ncf_tf.errors import DataError, NcfError, RunError, SettingsError
from ncf_tf.fitting.estimator import Estimator, Events, Items
from ncf_tf.fitting.inference import Ids
from ncf_tf.progress import logger
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import gate
from ncf_tf.runs.exports import ExportFolder, Version, way
from ncf_tf.runs.folder import REFUSED, UNFINISHED, Manifest, State
from ncf_tf.runs.places import Places
from ncf_tf.runs.publishing import Target
from ncf_tf.runs.results import BOARD, REPORT, write_results


class Outcome(NamedTuple):
    """What a change did."""

    versions: Sequence[Path] = ()
    """Those that it published."""
    checks: Sequence[gate.Check] = ()
    """What the gate found in an update."""
    cleaned: Sequence[Path] = ()
    """The export folders that it has cleared of erased users."""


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

    def export(self, **rules: Any) -> Outcome:
        """Publish the run as it is, or under other rules, which are stored with it.

        Args:
            **rules: As for `Recommender.set_rules`.

        Example:
            >>> ncf_tf.Run("runs/shop").export(exclude=["A-100"])
        """
        if not rules and run_folder.is_run(self.folder) and not os.access(self.folder, os.W_OK):
            model = self._load()
            return Outcome([export(model, self.target(model).base, self.keep, self.force)])
        # A refused model replaces the one that it was meant to.
        apart = self._is_apart
        run = Run(self.folder.parent, self.export_dir, self.keep, self.force) if apart else self
        with run._locked():
            saved = self._load()
            target = run.target(saved)
            model = saved.under(run.shop(saved.interactions) if apart else Shop()).under(target.shop(saved))
            model.set_rules(**rules)
            return run.change("train" if apart else "export", model, target, None if apart else saved)

    def update(
        self,
        events: Events | None = None,
        items: Items | None = None,
        *,
        rules: Mapping[str, Any] | None = None,
        reading: Mapping[str, Any] | None = None,
        **training: Any,
    ) -> Outcome:
        """Learn new events and items, and publish the result if it passes the gate.

        Args:
            events, items: As for `Recommender.update`.
            rules: Keywords of `Recommender.set_rules`.
            reading: Keywords of `ncf_tf.load`, for files that differ from the training log.
            **training: Settings for this update alone, such as `learning_rate`.

        Example:
            >>> ncf_tf.Run("runs/shop").update("yesterday.csv", items="stock.csv").checks
        """
        with self._locked() as manifest:
            saved = self._load()
            if idle := training.keys() - (saved.model.training_settings if events is not None else set()):
                why = f"{saved.model.name} has no use for" if events is not None else "Only new events need"
                raise SettingsError(f"{why} --{min(idle).replace('_', '-')}.")
            target = self.target(saved)
            served, folder = target.shop(saved), ExportFolder(target.base)
            live = saved.under(served)
            whole, added = live.extended(events, items, **reading or {})
            live.shop = live.shop.asked(whole, **rules or {})
            update = gate.Update(live, whole, added, training)
            checks = gate.judge(gate.Proposal(live, folder, update), self.force)
            model = update.result
            is_served = model.shop.same_as(served) if folder.live else not self.export_dir
            if not (len(added) or manifest.pending) and is_served and model.shop.same_as(saved.shop):
                return Outcome()
            if model.fitted is not live.fitted:
                model.record_update(added, gate=gate.figures(checks))
            return self.change("update", model, target, saved)._replace(checks=checks)

    def rollback(self) -> Outcome:
        """Undo the last change of the model, and publish the earlier one under today's rules and stock.

        Example:
            >>> ncf_tf.Run("runs/shop").rollback()
        """
        with self._locked() as manifest:
            if not (manifest.previous or manifest.pending == "rollback"):
                raise RunError(
                    f"The run in {self.folder} has no update to undo: only the last change of its model is "
                    "kept, until it is undone. To serve the run as it is, use ncf-tf export."
                )
            model = self._load(manifest.previous)
            model = model.under(self.shop(model.interactions))
            return self.change("rollback", model, self.target(model, manifest.changed_in))

    def forget(self, users: Ids) -> Outcome:
        """Erase users from the run, and from every folder that it has published in.

        Args:
            users: Their ids. It is an error if none is known.

        Example:
            >>> ncf_tf.Run("runs/shop").forget(["C17"])
        """
        with self._locked() as manifest:
            saved, bases = self._load(), [*Places(self.folder).all, *filter(None, [self.export_dir])]
            log, stored = saved.interactions, run_folder.all_users(self.folder)
            users, runs = as_ids(users, log.user_ids), [*manifest.runs, saved.facts.run]

            def has_trace(user: str) -> bool:
                alone = Forgotten().including([user], log)
                served = (ExportFolder(base).holders(alone, log.sketch, runs) for base in bases)
                return user in stored or user in saved.shop.forgotten or any(served)

            unknown = [user for user in users if not has_trace(user)]
            if len(unknown) == len(users):
                raise DataError(
                    f"The run has no user {''.join(users[:1])!r}, so nothing was erased. "
                    f"Its ids look like {log.user_ids[0]!r}."
                )
            if unknown:
                logger.warning("The run has no trace of %d of them, such as %r.", len(unknown), unknown[0])
            return self.change("forget", copy.copy(saved).forget(users), None, saved)

    def save(self, model: Estimator, overwrite: bool = False) -> None:
        """As `Recommender.save`."""
        run_folder.check_ours(self.folder)
        with files.locked(self.folder):
            if not overwrite and (run_folder.is_run(self.folder) or (self.folder / UNFINISHED).exists()):
                raise RunError(
                    f"{self.folder} already holds a run. Name another folder, or pass overwrite=True."
                )
            model = model.under(self.shop(model.interactions))
            model.rules.check(model.interactions)
            self.change("save", model, None)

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

    def target(self, model: Estimator, first: str | None = None) -> Target:
        """Where the model would be published. `first` is the way to a folder to prefer to the run's own."""
        about = model.model.name, model.interactions.sketch, model.facts.run, first
        return Target(self.export_dir or Places(self.folder).choose(*about), self.keep, self.force)

    def change(
        self, job: str, model: Estimator, target: Target | None, saved: Estimator | None = None
    ) -> Outcome:
        """Make `model` the run's, and publish it in `target`. The caller holds the lock.

        `saved` is the run's present model, if `model` was made from it. A `fitted` never changes, so where
        the two share it, the state need not be written again.
        """
        folder, places = self.folder, Places(self.folder)
        old = run_folder.manifest(folder) if run_folder.is_run(folder) else None
        places.displaced |= not old and model.run_folder is not None  # A saved copy is a copy too.
        with files.scratch(folder) as results, ExitStack() as stack:
            # Prepare and check. Nothing that anyone reads has changed yet.
            if target:
                model, publish = stack.enter_context(target.prepared(model, folder))
            pending, erased = (old.pending, old.shop.forgotten) if old else (None, Forgotten())
            erasing = "forget" in (job, pending) or model.shop.forgotten != erased
            # An update keeps the report of the training run, unless that may name an erased user.
            with_report = bool(erasing or pending or not saved)
            if with_report or (saved and model.fitted is not saved.fitted):
                write_results(model, results, with_report)
            with run_folder.undone_on_error(folder):
                new = self._next_manifest(job, model, target, saved, old, erasing)
                # First, so that no folder can hold a version that `forget` would not find.
                is_own = job == "train" or (job != "rollback" and not self.export_dir)
                base = target.base if target else self.export_dir if job == "forget" else None
                places.add(*model.export_folders, base, is_own=bool(target and is_own))
                # Commit and publish. Until `pending` is cleared, repeating the job finishes it.
                run_folder.commit(folder, new._replace(pending="forget" if erasing else job))
                versions = [publish()] if target else []
            stale = [BOARD] if results.exists() else []
            stale += [REPORT] if with_report else []
            stale += [UNFINISHED, REFUSED] if erasing or job in ("train", "save") else []
            for name in stale:
                files.discard(folder / name)
            for path in results.glob("*"):
                files.rename(path, folder / path.name)
        errors, cleaned = [], places.reachable() if erasing else []
        for base in cleaned:
            try:
                clean = Target(base, self.keep).erase(model, new.runs, partial(self._model_of, model))
                versions += [clean] if clean else []
            except NcfError as error:  # It must not keep the other folders from being cleaned.
                errors.append(f"{base} is not. {error}")
        run_folder.commit(folder, new)
        if errors:
            raise RunError(f"The run is clean of erased users, but {errors[0]} Then repeat forget.")
        if target and saved and not model.shop.same_as(saved.shop):
            for base in set(places.all) - {target.base.resolve()}:
                logger.info("%s gets these rules and this stock only with its next version.", base)
        return Outcome(versions, cleaned=cleaned)

    def _next_manifest(
        self,
        job: str,
        model: Estimator,
        target: Target | None,
        saved: Estimator | None,
        old: Manifest | None,
        erasing: bool,
    ) -> Manifest:
        """Write the states that it needs."""
        same = saved and model.fitted is saved.fitted and model.shop.catalogue is saved.shop.catalogue
        current = old.current if old and same else run_folder.write_state(self.folder, model)
        if old is None:
            return Manifest(current, None, model.shop, [model.facts.run])
        previous, changed_in = old.previous, old.changed_in
        if job == "rollback":
            previous = None
        elif model.facts.revision != old.current["revision"]:
            previous, changed_in = old.current, way(self.folder, target.base) if target else None
        if previous and erasing:
            try:
                earlier = self._load(previous).under(Shop(forgotten=model.shop.forgotten))
            except NcfError as error:
                previous = None
                logger.warning("The earlier model is removed, as users cannot be erased from it. %s", error)
            else:
                previous = run_folder.write_state(self.folder, earlier)
        return Manifest(current, previous, model.shop, sorted({*old.runs, model.facts.run}), changed_in)

    def _model_of(self, own: Estimator, live: Version) -> Estimator:
        """The model that a version was made from, so that an erasure does not change what is served."""
        revision, source = live.about.get("revision"), live.path.parent / (live.about.get("source") or "")
        for folder in (self.folder, source):
            with suppress(NcfError):
                for state in run_folder.manifest(folder).states:
                    if state["revision"] == revision:
                        found = run_folder.read(folder, Estimator, state)
                        return found.under(self.shop(found.interactions))
        if own.facts.run != live.about.get("run", own.facts.run):
            logger.warning("No run has the model of %s, so this run's takes its place.", live.path)
        return self._load()

    @property
    def _is_apart(self) -> bool:
        return self.folder.name == REFUSED and run_folder.is_run(self.folder.parent)

    def _load(self, state: State | None = None) -> Estimator:
        return run_folder.read(self.folder, Estimator, state)

    @contextmanager
    def _locked(self) -> Iterator[Manifest]:
        run_folder.manifest(self.folder)
        if self._is_apart:
            raise RunError(f"{self.folder} is a refused model, and can only be exported. Name its run.")
        with files.locked(self.folder):
            yield run_folder.manifest(self.folder)


def export(model: Estimator, base: Path, keep: int | None, force: bool) -> Path:
    """Publish a model that is in memory. Its run, if it has one, adds its facts and remembers the folder."""
    target, source = Target(base, keep, force), model.run_folder
    source = source if source and run_folder.is_run(source) else None
    writable = source if source and os.access(source, os.W_OK) else None
    if source and not writable:
        logger.warning("%s cannot be written, so forget will need --export-dir %s.", source, base)
    with files.locked(writable) if writable else nullcontext():
        model = model.under(Run(source, base).shop(model.interactions)) if source else model
        with target.prepared(model, source) as (_, publish):
            if writable:
                Places(writable).add(base)
            return publish()

"""A run's only writer. Every change takes one road: lock, prepare, check, commit, publish."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf.common import files
from ncf_tf.common.errors import DataError, NcfError, RunError, SettingsError
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, as_ids
from ncf_tf.data.erasure import Forgotten
from ncf_tf.data.shop import Shop
from ncf_tf.fitting.estimator import Estimator, Events, Items
from ncf_tf.fitting.inference import Ids
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import gate
from ncf_tf.runs.exports import ExportFolder, Version, way
from ncf_tf.runs.folder import REFUSED, UNFINISHED, Manifest, State
from ncf_tf.runs.home import Places
from ncf_tf.runs.publishing import Target
from ncf_tf.runs.results import REPORT, write_results


class Outcome(NamedTuple):
    """What a change did."""

    versions: Sequence[Path] = ()
    """Those that it published."""
    checks: Sequence[gate.Check] = ()
    """What the gate found in an update."""


class Run:
    """A saved run, changed from Python just as the commands of the same names change it.

    Whatever raises an error, such as `RefusedError`, leaves the run and the live version as they were.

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
        apart = self.folder.name == REFUSED and run_folder.is_run(self.folder.parent)
        run = Run(self.folder.parent, self.export_dir, self.keep, self.force) if apart else self
        with run._locked():
            saved = self._load()
            target = run.target(saved)
            model = target.admitted(saved.under(run.shop(saved.interactions)) if apart else saved)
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
            for name in training.keys() - (saved.model.training_settings if events is not None else set()):
                why = f"{saved.model.name} has no use for" if events is not None else "Only new events need"
                raise SettingsError(f"{why} --{name.replace('_', '-')}.")
            target = self.target(saved)
            live = target.admitted(saved)
            whole, added = live.extended(events, items, **reading or {})
            live.shop = live.shop.replacing(**live.rules.asked(whole, **rules or {}))
            live.rules.check(whole)
            update = gate.Update(live, whole, added, training)
            checks = gate.judge(gate.Proposal(live, ExportFolder(target.base), update), self.force)
            model = update.result
            if model.fitted is not live.fitted:
                model.record_update(added, gate=gate.figures(checks))
            elif model.fitted is saved.fitted and model.rules == saved.rules and not manifest.pending:
                return Outcome()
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
            base = self.export_dir or Places(self.folder).find(manifest.changed_in)
            return self.change("rollback", model, self.target(model, base))

    def forget(self, users: Ids) -> Outcome:
        """Erase users from the run, and from every folder that it has published in.

        Args:
            users: Their ids. It is an error if none is known.

        Example:
            >>> ncf_tf.Run("runs/shop").forget(["C17"])
        """
        with self._locked() as manifest:
            saved = self._load()
            log, bases = saved.interactions, [*Places(self.folder).all, *filter(None, [self.export_dir])]
            users = as_ids(users, log.user_ids)
            earlier = log
            with suppress(RunError):
                earlier = run_folder.read_log(self.folder, manifest.previous) if manifest.previous else log

            def has_trace(user: str) -> bool:
                if user in log.user_ids or user in earlier.user_ids or user in saved.shop.forgotten:
                    return True
                alone = Forgotten().including([user], log)
                return any(ExportFolder(base).holders(alone, log.sketch, saved.facts.run) for base in bases)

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
        model.interactions  # noqa: B018 - It raises if nothing has been learned.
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

    def target(self, model: Estimator, base: Path | None = None) -> Target:
        """Where the model would be published."""
        about = model.model.name, model.interactions.sketch, model.facts.run
        return Target(base or self.export_dir or Places(self.folder).choose(*about), self.keep, self.force)

    def change(
        self, job: str, model: Estimator, target: Target | None, saved: Estimator | None = None
    ) -> Outcome:
        """Make `model` the run's, and publish it in `target`. The caller holds the lock.

        `saved` is the run's present model, if `model` was made from it.
        """
        folder, places = self.folder, Places(self.folder)
        old = run_folder.manifest(folder) if run_folder.is_run(folder) else None
        with files.scratch(folder) as results, ExitStack() as stack:
            if target:
                model, publish = stack.enter_context(target.prepared(model, folder))
            erasing = bool(
                old and ("forget" in (job, old.pending) or old.shop.forgotten != model.shop.forgotten)
            )
            # An update keeps the report of the training run, unless that may name an erased user.
            with_report = erasing or not saved or bool(old and old.pending)
            if with_report or (saved and model.fitted is not saved.fitted):
                write_results(model, results, with_report)
            with run_folder.undone_on_error(folder):
                new = self._next_manifest(job, model, target, saved, old, erasing)
                # First, so that no folder can hold a version that `forget` would not find.
                is_own = job == "train" or (job != "rollback" and not self.export_dir)
                places.add(
                    *model.export_folders, target.base if target else None, is_own=bool(target and is_own)
                )
                run_folder.commit(folder, new._replace(pending="forget" if erasing else job))
                versions = [publish()] if target else []
            stale = [REPORT] * with_report + [UNFINISHED, REFUSED] * (erasing or job in ("train", "save"))
            for name in (*stale, *(path.name for path in results.glob("*/"))):
                files.discard(folder / name)
            for path in results.glob("*"):
                files.rename(path, folder / path.name)
        versions += self._erase_everywhere(model, places, target) if erasing else []
        run_folder.commit(folder, new)
        return Outcome(versions)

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
        if old is None:
            return Manifest(run_folder.write_state(self.folder, model), None, model.shop)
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
        same = saved and model.fitted is saved.fitted and model.shop.catalogue is saved.shop.catalogue
        current = old.current if same else run_folder.write_state(self.folder, model)
        return Manifest(current, previous, model.shop, changed_in)

    def _erase_everywhere(self, model: Estimator, places: Places, done: Target | None) -> list[Path]:
        """One folder that cannot be written does not keep the others from being cleaned."""
        bases = dict.fromkeys([*places.all, *(base.resolve() for base in filter(None, [self.export_dir]))])
        versions, errors = [], []
        for base in (base for base in bases if base.is_dir() and not (done and base == done.base.resolve())):
            try:
                target = Target(base, self.keep, self.force)
                versions.append(target.erase(model, lambda live: self._model_of(live, model)))
            except NcfError as error:
                errors.append(type(error)(f"The run is clean, but {base} is not. {error}"))
        if errors:
            raise errors[0]
        return list(filter(None, versions))

    def _model_of(self, live: Version, own: Estimator) -> Estimator:
        """The model that a version was made from, so that an erasure changes nothing else."""
        own, revision, source = copy.copy(own), live.about.get("revision"), live.about.get("source")
        own.run_folder = self.folder
        for folder in (
            () if revision == own.facts.revision else (self.folder, live.path.parent / (source or ""))
        ):
            with suppress(NcfError):
                manifest = run_folder.manifest(folder)
                for state in filter(None, (manifest.current, manifest.previous)):
                    if state["revision"] == revision:
                        return run_folder.read(folder, Estimator, state)
        if own.facts.run != live.about["runs"][-1]:
            logger.warning("No run has the model of %s, so this run's takes its place.", live.path)
        return own

    def _load(self, state: State | None = None) -> Estimator:
        return run_folder.read(self.folder, Estimator, state)

    @contextmanager
    def _locked(self) -> Iterator[Manifest]:
        run_folder.manifest(self.folder)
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
        model = model.under(Run(source).shop(model.interactions)) if source else model
        with target.prepared(model, source) as (_, publish):
            if writable:
                Places(writable).add(base)
            return publish()

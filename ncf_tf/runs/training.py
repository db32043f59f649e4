"""The job behind `train` and `compare`: an experiment that can be resumed, whose best model is published."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf import data, files
from ncf_tf.backend import SMALL_LOG, tune_xla, xla_is_allowed
from ncf_tf.data import Interactions
from ncf_tf.data.combining import under_catalogue
from ncf_tf.data.shop import Shop
from ncf_tf.errors import LowMemoryError, NcfError, RefusedError, RunError
from ncf_tf.estimator import Estimator
from ncf_tf.experiment import Experiment
from ncf_tf.models.base import require_memory
from ncf_tf.progress import logger
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import gate
from ncf_tf.runs.destinations import SAVED_MODELS, Destinations
from ncf_tf.runs.exports import ExportFolder
from ncf_tf.runs.folder import REFUSED, UNFINISHED
from ncf_tf.runs.results import BOARD
from ncf_tf.runs.run import Job, Run
from ncf_tf.training.board import TensorBoard
from ncf_tf.training.callbacks import Checkpoints, StageLog
from ncf_tf.training.distributed import default_strategy, describe_devices, is_chief, require_same, together
from ncf_tf.training.session import Session


class Trained(NamedTuple):
    """How a training ended."""

    metrics: dict[str, Any]
    folder: Path
    """Where the model was saved."""
    version: Path | RefusedError
    """The new version, or why there is none."""


def train(
    run: Run,
    log: Interactions,
    split: Callable[..., tuple[Interactions, Interactions]],
    candidates: Sequence[Estimator],
    experiment: Experiment,
    rules: Mapping[str, Any],
    resume: bool = False,
    overwrite: bool = False,
) -> Trained | None:
    """Train and test the candidates, let the best learn every row, and save and publish it.

    Args:
        run: Where to save and publish.
        log, split: The events, and `ncf_tf.split` with its options for setting the test rows aside.
        candidates, experiment: The models, and how to compare them.
        rules: Keywords of `Recommender.set_rules`.
        resume, overwrite: What to do with an interrupted or a finished run that is there already.

    Returns:
        None on every worker but the chief, which alone tests and writes.
    """
    strategy = default_strategy()
    if all(candidate.training.jit_compile for candidate in candidates) and xla_is_allowed():
        tune_xla(quick_to_compile=len(log) <= SMALL_LOG)
    chief, seed = is_chief(strategy), experiment.seeds[0]
    with together(strategy):
        run_folder.check_ours(run.folder)
        shop = _shop(run, log, candidates, rules)
        log = shop.forgotten.removed_from(log)
        data.check_trainable(log)
        log.release()
        rows, test = split(log, seed=seed, allow_repeats=candidates[0].training.allow_repeats)
        for candidate in candidates:
            require_memory(candidate.model, candidate.training, log)
        job = _describe_job(log, rows, test, candidates, experiment)
        require_same(strategy, job | {"seeds": experiment.seeds})
        with _workspace(run.folder, job, resume, overwrite) if chief else nullcontext():
            logger.info("Training on %s", describe_devices(strategy))
            curves = [TensorBoard(run.folder / UNFINISHED / BOARD)] if chief else []
            sessions = partial(resumable_session, run.folder / UNFINISHED, resume, strategy, curves=curves)
            named = {candidate.model.name: candidate for candidate in candidates}
            best = experiment.run(named, rows, test if chief else None, sessions)[0]
            log = replace(log.for_training(), split=rows.split)
            del rows, test
            # A catalogue that was inherited joins only now, so the test's figures follow from the command.
            best.fit_more(under_catalogue(log, shop.catalogue), "all-rows", sessions(seed, best))
            best.shop = shop
            return _finish(run, best) if chief else None


def _describe_job(
    log: Interactions,
    rows: Interactions,
    test: Interactions,
    candidates: Sequence[Estimator],
    experiment: Experiment,
) -> dict[str, Any]:
    """All that must be the same on every worker, and when the job is resumed."""
    job = {
        "data": log.fingerprint(),
        "seed": experiment.seeds[0],
        "test rows": test.fingerprint(),
        "split": rows.split,
        "trials": experiment.trials,
        "models": [candidate.model.name for candidate in candidates],
        "item features": log.features and zlib.crc32(log.features.matrix.data),
        "user features": log.user_features and zlib.crc32(log.user_features.matrix.data),
    }
    for candidate in candidates:
        job |= _settings(candidate)
    return job


def _shop(run: Run, log: Interactions, candidates: Sequence[Estimator], rules: Mapping[str, Any]) -> Shop:
    """All that will hold for the new model. What would be refused is refused now, and not after training."""
    shop = Shop(catalogue=log.catalogue).merged(run.shop(log), len(log))
    destinations = Destinations(run.folder)
    if run.export_dir:
        folders = [ExportFolder(run.export_dir)]
    else:
        chosen = [destinations.choose(candidate.model.name, log.sketch) for candidate in candidates]
        folders = list({folder.base: folder for folder in chosen}.values())
    for folder in folders:
        folder.check_writable(run.keep)
        if folder.live:
            gate.require([gate.same_data(folder.live, log.sketch)], run.force)
        shop = shop.merged(folder.shop(log.sketch, None, shop.rules, run.force), len(log))
    # Trying another model on the same data opens a new folder, which must not bring anyone back.
    if not run.export_dir and not all(folder.live for folder in folders):
        for other in map(ExportFolder, sorted(SAVED_MODELS.glob("*/"))):
            if other.serves(log.sketch):
                known = other.shop(log.sketch, None, shop.rules, run.force)
                shop = shop.merged(known if known.rules else replace(known, catalogue=None), len(log))
    return shop.asked(under_catalogue(log, shop.catalogue), **rules)


def _finish(run: Run, best: Estimator) -> Trained:
    """Publish the model. One that is refused is still saved, but never over a run that was there."""
    # The run may have changed before its lock was taken.
    best = best.under(run.shop(best.interactions))
    exports = run.export_folder(best)
    try:
        result = run.change(Job("train", best, exports, adopts_folder=True, starts_over=True))
    except RefusedError as refusal:
        is_retrain = run_folder.is_run(run.folder)
        keeper = Run(run.folder / REFUSED) if is_retrain else run
        files.discard(run.folder / REFUSED)
        keeper.change(Job("save", best, starts_over=True))
        # Another job may have taken the folder meanwhile, for other data.
        if not is_retrain and (not exports.live or exports.serves(best.interactions.sketch)):
            Destinations(run.folder).add([exports.base], adopt_last=True)
        return Trained(best.summary(), keeper.folder, refusal)
    return Trained(best.summary(), run.folder, result.versions[0])


@contextmanager
def _workspace(out: Path, job: Mapping[str, Any], resume: bool, overwrite: bool) -> Iterator[None]:
    """Lock the run, and keep a folder for work in progress. `job` says what is being trained."""
    work = out / UNFINISHED
    with files.locked(out):
        if (work / "job.json").exists() and resume:
            _resume(work, json.loads(json.dumps(job)))
        elif not overwrite and work.exists():
            raise RunError(
                f"{out} holds an interrupted run. Go on with --resume, or start again with --overwrite."
            )
        elif not overwrite and run_folder.is_run(out):
            raise RunError(f"{out} holds a finished run. Name another --out, or replace it with --overwrite.")
        else:
            files.discard(work)
            with files.replacing(work) as path:
                files.write_json(path / "job.json", job)
        try:
            yield
        except NcfError as error:
            # Unless memory or the disk was short, the same command would fail in the same way.
            if not resume and not isinstance(error, LowMemoryError | RunError):
                files.discard(work)
            raise
        files.discard(work)


def _resume(work: Path, job: dict[str, Any]) -> None:
    """Check that the interrupted job is this one, and clear away what it left half written."""
    again = "start again with --overwrite, without --resume."
    try:
        started = json.loads((work / "job.json").read_bytes())
    except ValueError as error:
        raise RunError(f"{work / 'job.json'} is damaged, so {again}") from error
    if changed := [key for key in {**started, **job} if started.get(key) != job.get(key)]:
        raise RunError(
            f"The run in {work.parent} was started with other {', '.join(changed)}. "
            f"Resume it with the command that started it, or {again}"
        )
    files.discard(work / BOARD)  # The checkpoints write their epochs again.
    for checkpoints in work.iterdir():
        files.remove_partial(checkpoints)


def _settings(candidate: Estimator) -> dict[str, Any]:
    settings = candidate.model.model_dump(mode="json") | candidate.training.model_dump()
    return {f"{candidate.model.name} {key}": value for key, value in settings.items()}


def resumable_session(
    work: Path,
    resume: bool,
    strategy: Any,
    seed: int,
    candidate: Estimator,
    curves: Sequence[TensorBoard] = (),
) -> Session:
    """It keeps checkpoints in `work`."""
    # Named by what is trained, as a resumed search may try other settings, or in another order.
    name = hashlib.sha256(json.dumps([seed, _settings(candidate)]).encode()).hexdigest()[:16]
    checkpoints = Checkpoints(work / name, writes=is_chief(strategy), reads=resume)
    return Session(strategy=strategy, callbacks=[checkpoints, StageLog(), *curves])

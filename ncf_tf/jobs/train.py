"""The job behind `train` and `compare`: an experiment in a run folder, whose best model is published."""

import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf import data
from ncf_tf.api.recommender import Recommender
from ncf_tf.common import files
from ncf_tf.common.compiling import SMALL_LOG, tune_xla
from ncf_tf.common.errors import RefusedError
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, SplitName
from ncf_tf.jobs.examples import report
from ncf_tf.jobs.experiment import Plan, experiment
from ncf_tf.jobs.publishing import Target
from ncf_tf.jobs.rules import RuleChanges
from ncf_tf.jobs.sessions import ResumableSessions, settings_of
from ncf_tf.jobs.workspace import Destination, workspace
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import home
from ncf_tf.training.devices import describe_devices
from ncf_tf.training.distributed import default_strategy, is_chief, require_same, together
from ncf_tf.training.memory import require_memory


class Outcome(NamedTuple):
    metrics: dict[str, Any]
    version: Path | RefusedError
    """The new version, or why there is none."""


def train(
    log: Interactions,
    split: SplitName | None,
    candidates: Sequence[Recommender],
    plan: Plan,
    to: Destination,
    target: Target,
    changes: RuleChanges | None = None,
) -> Outcome | None:
    """Return None on every worker but the chief, which alone tests and writes."""
    # A retrain keeps the rules of the run that it replaces, and does not bring back those whom that erased.
    stored, forgotten = run_folder.policy(to.out)
    log = forgotten.removed_from(log)
    data.check_trainable(log)
    rules = (changes or RuleChanges()).applied(stored, log)
    summary, seed = log.summary(), plan.seeds[0]
    log.release()
    rows, test = data.split(log, split, seed=seed, allow_repeats=candidates[0].training.allow_repeats)
    strategy = default_strategy()
    tune_xla(quick_to_compile=len(log) <= SMALL_LOG)
    chief = is_chief(strategy)
    with together(strategy):
        if chief:
            target.check(log, to.out)
        for candidate in candidates:
            require_memory(candidate.model, candidate.training, log)
        job = _describe(log, test, candidates, plan) | {"split": rows.split}
        require_same(strategy, job | {"seeds": plan.seeds})
        with workspace(to, job) if chief else nullcontext(to.out / run_folder.UNFINISHED) as work:
            logger.info("Training on %s", describe_devices(strategy))
            sessions = ResumableSessions(work, to.resume, strategy)
            named = {candidate.model.name: candidate for candidate in candidates}
            best, tested = experiment(named, rows, test if chief else None, plan, sessions)
            log = replace(log.for_training(), split=rows.split)
            del rows, test
            best.continue_training(log, "all-rows", sessions(seed, best))
            best.rules, best.forgotten = rules, forgotten
            return _finish(best, tested | {"data": summary}, to.out, target) if chief else None


def _describe(
    log: Interactions, test: Interactions, candidates: Sequence[Recommender], plan: Plan
) -> dict[str, Any]:
    """What must be the same for a job to be resumed."""
    job: dict[str, Any] = {"data": log.fingerprint(), "seed": plan.seeds[0], "test rows": test.fingerprint()}
    job |= {"trials": plan.trials, "models": [candidate.model.name for candidate in candidates]}
    job["item features"] = log.features and zlib.crc32(log.features.matrix.data)
    for candidate in candidates:
        job |= settings_of(candidate)
    return job


def _finish(best: Recommender, tested: dict[str, Any], out: Path, target: Target) -> Outcome:
    """Save the run with its figures, and publish it. A model that is refused is saved all the same."""
    base = target.choose(best, out)
    best.metadata["export"] = home.record(out, base)
    own = best.summary()
    metrics = own | tested | {"epochs": own["epochs"] + tested["epochs"]}
    page = report(best, metrics)
    version: Path | RefusedError
    with run_folder.saving(out, best.state()):
        try:
            version = best.export(base, target.keep, target.force)
        except RefusedError as refusal:
            version = refusal
    files.discard(out / home.ADOPTED)
    files.write_text(out / run_folder.REPORT, page)
    best.write_results(out, metrics)
    return Outcome(metrics, version)

"""Trains models on one split, tests them beside the baselines, and saves and exports the best."""

import gc
import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ncf_tf import data
from ncf_tf.api.recommender import Recommender
from ncf_tf.common import files
from ncf_tf.common.errors import RefusedError
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, SplitName
from ncf_tf.evaluation import Assessment, Holdout, check_baselines, fit_baselines, render_report
from ncf_tf.evaluation.validation import ValidationSplit, most_validation_users, papers_protocol
from ncf_tf.jobs.examples import sample_users
from ncf_tf.jobs.publishing import Target
from ncf_tf.jobs.search import Search, check_trials
from ncf_tf.jobs.workspace import Destination, workspace
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import home
from ncf_tf.serving.admission import credentials
from ncf_tf.training import board
from ncf_tf.training.checkpoints import Checkpoints
from ncf_tf.training.devices import describe_devices
from ncf_tf.training.distributed import default_strategy, is_chief, require_same, together
from ncf_tf.training.loop import Record, Session
from ncf_tf.training.memory import require_memory
from ncf_tf.training.settings import Training


@dataclass(frozen=True)
class Plan:
    split: SplitName | None = None
    seed: int = 0
    baselines: Sequence[str] | None = None
    minutes: float = math.inf
    """For the search on validation rows, over all the models."""
    trials: int = 0


class Outcome(NamedTuple):
    metrics: dict[str, Any]
    version: Path | RefusedError
    """The new version, or why there is none."""


def train(
    log: Interactions, candidates: Sequence[Recommender], plan: Plan, to: Destination, target: Target
) -> Outcome | None:
    """Return None on every worker but the chief, which alone writes."""
    first = candidates[0].training
    data.check_trainable(log)
    summary = log.summary()
    log.release()
    check_baselines(plan.baselines or ())
    check_trials(plan.trials)
    rows, test = data.split(log, plan.split, seed=plan.seed, allow_repeats=first.allow_repeats)
    data.check_trainable(rows)
    strategy = default_strategy()
    chief = is_chief(strategy)
    with together(strategy), ExitStack() as stack:
        if chief:
            target.check(log, to.out)
        for candidate in candidates:
            require_memory(candidate.model, candidate.training, log)
        job = _describe(log, test, candidates, plan) | {"split": rows.split}
        require_same(strategy, job)
        if chief:
            work = stack.enter_context(workspace(to, job))
            files.discard(work / run_folder.BOARD)
        else:
            work = to.out / run_folder.UNFINISHED

        logger.info("Training on %s", describe_devices(strategy))

        def on_epoch(record: Record) -> None:
            logger.info("%s", describe_epoch(record))
            if chief:
                with files.explained(work):
                    board.write_epoch(work / run_folder.BOARD, record)

        def session(candidate: Recommender) -> Session:
            # Named by the settings, as a resumed search may try others in another order.
            digest = hashlib.sha256(json.dumps(_settings(candidate)).encode()).hexdigest()
            checkpoints = Checkpoints(work / digest[:16], writes=chief, reads=to.resume)
            return Session(strategy=strategy, checkpoints=checkpoints, on_epoch=on_epoch)

        assessment = _baselines(rows, test, first, plan) if chief else None
        rows.release()
        search = Search(ValidationSplit.from_log(rows, plan.seed, first.allow_repeats), plan.seed, session)
        ranked = search.run(candidates, plan.minutes, plan.trials)
        scores, trials = search.scores, search.trials
        del search  # A large log's carved copy is not worth keeping.
        for candidate in ranked:
            candidate.continue_training(rows, "with-validation", session(candidate))
        best = ranked[0]
        tested = _test(ranked, assessment) if assessment else {}
        if chief:
            holdout = Holdout.build(
                rows, test, allow_repeats=first.allow_repeats, max_users=most_validation_users(rows)
            )
            best.metadata |= credentials(best.summary()["settings"], rows, best.scores, holdout)
        others = [record for other in ranked[1:] for record in other.records]
        best.continue_training(replace(log.for_training(), split=rows.split), "all-rows", session(best))
        if not chief:
            return None
        split = rows.split
        del rows, test, ranked
        gc.collect()
        base = target.choose(best, to.out)
        best.metadata["export"] = home.record(to.out, base)
        metrics: dict[str, Any] = best.summary() | {"data": summary, "split": split, "k": first.k} | tested
        metrics["epochs"] += others
        for name, ndcg in scores.items():
            metrics["models"][name]["validation"] = {f"ndcg@{first.k}": ndcg}
        if trials:
            metrics["trials"] = trials
        report = render_report(metrics, sample_users(best))
        version: Path | RefusedError
        with run_folder.saving(to.out, best.state()):
            try:
                version = best.export(base, target.keep, target.force)
            except RefusedError as refusal:
                version = refusal
        files.discard(to.out / home.ADOPTED)
        files.write_text(to.out / run_folder.REPORT, report)
        best.write_results(to.out, metrics)
        return Outcome(metrics, version)


def describe_epoch(record: Record) -> str:
    rate = record["examples"] / record["seconds"]
    text = f"{record['stage']} epoch {record['epoch']}: loss {record['loss']:.4f}, {rate:,.0f} examples/s"
    scores = " ".join(f"{name} {value:.4f}" for name, value in record["validation"].items())
    return f"{text}, validation ({record['protocol']}) {scores}" if scores else text


def _describe(
    log: Interactions, test: Interactions, candidates: Sequence[Recommender], plan: Plan
) -> dict[str, Any]:
    job: dict[str, Any] = {"data": log.fingerprint(), "seed": plan.seed, "test rows": test.fingerprint()}
    job["trials"] = plan.trials
    job["models"] = [candidate.model.name for candidate in candidates]
    for candidate in candidates:
        job |= _settings(candidate)
    return job


def _settings(candidate: Recommender) -> dict[str, Any]:
    settings = candidate.model.model_dump() | candidate.training.model_dump()
    return {f"{candidate.model.name} {key}": value for key, value in settings.items()}


def _baselines(rows: Interactions, test: Interactions, training: Training, plan: Plan) -> Assessment:
    common: dict[str, Any] = {"k": training.k, "seed": plan.seed, "allow_repeats": training.allow_repeats}
    logger.info("Fitting baselines")
    baselines = fit_baselines(rows, names=plan.baselines, **common)
    return Assessment(rows, test, baselines, sampled=papers_protocol(rows), **common)


def _test(ranked: Sequence[Recommender], assessment: Assessment) -> dict[str, Any]:
    logger.info("Testing")
    return assessment.of({candidate.model.name: candidate.scores for candidate in ranked})

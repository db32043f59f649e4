"""The measurements, which are the same for every side."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.side import Side
from benchmarks.work import DMF_BATCHES, K, Work

Result = dict[str, Any]

WARM_UP_SHARE = 0.25
LEAST_GAIN = 1.05
# Long enough for the pace of an epoch to say whether it can end in time.
SECONDS_TO_JUDGE = 5


@dataclass(frozen=True)
class Limits:
    window: float
    target: float
    cap: float


class _StopError(Exception):
    """Leaves a side's training loop."""


def _timed(side: Side, seconds: float) -> tuple[list[tuple[float, int]], list[float]]:
    """Train for `seconds` after the first step. Return each step's time and examples, and epochs' ends."""
    started, steps, ends = perf_counter(), [], []

    def on_step(examples: int) -> None:
        steps.append((perf_counter() - started, examples))
        if steps[-1][0] - steps[0][0] >= seconds:
            raise _StopError

    with suppress(_StopError):
        side.train(on_step, lambda: ends.append(perf_counter() - started))
    return steps, ends


def _epoch_examples(side: Side, work: Work) -> int:
    return len(side.rows.users) * (1 + work.negatives)


def rate(side: Side, work: Work, limits: Limits) -> Result:
    """The steady rate over whole epochs, or over one projected from its start."""
    started = perf_counter()
    side.build(work)
    built = perf_counter() - started
    cold, _ = _timed(side, limits.window * WARM_UP_SHARE)
    steps, ends = _timed(side, limits.window)
    (first_time, first_examples), count = steps[0], _epoch_examples(side, work)
    if ends:
        seconds = ends[-1] / len(ends)
    else:
        # Shuffling and sampling ahead delay the first step, and so count once in the epoch.
        pace = (steps[-1][0] - first_time) / sum(examples for _, examples in steps[1:])
        seconds = first_time + (count - first_examples) * pace
    start_up = max(0, built + cold[0][0] - first_time)
    return {"rate": count / seconds, "seconds": seconds, "batch": work.batch, "start_up": start_up}


def best_batch(side: Side, work: Work, limits: Limits) -> Result:
    """Try larger batches for as long as they help."""
    tried: list[Result] = []
    for batch in DMF_BATCHES:
        tried.append(rate(side, replace(work, batch=batch), limits))
        if len(tried) > 1 and tried[-1]["rate"] < LEAST_GAIN * tried[-2]["rate"]:
            break
    return max(tried, key=lambda result: result["rate"])


def ranking(side: Side, work: Work, limits: Limits) -> Result:
    """The fastest of the passes that start within the window."""
    side.build(work)
    passes: list[float] = []
    while sum(passes) < limits.window:
        started = perf_counter()
        side.rank()
        passes.append(perf_counter() - started)
    return {"seconds": min(passes)}


def _sampled_ndcg(side: Side) -> float:
    candidates = side.rows.candidates
    scores = side.score(side.rows.held_users, np.maximum(candidates, 0))
    ahead = (~(scores[:, 1:] < scores[:, :1]) & (candidates[:, 1:] >= 0)).sum(1)
    return float(np.mean((ahead < K) / np.log2(ahead + 2)))


def quality(side: Side, work: Work, limits: Limits) -> Result:
    """The time from building the model to the end of the first good enough epoch, less validation."""
    result: Result = {"epochs": 0, "ndcg": None, "reached": False, "curve": []}
    started, spent, done = perf_counter(), 0.0, 0
    first_step = math.inf

    def on_step(examples: int) -> None:
        nonlocal done, first_step
        now = perf_counter()
        first_step, done = min(first_step, now), done + examples
        steady = now - first_step
        left = steady * (_epoch_examples(side, work) / done - 1) if steady > SECONDS_TO_JUDGE else 0
        if spent + now - started + left > limits.cap:
            raise _StopError

    def on_epoch() -> None:
        nonlocal started, spent, done, first_step
        spent += perf_counter() - started
        ndcg = _sampled_ndcg(side)
        result.update(epochs=result["epochs"] + 1, ndcg=ndcg, reached=ndcg >= limits.target)
        result["curve"].append([spent, ndcg])
        if result["reached"]:
            raise _StopError
        started, done, first_step = perf_counter(), 0, math.inf

    side.build(work)
    with suppress(_StopError):
        side.train(on_step, on_epoch)
    return result | {"seconds": spent if result["reached"] else limits.cap}


MEASURES = {measure.__name__: measure for measure in (rate, best_batch, ranking, quality)}

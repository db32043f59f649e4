"""Trains candidates on the same rows, tunes the best, and orders them by validation."""

import importlib.util
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ncf_tf.api.recommender import Recommender
from ncf_tf.common.errors import SettingsError, TrainingError
from ncf_tf.common.progress import logger
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models import Model
from ncf_tf.training.loop import Session

RATES = (0.00025, 0.004)


def check_trials(trials: int) -> None:
    if trials and not importlib.util.find_spec("optuna"):
        raise SettingsError("--trials needs Optuna. Install it with: pip install optuna")


def untrained(like: Recommender, model: Model | None = None, **training: Any) -> Recommender:
    """A new recommender with the same settings, but for those given."""
    return Recommender(model or like.model, **like.training.model_dump() | training)


@dataclass
class Search:
    carved: ValidationSplit
    seed: int
    session: Callable[[Recommender], Session]
    """Gives each candidate a session with its own checkpoints."""
    scores: dict[str, float] = field(default_factory=dict)
    """Each model's full NDCG on validation, where there was a choice to make."""
    trials: list[dict[str, Any]] = field(default_factory=list)

    def run(
        self, candidates: Mapping[str, Recommender], minutes: float, trials: int
    ) -> dict[str, Recommender]:
        """Return trained copies of the candidates, best first. Trials get half of the time."""
        started = time.monotonic()
        trained = {name: untrained(candidate) for name, candidate in candidates.items()}
        for done, (name, candidate) in enumerate(trained.items()):
            session = replace(self.session(candidate), deadline=started + minutes * (30 if trials else 60))
            candidate.search(self.carved, self.seed, session.share(1 / (len(trained) - done)))
            if trials or len(trained) > 1:
                self.scores[name] = self._score(candidate, session)
        order = sorted(trained, key=lambda name: -self.scores.get(name, 0))
        if trials:
            trained[order[0]] = self._tune(order[0], trained[order[0]], trials, started + minutes * 60)
        return {name: trained[name] for name in order}

    def _score(self, candidate: Recommender, session: Session) -> float:
        return session.broadcast_from_chief(self.carved.full_ndcg(candidate.scores, candidate.training.k))

    def _tune(self, name: str, start: Recommender, trials: int, deadline: float) -> Recommender:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=self.seed, n_startup_trials=5)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        best = start
        for number in range(1, trials + 1):
            if self.session(start).broadcast_from_chief(time.monotonic() > deadline):
                logger.info("The time ran out after %d of %d trials.", number - 1, trials)
                break
            trial = study.ask()
            candidate = _suggest(start, trial)
            session = replace(self.session(candidate), deadline=deadline)
            try:
                score = self._score(candidate.search(self.carved, self.seed, session), session)
            except TrainingError as error:
                logger.info("Trial %d failed. %s", number, error)
                score = 0.0
            study.tell(trial, score)
            self.trials.append({"model": name, "settings": trial.params, "validation": score})
            logger.info("Trial %d of %s: %s gave %.4f on validation", number, name, trial.params, score)
            if score > self.scores[name]:
                best, self.scores[name] = candidate, score
        return best


def _suggest(start: Recommender, trial: Any) -> Recommender:
    settings = {}
    for key, (low, high) in start.model.search_space.items():
        suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        settings[key] = suggest(key, low, high, log=True)
    rate = {"base_rate": trial.suggest_float("base_rate", *RATES, log=True), "learning_rate": None}
    return untrained(start, start.model.changed(**settings), **rate)

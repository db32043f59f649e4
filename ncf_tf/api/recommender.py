"""Fits a model, goes on with new events, and saves and opens runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from ncf_tf.api.inference import Ids, Inference
from ncf_tf.common import files
from ncf_tf.common.errors import DataError, RunError, SettingsError
from ncf_tf.common.progress import logger
from ncf_tf.data import Interactions, as_ids, check_trainable, combine, scorable, with_catalogue
from ncf_tf.evaluation.affinity import affinity
from ncf_tf.evaluation.fallback import fallback_half_life
from ncf_tf.evaluation.validation import Horizon, ValidationSplit
from ncf_tf.models import Model, NeuralModel, State
from ncf_tf.models.neural import FittedNetwork
from ncf_tf.models.pretraining import fine_tuned
from ncf_tf.models.registry import describe, described
from ncf_tf.reading import load_catalogue
from ncf_tf.runs import folder as run_folder
from ncf_tf.runs import home
from ncf_tf.serving.admission import credentials, lead_over_popularity
from ncf_tf.training import board
from ncf_tf.training.loop import Context, Session
from ncf_tf.training.memory import require_memory

PROBED_USERS = 2_000
"""For the checks that guard publishing, which look for gross faults."""


class Recommender(Inference):
    """Fits a model, and then recommends, saves and exports.

    Args:
        model: A model's settings, such as `ncf_tf.NeuMF()` or `ncf_tf.EASE()`.
        preset: "paper" for the settings of the model's paper, where every rating counts as a like.
        **training: Such as `epochs`, `batch_size`, `learning_rate`, `k` and `allow_repeats`.

    Example:
        >>> model = ncf_tf.Recommender(ncf_tf.GMF(factors=32), epochs=10).fit(train)
        >>> model.recommend(["u1"], k=5)
    """

    def __init__(self, model: Model, preset: str | None = None, **training: Any) -> None:
        if not isinstance(model, Model):
            raise SettingsError(f"Pass a model's settings, such as ncf_tf.NeuMF(), not {model!r}.")
        self.model, self.training = model.resolve(preset, training)
        self.seed = 0
        self._papers = preset == "paper"
        self.metadata = {}

    def build(self, train: Interactions, seed: int = 0) -> "Recommender":
        """Make an untrained `network` for `train`, to look at or to train with Keras's own `fit`.

        Example:
            >>> ncf_tf.Recommender(ncf_tf.NeuMF()).build(train).network.summary()
        """
        if not isinstance(self.model, NeuralModel):
            raise SettingsError(f"{self.model.name} is not a network. Call fit.")
        self.seed, self.metadata = seed, {}
        self.fitted = self.model.untrained(_trainable(train), self.context(), Horizon())
        return self

    def fit(
        self,
        train: Interactions,
        seed: int = 0,
        session: Session | None = None,
        *,
        validation: Interactions | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **training: Any,
    ) -> "Recommender":
        """Learn `train` from the start or, for the result of `ncf_tf.fuse`, fine-tune.

        Args:
            train: What `ncf_tf.load` or `ncf_tf.split` returns.
            seed: For the validation rows, the starting weights and the sampling.
            session: Where training runs and reports, such as on several machines.
            validation: Events to choose epochs and settings on; they are never learned. By default some of
                `train` is held out for that, and learned afterwards.
            callbacks: Keras callbacks, for each stage of a neural model.
            **training: As for the constructor.
        """
        train = self.forgotten.removed_from(_log(train))
        train, self.seed = _trainable(train.for_papers() if self._papers else train), seed
        self.training = self.training.changed(**training)
        session, repeats = session or Session(), self.training.allow_repeats
        session = replace(session, callbacks=[*session.callbacks, *callbacks])
        split = ValidationSplit(train)
        if validation is not None:
            split = ValidationSplit.of(train, scorable(train, _log(validation), repeats), seed, repeats)
            if split.holdout is None:
                raise DataError("validation has no event of a known user and item that train lacks.")
        if self.metadata.get("fused") and isinstance(self.fitted, FittedNetwork):
            self.fitted = fine_tuned(self.fitted, split, self.context(session))
            return self
        if validation is None:
            split = ValidationSplit.from_log(train, seed, repeats)
        self.search(split, seed, session)
        holdout = split.holdout and split.holdout.sample(PROBED_USERS)
        lead = (
            lead_over_popularity(split.rows, self.fitted.own_scores, holdout, self.training.k)
            if holdout
            else None
        )
        self.metadata |= credentials(self.summary()["settings"], split.rows, lead)
        return self.continue_training(train, "with-validation", session)

    def search(self, split: ValidationSplit, seed: int, session: Session | None = None) -> "Recommender":
        """The first half of `fit`: learn `split.rows` from the start."""
        self.seed = seed
        require_memory(self.model, self.training, split.rows)
        if split.holdout is None:
            logger.info("The log is too small to spare validation rows, so there is no early stopping.")
        self.fitted = self.model.fit(split, self.context(session))
        self.metadata["fallback"] = fallback_half_life(split, self.training.k)
        # How personal true events look to this model, for judging a later extract.
        self.metadata["affinity"] = split.holdout and list(
            affinity(self.pair_scores, split.holdout.sample(PROBED_USERS))
        )
        return self

    def continue_training(
        self, log: Interactions, stage: str, session: Session | None = None
    ) -> "Recommender":
        """Go on for a short time with `log`, which holds the rows learned so far and more."""
        if len(log) > len(self.interactions):
            self.fitted = self.fitted.continued(log, stage, self.context(session))
        elif log.catalogue is not self.interactions.catalogue:
            self.fitted = self.fitted.carried_over(log, self.context(session))
        return self

    def update(
        self, events: Interactions | None = None, items: str | Path | pd.DataFrame | None = None
    ) -> "Recommender":
        """Learn new events, users and items included. Unlike `ncf-tf update`, this has no gate.

        Args:
            events: What `ncf_tf.load` returns.
            items: A table that adds items to the catalogue, or changes them. It needs no training.

        Example:
            >>> model.update(ncf_tf.load("yesterday.csv"), items="launched_today.csv")
        """
        log = self.interactions
        if items is not None:
            log = with_catalogue(log, load_catalogue(items, log))
        if events is not None:
            log = combine(log, self.forgotten.removed_from(_log(events))).whole
        return self.continue_training(log, f"update-{len(self.records)}")

    def forget(self, users: Ids) -> "Recommender":
        """Erase these users' events, ids and vectors, and ignore those events in later updates.

        This changes no file: `ncf-tf forget` erases them from a saved run and its exports too.

        Example:
            >>> model.forget(["C17"]).save("runs/shop", overwrite=True)
        """
        log = self.interactions
        erased = as_ids(users, log.user_ids)
        gone = log.user_ids.isin(erased)[log.users]
        if gone.any():
            rest = log.drop(gone, "by erased users")
            if len(rest.user_ids) < 2 or len(rest.item_ids) < 2 or not rest.liked.any():
                raise DataError("No model would be left without these users. Delete the run and its exports.")
            self.fitted = self.fitted.carried_over(rest, self.context())
        self.forgotten = self.forgotten.including(erased, log)
        return self

    def context(self, session: Session | None = None) -> Context:
        return Context(self.training, self.seed, replace(session or Session(), label=self.model.name))

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run into `folder`, which must be new or empty unless `overwrite` is given.

        Example:
            >>> model.save("runs/shop")
            >>> ncf_tf.Recommender.load("runs/shop")
        """
        folder, state = Path(folder), self.state()
        run_folder.check_ours(folder)
        with run_folder.locked(folder):
            if not overwrite and (
                run_folder.is_finished(folder) or (folder / run_folder.UNFINISHED).exists()
            ):
                raise RunError(f"{folder} already holds a run. Name another folder, or pass overwrite=True.")
            with run_folder.saving(folder, state):
                pass
            for stale in (run_folder.REPORT, run_folder.UNFINISHED):
                files.discard(folder / stale)
            home.mark_original(folder)
            self.write_results(folder, self.summary())

    def state(self) -> run_folder.State:
        learned, arrays = self.fitted.state()
        about = {"training": self.training.model_dump(), "seed": self.seed, "facts": self.metadata}
        policy = run_folder.Policy(self.rules, self.forgotten)
        return run_folder.State(
            describe(self.model) | about | dict(learned), arrays, self.interactions, policy
        )

    def summary(self) -> dict[str, Any]:
        """The part of metrics.json that needs no test rows."""
        settings = {**self.model.model_dump(mode="json"), **self.training.model_dump(), **self.fitted.chosen}
        return {
            "model": self.model.name,
            "settings": settings | {"seed": self.seed},
            "data": self.interactions.summary(),
            "epochs": list(self.records),
            **self.fitted.findings,
        }

    def write_results(self, folder: Path, metrics: Mapping[str, Any]) -> None:
        """Write metrics.json and the TensorBoard logs."""
        files.write_text(folder / run_folder.METRICS, run_folder.to_json(metrics))
        log = self.interactions
        shown = np.argsort(-log.histories.popularity, kind="stable")[: board.PROJECTOR_ITEMS]
        labels = [log.titles.get(item, item) for item in log.item_ids[shown]]
        with files.replacing(folder / run_folder.BOARD) as path:
            vectors = self.fitted.scorer.item_vectors()
            board.write_run(path, metrics, None if vectors is None else vectors[shown], labels)
            files.discard(folder / run_folder.BOARD)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "Recommender":
        """Open a run. Only JSON, arrays and Parquet are read, so nothing in it is executed.

        The class of a model of your own must have been defined or imported already.
        """
        about, arrays, log, policy = run_folder.read(Path(folder))
        try:
            loaded = cls(described(about), **about["training"])
            loaded.seed, loaded.metadata = about["seed"], about["facts"]
            loaded.rules, loaded.forgotten = policy
            loaded.fitted = loaded.model.restore(State(about, arrays), log, loaded.context())
        except (KeyError, ValueError, TypeError) as error:
            raise RunError(
                f"The run in {folder} is damaged: its settings and weights disagree ({error})."
            ) from error
        return loaded


def _log(events: Interactions) -> Interactions:
    if not isinstance(events, Interactions):
        raise DataError(f"Pass what ncf_tf.load returns, not a {type(events).__name__}.")
    return events


def _trainable(train: Interactions) -> Interactions:
    train = _log(train).for_training()
    check_trainable(train)
    return train

"""A model, its training settings and what it has learned, behind a few calls."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from ncf_tf.api.validation import ValidationSplit, papers_protocol
from ncf_tf.common import files
from ncf_tf.common.arrays import Floats, Ints
from ncf_tf.common.errors import DataError, RunError, SettingsError, TrainingError
from ncf_tf.data import Interactions, as_ids, check_trainable, combine, scorable
from ncf_tf.evaluation import Holdout, rank_full, rank_sampled
from ncf_tf.models import Model, model_named
from ncf_tf.models.scoring import Scoring
from ncf_tf.runs import folder as run_folder
from ncf_tf.serving import tables
from ncf_tf.serving.admission import Candidate, credentials
from ncf_tf.serving.publish import publish
from ncf_tf.serving.ranker import Ranker
from ncf_tf.serving.reasons import reasons
from ncf_tf.serving.visitors import fit_visitors
from ncf_tf.training import board
from ncf_tf.training.fusion import trainer_for
from ncf_tf.training.loop import Session
from ncf_tf.training.settings import resolve
from ncf_tf.training.storage import restored, stored
from ncf_tf.training.trainer import Trained, Trainer

Ids = Iterable[Any] | str | int
VISITORS = "visitors/"


class Recommender:
    """Trains `model`, then recommends, saves and exports. Keywords are fields of `Training`."""

    def __init__(self, model: Model, preset: str | None = None, **training: Any) -> None:
        if not isinstance(model, Model):
            raise SettingsError(f"Pass a model's settings, such as ncf_tf.NeuMF(), not {model!r}.")
        self.model, self.training = resolve(model, preset, training)
        self.seed = 0
        self.metadata: dict[str, Any] = {}
        """Saved with the run, for later jobs."""
        self._trained: Trained | None = None

    def fit(
        self, train: Interactions, seed: int = 0, session: Session | None = None, **training: Any
    ) -> "Recommender":
        """Choose the epochs on validation rows held out of `train`, then learn those rows too."""
        if not isinstance(train, Interactions):
            raise DataError(f"fit takes what ncf_tf.load returns, not a {type(train).__name__}.")
        train = train.for_training()
        check_trainable(train)
        self.training = self.training.changed(**training)
        carved = ValidationSplit.from_log(train, seed, self.training.allow_repeats)
        self.search(carved, seed, session)
        self.metadata |= credentials(self.summary()["settings"], carved.rows, self.scores, carved.holdout)
        return self.continue_training(train, "with-validation", session)

    def search(self, carved: ValidationSplit, seed: int, session: Session | None = None) -> "Recommender":
        """The first half of `fit`: train from the start on the carved rows."""
        self.seed = seed
        self.trained = self._trainer(session).train(
            carved.rows, carved.validation(self.model, self.training.k)
        )
        self.metadata["affinity"] = carved.affinity(self.scoring)
        return self

    def continue_training(
        self, log: Interactions, stage: str, session: Session | None = None
    ) -> "Recommender":
        """Go on for a short time with `log`, which holds the rows learned so far and more."""
        if len(log) > len(self.interactions):
            self.trained = self._trainer(session).go_on(self.trained, log, stage)
        return self

    def update(self, events: Interactions) -> "Recommender":
        """Learn new events, users and items included. Unlike `ncf-tf update`, this has no gate."""
        return self.continue_training(
            combine(self.interactions, events).whole, f"update-{len(self.trained.records)}"
        )

    def _trainer(self, session: Session | None) -> Trainer:
        return trainer_for(
            self.model, self.training, self.seed, replace(session or Session(), label=self.model.name)
        )

    @property
    def trained(self) -> Trained:
        if self._trained is None:
            raise TrainingError("This recommender has learned nothing yet. Call fit first.")
        return self._trained

    @trained.setter
    def trained(self, trained: Trained) -> None:
        self._trained = trained
        for derived in ("scoring", "ranker", "_visitors"):
            self.__dict__.pop(derived, None)

    @property
    def interactions(self) -> Interactions:
        """The events that it has learned from."""
        return self.trained.log

    def scores(self, users: Ints) -> Floats:
        """User rows [B] -> raw scores [B, items]."""
        return self.scoring.scores(users)

    def pair_scores(self, users: Ints, items: Ints) -> Floats:
        """User rows [B] and item rows [B, G] -> raw scores [B, G]."""
        return self.scoring.pair_scores(users, items)

    @property
    def network(self) -> keras.Model:
        return self.trained.graph.network

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(self.trained.graph, self.interactions.histories)

    @cached_property
    def _visitors(self) -> Mapping[str, Floats]:
        return {} if self.trained.graph.reads_history else fit_visitors(self.scoring)

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(
            self.model, self.scoring, self.interactions, self._visitors, self.training.allow_repeats
        )

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: Ids | None = None,
        allow: Ids | None = None,
        deny: Ids = (),
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the columns user_id, item_id, rank, score and source.

        `history`, oldest first, adds to each user's own; with no `users` it is a new visitor's.
        `explain` adds `because`: the user's own items that raise each score most.
        """
        if users is None and history is None:
            raise SettingsError("Name users, or give a history. For every user, call recommend_all.")
        asked = [""] if users is None else self._users(users)
        recent = [] if history is None else self._items(history)
        if explain and not self.trained.graph.reads_history:
            raise SettingsError(
                f"{self.model.name} does not read histories, so it cannot explain. Use history or dmf."
            )
        table = pd.concat(self._lists(asked, k, recent, allow, deny), ignore_index=True)
        if explain:
            table["because"] = reasons(self.ranker, self.scoring, self.interactions.item_ids, table, recent)
        return table

    def recommend_all(
        self, k: int = 10, *, allow: Ids | None = None, deny: Ids = ()
    ) -> Iterator[pd.DataFrame]:
        """Yield every known user's list, a block of users at a time."""
        return self._lists(self.interactions.user_ids.tolist(), k, [], allow, deny)

    def _lists(
        self, users: list[str], k: int, history: list[str], allow: Ids | None, deny: Ids
    ) -> Iterator[pd.DataFrame]:
        allowed = None if allow is None else self._items(allow)
        return tables.recommendations(self.ranker, users, k, history, allowed, self._items(deny))

    def _users(self, values: Ids) -> list[str]:
        return as_ids(values, self.interactions.user_ids)

    def _items(self, values: Ids) -> list[str]:
        return as_ids(values, self.interactions.item_ids)

    def similar(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """Return the columns similar_to, item_id, rank and score, a cosine. An unknown item has no rows."""
        return tables.similar_items(self.ranker, self._items(items), k)

    def score(self, users: Ids, items: Ids) -> pd.DataFrame:
        """Return the columns user_id, item_id, score and known, a row for each pair."""
        return tables.scores(self.ranker, self._users(users), self._items(items))

    def export(self, base: str | PathLike[str], keep: int | None = None, force: bool = False) -> Path:
        """Publish the next SavedModel version under `base`, and return its folder.

        Args:
            base: TensorFlow Serving's base path.
            keep: Remove all but this many of the newest versions of this data.
            force: Publish even if `base` serves other data, or this model is plainly unfit to replace
                the live one. Otherwise that raises `RefusedError`.

        Example:
            model.export("saved_models/shop", keep=5)
        """
        candidate = Candidate.of(self.model.name, self.interactions, self.scores, self.metadata)
        return publish(self.ranker, self.interactions, Path(base), candidate, keep, force)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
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
            self.write_results(folder, self.summary())

    def state(self) -> run_folder.State:
        learned, arrays = stored(self.model, self.trained)
        about = {
            "model": self.model.name,
            "settings": self.model.model_dump(),
            "training": self.training.model_dump(),
            "seed": self.seed,
            "facts": self.metadata,
            **learned,
        }
        arrays |= {VISITORS + name: a for name, a in self._visitors.items()}
        return run_folder.State(about, arrays, self.interactions)

    def summary(self) -> dict[str, Any]:
        """The part of metrics.json that needs no test rows."""
        return {
            "model": self.model.name,
            "settings": {**self.model.model_dump(), **self.training.model_dump(), "seed": self.seed},
            "data": self.interactions.summary(),
            "epochs": list(self.trained.records),
        }

    def write_results(self, folder: Path, metrics: Mapping[str, Any]) -> None:
        """Write metrics.json and the TensorBoard logs."""
        files.write_text(folder / run_folder.METRICS, run_folder.to_json(metrics))
        log = self.interactions
        shown = np.argsort(-log.histories.popularity, kind="stable")[: board.PROJECTOR_ITEMS]
        labels = [log.titles.get(item, item) for item in log.item_ids[shown]]
        with files.replacing(folder / run_folder.BOARD) as path:
            board.write_run(path, metrics, self.scoring.items[0].numpy()[shown], labels)
            files.discard(folder / run_folder.BOARD)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "Recommender":
        """Open a run. Only JSON, arrays and Parquet are read, so nothing in it is executed."""
        about, arrays, log = run_folder.read(Path(folder))
        try:
            loaded = cls(model_named(about["model"], **about["settings"]), **about["training"])
            loaded.seed, loaded.metadata = about["seed"], about["facts"]
            loaded.trained = restored(loaded.model, about, arrays, log, loaded.training.allow_repeats)
        except (KeyError, ValueError, TypeError) as error:
            raise RunError(
                f"The run in {folder} is damaged: its settings and weights disagree ({error})."
            ) from error
        loaded._visitors = {n.removeprefix(VISITORS): a for n, a in arrays.items() if n.startswith(VISITORS)}
        return loaded


def evaluate(model: Recommender, test: Interactions, k: int = 10) -> dict[str, Any]:
    """Return `full` metrics, `sampled` ones under the papers' protocol, and who was `evaluated`."""
    train = model.interactions
    sampled = papers_protocol(train) or bool(test.negatives)
    repeats = model.training.allow_repeats
    holdout = Holdout.build(
        train, scorable(train, test, repeats), allow_repeats=repeats, sampled=sampled, seed=model.seed
    )
    require_users(holdout)
    results: dict[str, Any] = {"full": rank_full(model.scores, holdout, k).means()}
    if sampled:
        results["sampled"] = rank_sampled(model.pair_scores, holdout, k).means()
    return results | {"evaluated": {"users": len(holdout), "skipped": holdout.skipped}}


def require_users(holdout: Holdout) -> None:
    if not len(holdout):
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in holdout.skipped.items())
        raise DataError(f"No user can be evaluated ({reasons}). Give events that the model has not learned.")

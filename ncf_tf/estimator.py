"""Fits a model, and goes on with new events, new items and erasures. Nothing here writes a file."""

import copy
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import keras
import pandas as pd

from ncf_tf.arrays import NONE
from ncf_tf.data import Interactions, as_ids, check_trainable, combine, scorable
from ncf_tf.data.combining import Combined, check_columns, under_catalogue
from ncf_tf.data.interactions import as_log, summary_lines
from ncf_tf.data.shop import Shop
from ncf_tf.errors import DataError, NoEventsError, SettingsError
from ncf_tf.evaluation.validation import ValidationSplit, ValidationStats
from ncf_tf.models.attributes import attributes_l2
from ncf_tf.models.base import Model, describe, described, require_memory
from ncf_tf.models.departures import beside_paper
from ncf_tf.models.ncf import NeuMF
from ncf_tf.models.neural import NeuralModel, NeuralScorer
from ncf_tf.models.popularity import fallback_half_life, lead_over_popularity
from ncf_tf.models.scorer import State
from ncf_tf.progress import logger
from ncf_tf.reading import load
from ncf_tf.reading.loading import CATALOGUE_OPTIONS, Source, with_tables
from ncf_tf.serving.inference import Facts, Ids, Inference
from ncf_tf.training.loop import Record
from ncf_tf.training.one_training import OneTraining
from ncf_tf.training.session import Session, Training

Events = Interactions | Source | Sequence[Source]
Items = str | Path | pd.DataFrame


class Estimator(Inference):
    """The part of `Recommender` that learns."""

    start: NeuralScorer | None = None
    """Fused weights, which `fit` fine-tunes where it would otherwise begin afresh."""
    run_folder: Path | None = None
    """The run that it was loaded from or last saved in."""
    export_folders: tuple[Path, ...] = ()
    """Where it has been exported. A run that it is saved in remembers them."""

    def __init__(self, model: Model, preset: str | None = None, **training: Any) -> None:
        if not isinstance(model, Model):
            raise SettingsError(f"Pass a model's settings, such as ncf_tf.NeuMF(), not {model!r}.")
        self.model, self.seed, self.facts, self.shop = model, 0, Facts(), Shop()
        self.preset: str | None = None
        self.options: dict[str, Any] = {}
        self._configure(preset, **training)

    def _configure(self, preset: str | None = None, **training: Any) -> None:
        """The preset and the options are kept as they were given, so that others can be laid over them."""
        options, preset = self.options | training, preset or self.preset
        self.model, self.training = self.model.resolve(preset, options)
        self.options, self.preset = options, preset
        in_effect = self.model.training_settings - self.model.idle_settings(self.training).keys()
        if idle := ", ".join(name for name in training if name not in in_effect):
            logger.warning("%s has no use for %s.", self.model.name, idle)

    def with_settings(self, model: Model | None = None, **training: Any) -> Self:
        """A copy with another model's settings, or with these laid over its own."""
        other = copy.copy(self)
        if model:
            other.model, other.start = model, None
        other._configure(**training)
        return other

    def session(self, given: Session | None = None) -> Session:
        """Its own settings and seed, to run where `given` says."""
        return (given or Session()).but(**self.training.model_dump(), seed=self.seed, label=self.model.name)

    def training_rows(self, train: Interactions) -> Interactions:
        """What it would learn from: no erased user's events and, under the preset, no dislikes."""
        train = self.shop.forgotten.removed_from(as_log(train))
        train = (train.for_papers() if self.preset else train).for_training()
        check_trainable(train)
        return train

    def build(self, train: Interactions, seed: int = 0) -> Self:
        """Make an untrained `network` for `train`, to look at or to train with Keras's own `fit`.

        Example:
            >>> ncf_tf.Recommender(ncf_tf.NeuMF()).build(train).network.summary()
        """
        if not isinstance(self.model, NeuralModel):
            raise SettingsError(f"{self.model.name} is not a network. Call fit.")
        self.seed, self.facts, self.start = seed, Facts(), None
        self.scorer = self.model.untrained(self.training_rows(train), self.session(), ValidationStats())
        return self.keep_shop()

    def fit(
        self,
        train: Interactions,
        seed: int = 0,
        session: Session | None = None,
        *,
        validation: Interactions | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **training: Any,
    ) -> Self:
        """Learn `train` from the start or, for the result of `ncf_tf.fuse`, fine-tune.

        Args:
            train: What `ncf_tf.load` or `ncf_tf.split` returns.
            seed: For the validation rows, the starting weights and the sampling.
            session: Where training runs and reports, such as on several machines.
            validation: Events to choose epochs and settings on; they are never learned. By default some of
                `train` is held out for that, and learned afterwards.
            callbacks: Keras callbacks. They see a neural model's stages as one training.
            **training: As for the constructor.

        Example:
            >>> ncf_tf.Recommender(ncf_tf.GMF()).fit(train, seed=1, epochs=10)
        """
        if "validation_data" in training:
            raise SettingsError("Give validation events as validation=. validation_data is for Keras's fit.")
        session = session or Session()
        seed = seed or session.seed
        self._configure(**session.model_dump(exclude_unset=True) | training)
        train, repeats = self.training_rows(train), self.training.allow_repeats
        story = OneTraining([*session.callbacks, *keras.tree.flatten(callbacks)])
        session = session.but(callbacks=story.for_stages)
        if validation is None:
            # Fused halves have learned any rows that could be held out.
            split = ValidationSplit(train) if self.start else ValidationSplit.from_log(train, seed, repeats)
        else:
            split = ValidationSplit.of(train, scorable(train, as_log(validation), repeats), seed, repeats)
            if split.holdout is None:
                raise DataError("validation has no event of a known user and item that train lacks.")
        self.fit_split(split, seed, session)
        lead = lead_over_popularity(split, self.scorer.user_scores, self.training.k)
        self.facts = replace(self.facts, lead_over_popularity=lead)
        self.fit_more(train, "with-validation", session)
        story.end(self.scorer.graph)
        return self.keep_shop()

    def fit_split(self, split: ValidationSplit, seed: int, session: Session | None = None) -> Self:
        """The first half of `fit`: learn `split.rows`, and make every choice on its holdout."""
        self.seed = seed
        session = self.session(session)
        require_memory(self.model, self.training, split.rows)
        self.model.check(split.rows, self.training)
        if self.start and isinstance(self.model, NeuMF):
            fused = self.start.resize(split.rows, session)
            self.model.fine_tune(fused, self.model.name, session, self.model.validation_holdout(split))
            self.scorer = self.start = fused
        else:
            if split.holdout is None:
                logger.info("The log is too small to spare validation rows, so there is no early stopping.")
            self.scorer = self.model.fit(split, session)
        half_life = fallback_half_life(split, self.training.k)
        l2 = None if self.preset else attributes_l2(split.rows, half_life, self.training.k)
        self.facts = Facts(fallback=half_life, attributes_l2=l2)
        return self

    def keep_shop(self) -> Self:
        """A new fit brings its log's catalogue. The earlier one counts only where rules may need it."""
        earlier, self.shop = self.shop, replace(self.shop, catalogue=self.interactions.catalogue)
        if self.rules:
            self._obey(earlier).rules.check(self.interactions)
        return self

    def fit_more(self, log: Interactions, stage: str, session: Session | None = None) -> Self:
        """Go on for a short time with `log`, which holds the rows learned so far and more."""
        scorer = self.scorer  # Even with nothing to learn, an edited network gets its new revision here.
        if len(log) > len(self.interactions):
            self.scorer = scorer.fit_more(log, stage, self.session(session))
            self.facts = replace(self.facts, revision=uuid.uuid4().hex)
        elif len(log) < len(self.interactions) or not log.has_tables_of(self.interactions):
            self.scorer = scorer.resize(log, self.session(session))
        return self

    def update(
        self, events: Events | None = None, items: Items | None = None, user_features: Items | None = None
    ) -> Self:
        """Learn new events, users and items included. Unlike `Run.update`, this has no gate.

        Args:
            events: What `ncf_tf.load` returns, or what it takes. That is read as the training log was.
            items: A table that adds items to the catalogue, or changes them. It needs no training.
            user_features: The same for the table of users.

        Example:
            >>> model.update("yesterday.csv", items="launched_today.csv")
        """
        whole, added = self.extended(events, items, user_features)
        self.rules.check(whole)
        return self.fit_update(whole).record_update(added)

    def extended(
        self, events: Events | None, items: Items | None, users: Items | None = None, **reading: Any
    ) -> Combined:
        """Its log with these events and tables, and the events that are new. `reading` is for `load`."""
        log = under_catalogue(self.interactions, self.shop.catalogue)
        if items is not None or users is not None:
            log = self.shop.forgotten.removed_from(with_tables(log, items, users, reading))
            reading = {name: value for name, value in reading.items() if name not in CATALOGUE_OPTIONS}
        if events is None:
            return Combined(log, log.take(NONE))
        if not isinstance(events, Interactions):
            try:
                events = load(events, like=log, **reading)
            except NoEventsError as error:
                logger.info("%s", error)
                return Combined(log, log.take(NONE))
            logger.info("%s", "\n".join(summary_lines(events.summary())))
        check_columns(log, events)
        whole, added = combine(log, kept := self.shop.forgotten.removed_from(events))
        if len(kept) < len(events):
            logger.info("Left out: %d events of erased users.", len(events) - len(kept))
        return Combined(whole, replace(added, origin=replace(added.origin, name=events.origin.name)))

    def fit_update(self, log: Interactions, session: Session | None = None) -> Self:
        """Go on with a log from `extended`."""
        if log.attributes is not self.interactions.attributes and not self.preset:
            l2 = attributes_l2(log, self.facts.fallback, self.training.k)
            self.facts = replace(self.facts, attributes_l2=l2)
        self.fit_more(log, f"update-{len(self.facts.updates) + 1}", session)
        self.shop = replace(self.shop, catalogue=log.catalogue)
        return self

    def record_update(self, added: Interactions, **more: Any) -> Self:
        """Add to `updates` in metrics.json."""
        entry = {"data": added.origin.name if len(added) else "a table", "new_events": len(added)}
        entry["time"] = datetime.now(UTC).isoformat(timespec="seconds")
        self.facts = replace(self.facts, updates=[*self.facts.updates, entry | more])
        return self

    def forget(self, users: Ids) -> Self:
        """Erase these users' events, ids, attributes and vectors, and ignore those events from now on.

        This changes no file. Saving the model in its run erases them there and from the run's exports.

        Example:
            >>> model.forget(["C17"]).save("runs/shop", overwrite=True)
        """
        log = self.interactions
        return self._obey(Shop(forgotten=self.shop.forgotten.including(as_ids(users, log.all_user_ids), log)))

    def under(self, shop: Shop) -> Self:
        """A copy that also keeps to these rules, this catalogue and these erasures."""
        return copy.copy(self)._obey(shop)

    def _obey(self, other: Shop) -> Self:
        shop = self.shop.merged(other, len(self.interactions))
        log = under_catalogue(self.interactions, shop.catalogue)
        if shop.forgotten != self.shop.forgotten:
            log = shop.forgotten.removed_from(log.with_fixed_scale())
            if len(log.user_ids) < 2 or len(log.item_ids) < 2 or not log.liked.any():
                raise DataError("No model would be left without these users. Delete the run and its exports.")
        self.fit_more(log, "resized")
        self.shop = shop
        return self

    @property
    def job_records(self) -> list[Record]:
        """Its own epochs, and those of the models that it was compared with."""
        return [*self.records, *self.facts.test.get("epochs", ())]

    def summary(self) -> dict[str, Any]:
        """What metrics.json holds."""
        settings = {**self.model.model_dump(mode="json"), **self.training.model_dump(), **self.scorer.chosen}
        return {
            "model": self.model.name,
            "model_version": self.facts.revision,
            "settings": settings | {"seed": self.seed},
            "data": self.interactions.summary(),
            **self.facts.test,
            "paper": beside_paper(
                self.model, self.training, self.scorer.chosen, self.interactions, self.facts.test
            ),
            "epochs": [
                {key: x for key, x in each.items() if key != "histograms"} for each in self.job_records
            ],
            **self.scorer.findings,
            "updates": list(self.facts.updates),
        }

    def state(self) -> State:
        """All that `restore` needs but the log and the shop."""
        learned, arrays = self.scorer.state()
        about = {"training": self.training.model_dump(), "preset": self.preset, "seed": self.seed}
        return State(describe(self.model) | about | {"facts": asdict(self.facts), **learned}, arrays)

    @classmethod
    def restore(cls, about: Mapping[str, Any], arrays: Any, log: Interactions, shop: Shop) -> Self:
        """Undo `state`."""
        self = cls(described(about))
        self.options, self.training = about["training"], Training(**about["training"])
        self.preset, self.seed, self.facts = about["preset"], about["seed"], Facts(**about["facts"])
        self.scorer, self.shop = self.model.restore(State(about, arrays), log, self.session()), shop
        return self

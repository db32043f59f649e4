"""Models that are a Keras graph: how they are fitted, continued, saved and restored."""

import gc
import zlib
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import keras
import tensorflow as tf

from ncf_tf import constants
from ncf_tf.arrays import NONE, Floats, Ints, prefixed, under
from ncf_tf.data import Interactions
from ncf_tf.evaluation.validation import Horizon, ValidationSplit
from ncf_tf.models.base import Fitted, Model, State
from ncf_tf.networks import losses
from ncf_tf.networks.network import Batch, Network, forward
from ncf_tf.networks.towers import Towers
from ncf_tf.sampling.base import Sampler, Sampling
from ncf_tf.sampling.negatives import SampledNegatives
from ncf_tf.scoring.known_users import KnownUsers
from ncf_tf.scoring.network import NetworkScorer
from ncf_tf.scoring.visitors import Visitors
from ncf_tf.training import warm_start
from ncf_tf.training.loop import Context, Record, Stage, Validator
from ncf_tf.training.memory import network_bytes
from ncf_tf.training.settings import Training

WIDE_HEAD, MANY_ITEMS = 32, 4_000
"""Beyond both, ranking every item would cost more than the epoch that is being judged."""
VALIDATION_NEGATIVES = 499
"""What is ranked in their place."""
MANY_IDS = 10_000
VISITORS = "visitors/"


class NeuralModel(Model):
    """Subclass this for a network of your own. Its fields are its settings, and only `build` is required.

    Example:
        >>> class MF(ncf_tf.NeuralModel):
        ...     factors: int = 32
        ...
        ...     def build(self, users, items):
        ...         user = keras.Input((), dtype="int32", name="user")
        ...         item = keras.Input((), dtype="int32", name="item")
        ...         p = keras.layers.Embedding(users, self.factors)(user)
        ...         q = keras.layers.Embedding(items, self.factors)(item)
        ...         return keras.Model({"user": user, "item": item}, keras.layers.Dot(1)([p, q]))
    """

    @abstractmethod
    def build(self, users: int, items: int) -> keras.Model:
        """Return a fresh functional graph for this many users and items. Its output is a logit."""

    def build_options(self, interactions: Interactions, training: Training) -> Mapping[str, Any]:
        """Further keywords for `build`."""
        return {}

    def given_weights(self, interactions: Interactions) -> Mapping[str, Floats]:
        """By name, weights that hold facts about the log and are never trained."""
        return {}

    @property
    def sampler(self) -> type[Sampler]:
        """What it learns from: `SampledNegatives`, `HiddenItems` or `NextItems`."""
        return SampledNegatives

    @property
    def usual_negatives(self) -> int:
        """For each positive, unless the training settings say."""
        return 4

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        """Return the loss summed over one of the sampler's batches. The loop adds layers' regularisers."""
        return losses.binary_cross_entropy(forward(graph, batch), batch["weight"])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map the graph's output into [0, 1], keeping its order."""
        return tf.sigmoid(scores)

    def untrained(self, log: Interactions, context: Context, horizon: Horizon) -> "FittedNetwork":
        """A network for `log` with its starting weights."""
        users, items = len(log.user_ids), len(log.item_ids)
        if users + items > MANY_IDS:
            gc.collect()  # An earlier stage's tables are held in reference cycles.
        build = partial(self.build, **self.build_options(log, context.training))
        seed = zlib.crc32(f"{context.seed} {self.name}".encode())
        return FittedNetwork(self, Network(build, users, items, seed, self.given_weights(log)), log, horizon)

    def fit(self, split: ValidationSplit, context: Context) -> "FittedNetwork":
        return self.from_scratch(self.affordable(split), context)

    @property
    def has_wide_head(self) -> bool:
        return Towers(Network(self.build, 1, 1, 0).graph).pair_width > WIDE_HEAD

    def affordable(self, split: ValidationSplit) -> ValidationSplit:
        """The same split, with sampled negatives if this model would take too long to rank every item."""
        holdout = split.holdout
        if holdout is None or holdout.negatives is not None or holdout.n_items <= MANY_ITEMS:
            return split
        if not self.has_wide_head:
            return split
        return replace(split, holdout=holdout.with_negatives(VALIDATION_NEGATIVES))

    def from_scratch(self, split: ValidationSplit, context: Context) -> "FittedNetwork":
        """Train until validation stops improving or, with no validation rows, for a fixed time."""
        fitted = self.untrained(split.rows, context, split.horizon)
        stage = fitted.stage(self.name, context)
        if validator := fitted.validator(split, context.training.k):
            progress = stage.converge(validator)
        else:
            progress = stage.anneal(min(context.training.epochs, constants.UNVALIDATED_EPOCHS))
        return replace(fitted, records=tuple(progress.records), epochs_needed=progress.best_epoch)

    def restore(self, state: State, interactions: Interactions, context: Context) -> "FittedNetwork":
        about, arrays = state
        fitted = self.untrained(interactions, context, Horizon(**about["horizon"]))
        fitted.network.assign(arrays)
        fitted.records, fitted.epochs_needed = tuple(about["epochs"]), about["epochs_needed"]
        fitted.visitors = Visitors(**under(VISITORS, arrays)) if VISITORS + "table" in arrays else None
        return fitted

    def memory_needed(self, interactions: Interactions, training: Training) -> int:
        asked = Sampling(training.negatives or self.usual_negatives, training.batch_size)
        return network_bytes(Network(self.build, 1, 1, 0), interactions, self.sampler, asked)


@dataclass(eq=False)
class FittedNetwork(Fitted):
    model: NeuralModel
    network: Network
    interactions: Interactions
    horizon: Horizon
    records: tuple[Record, ...] = ()
    epochs_needed: int = 1
    """The most epochs that a stage took to reach its best."""
    visitors: Visitors | None = None
    """A saved regression, which need not be fitted again."""

    def __post_init__(self) -> None:
        self._scorer: NetworkScorer | None = None
        self._checksum: int | None = None
        self._edited = False

    def lend(self) -> keras.Model:
        """The graph, for code that may change its weights. From now on, scores follow such changes."""
        if self._checksum is None:
            self._checksum = self.network.checksum()
        return self.network.graph

    def edited(self) -> bool:
        """Whether the weights have been changed from outside."""
        if self._checksum is not None and self._checksum != (now := self.network.checksum()):
            self._checksum, self._edited, self._scorer, self.visitors = now, True, None, None
        return self._edited

    @property
    def scorer(self) -> NetworkScorer:
        self.edited()
        if self._scorer is None:
            self._scorer = NetworkScorer(self.network, self.interactions.histories, self.model.prediction)
            if self.visitors:
                self._scorer.visitors = self.visitors
        return self._scorer

    def state(self) -> State:
        about = {
            "epochs": self.records,
            "epochs_needed": self.epochs_needed,
            "horizon": self.horizon._asdict(),
        }
        regression = self.scorer.visitors
        return State(
            about, self.network.values() | prefixed(VISITORS, regression.arrays() if regression else {})
        )

    def stage(
        self,
        name: str,
        context: Context,
        optimizer: Literal["adam", "sgd"] = "adam",
        rate_share: float = 1,
        oversampled: Ints = NONE,
    ) -> Stage:
        """A stage that trains this network in place, on its own events."""
        model, training = self.model, context.training
        negatives = training.negatives or model.usual_negatives
        asked = Sampling(
            negatives,
            training.batch_size,
            self.network.inputs,
            training.allow_repeats,
            self.horizon.is_future,  # The future never begins in the middle of a basket.
            oversampled,
        )
        sampler = model.sampler(self.interactions, asked)
        # Adam's rate grows with the square root of the batch size, and SGD's in proportion.
        scale = sampler.rate_scale ** (2 if optimizer == "sgd" else 1)
        rate = (training.learning_rate or training.base_rate * scale) * rate_share
        return Stage(model.name, name, self.network, model.total_loss, sampler, optimizer, rate, context)

    def validator(self, split: ValidationSplit, k: int) -> Validator | None:
        if split.holdout is None:
            return None
        scorer = NetworkScorer(self.network, self.interactions.histories, self.model.prediction)
        users = KnownUsers(scorer, self.interactions.histories)

        def measure() -> dict[str, float]:
            scorer.refresh()
            return split.metrics(users.scores, users.pair_scores, k)

        return Validator("full" if split.holdout.negatives is None else "sampled", measure)

    def grown(self, interactions: Interactions, context: Context) -> "FittedNetwork":
        """A copy with rows for the new users and items of `interactions`, which it has yet to learn."""
        grown = self.model.untrained(interactions, context, self.horizon)
        warm_start.copy_weights(self.network, self.interactions, grown.network, interactions)
        return replace(grown, records=self.records, epochs_needed=self.epochs_needed)

    def carried_over(self, interactions: Interactions, context: Context) -> "FittedNetwork":
        return self.grown(interactions, context)

    def continued(self, interactions: Interactions, stage: str, context: Context) -> "FittedNetwork":
        """Go over all rows for a short time, the new ones more often. SGD would barely move a new row."""
        training, grown = context.training, self.grown(interactions, context)
        is_new = warm_start.new_pairs(self.interactions, interactions)
        newest = training.recency and warm_start.are_newest(self.interactions, interactions, is_new)
        oversampled: Ints = NONE
        if newest or self.model.sampler.catches_up:
            oversampled = warm_start.oversampled_pairs(interactions, is_new, newest, self.horizon)
        added = len(interactions) - len(self.interactions)
        # Averaging saves about half of the epochs, and a continuation has no average.
        needed = self.epochs_needed * (2 if training.average else 1)
        epochs, pace = warm_start.continuation_schedule(needed, added, self.horizon)
        if training.continuation:
            epochs, pace = training.continuation, 1
        going_on = grown.stage(stage, context, "adam", constants.CONTINUATION_RATE * pace, oversampled)
        return replace(grown, records=(*self.records, *going_on.anneal(min(epochs, training.epochs)).records))

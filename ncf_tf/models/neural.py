"""Models that are a Keras graph: how they are put in the training loop, continued, saved and restored.

`NeuralModel.fit` builds the graph. `NeuralScorer.trainer` joins it to its loss, sampler and optimiser,
and `NeuralScorer.train` runs that with callbacks. `towers.py` turns the trained graph into scores.
"""

import gc
import math
import zlib
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, Self

import keras
import numpy as np
import tensorflow as tf

from ncf_tf.arrays import NONE, Ints, prefixed, under
from ncf_tf.backend import xla_is_allowed
from ncf_tf.data import Interactions
from ncf_tf.evaluation.holdout import Holdout
from ncf_tf.evaluation.protocol import rank_full, rank_sampled
from ncf_tf.evaluation.validation import ValidationSplit, ValidationStats
from ncf_tf.models.base import Model
from ncf_tf.models.scorer import State
from ncf_tf.models.towers import Towers, TowerScorer
from ncf_tf.models.vectors import Visitors
from ncf_tf.networks.network import Batch, Network, forward
from ncf_tf.training.callbacks import Averaging, Deadline, EarlyStopping, Histograms, Validation
from ncf_tf.training.continuation import copy_weights, plan_continuation
from ncf_tf.training.distributed import DistributedTrainer
from ncf_tf.training.loop import Progress, StageCallback, Trainer
from ncf_tf.training.negatives import SampledNegatives, binary_cross_entropy
from ncf_tf.training.optimizer import adam_for
from ncf_tf.training.sampler import Sampler
from ncf_tf.training.session import Session, Training

UNVALIDATED_EPOCHS = 20
"""For a log that is too small to spare validation rows."""
WIDE_HEAD, MANY_ITEMS = 32, 4_000
"""Beyond both, ranking every item would cost more than the epoch that is being judged."""
VALIDATION_NEGATIVES = 499
"""What is ranked in their place."""
LOSS_USERS = 2_000
WEIGHT_COPIES = 7
"""The weights, Adam's two moments, a gradient, their average, the best epoch and the pre-trained halves."""
BYTES_PER_PAIR = 60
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

    def build_options(self, log: Interactions, training: Training) -> Mapping[str, Any]:
        """Further keywords for `build`."""
        return {}

    @property
    def sampler(self) -> type[Sampler]:
        """What it learns from: `SampledNegatives`, `HiddenItems` or `NextItems`."""
        return SampledNegatives

    @property
    def usual_negatives(self) -> int:
        """For each positive, unless the training settings say."""
        return 4

    def implied_settings(self, training: Training) -> Mapping[str, Any]:
        return {"negatives": training.negatives or self.usual_negatives}

    def continuation_pace(self, training: Training) -> float:
        """A factor for the rate at which it learns new events."""
        return 1

    def total_loss(self, graph: keras.Model, batch: Batch) -> tf.Tensor:
        """Return the loss summed over one of the sampler's batches. The loop adds layers' regularisers."""
        return binary_cross_entropy(forward(graph, batch), batch["weight"])

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        """Map the graph's output into [0, 1], keeping its order."""
        return tf.sigmoid(scores)

    def validation_loss(self, scores: tf.Tensor) -> tf.Tensor:
        """Scores [B, 1 + negatives], with a held-out item in column 0 -> losses, whose mean is reported."""
        chances = self.prediction(scores)
        labels = tf.broadcast_to(tf.one_hot(0, chances.shape[1]), chances.shape)
        return keras.losses.binary_crossentropy(labels, chances)

    def fit(self, split: ValidationSplit, session: Session) -> "NeuralScorer":
        """Train until validation stops improving or, with no validation rows, for a fixed time."""
        scorer = self.untrained(split.rows, session, split.validation_stats)
        epochs = None if split.holdout else UNVALIDATED_EPOCHS
        scorer.epochs_needed = scorer.train(self.name, session, self.validation_holdout(split), epochs)
        return scorer

    def untrained(
        self, log: Interactions, session: Session, validation_stats: ValidationStats
    ) -> "NeuralScorer":
        """A network for `log` with its starting weights."""
        users, items = len(log.user_ids), len(log.item_ids)
        if users + items > MANY_IDS:
            gc.collect()  # An earlier stage's tables are held in reference cycles.
        build = partial(self.build, **self.build_options(log, session))
        seed = zlib.crc32(f"{session.seed} {self.name}".encode())
        net = Network(build, users, items, seed)
        net.describe(log)
        scorer = NeuralScorer(self, net, log, session.allow_repeats, validation_stats)
        scorer.chosen = self.implied_settings(session)
        return scorer

    def restore(self, state: State, log: Interactions, session: Session) -> "NeuralScorer":
        about, arrays = state
        scorer = self.untrained(log, session, ValidationStats(**about["validation_stats"]))
        scorer.net.assign(arrays)
        scorer.records, scorer.epochs_needed = about["epochs"], about["epochs_needed"]
        scorer.chosen = about.get("chosen", scorer.chosen)
        if saved := under(VISITORS, arrays):
            scorer.visitors = Visitors(**saved)
        return scorer

    def validation_holdout(self, split: ValidationSplit) -> Holdout | None:
        """The split's, with sampled negatives if this model would take too long to rank every item."""
        holdout = split.holdout and split.holdout.warm
        if holdout and holdout.negatives is None and self.is_slow_on(split.rows):
            return holdout.with_negatives(VALIDATION_NEGATIVES)
        return holdout

    def is_slow_on(self, log: Interactions) -> bool:
        return (
            len(log.item_ids) > MANY_ITEMS
            and Towers(Network(self.build, 1, 1, 0).graph).pair_width > WIDE_HEAD
        )

    def memory_needed(self, log: Interactions, training: Training) -> int:
        small, rows = Network(self.build, 1, 1, 0), {"user": len(log.user_ids), "item": len(log.item_ids)}
        shapes = {name: tuple(weight.shape) for name, weight in small.weights.items()}
        weights = sum(
            rows[small.tables[name]] * math.prod(shape[1:]) if name in small.tables else math.prod(shape)
            for name, shape in shapes.items()
        )
        width = sum(shape[-1] for shape in shapes.values() if shape)
        negatives = training.negatives or self.usual_negatives
        step = self.sampler.activations(log, negatives, training.batch_size or 512, width)
        return 4 * (WEIGHT_COPIES * weights + 3 * step) + BYTES_PER_PAIR * len(log)


class NeuralScorer(TowerScorer):
    """A network with its weights, and the way into the training loop. `graph` is the Keras model."""

    graph: keras.Model
    epochs_needed = 1
    """The most epochs that a stage took to reach its best."""

    def __init__(
        self,
        model: NeuralModel,
        net: Network,
        log: Interactions,
        allow_repeats: bool,
        validation_stats: ValidationStats,
    ) -> None:
        super().__init__(net, log, allow_repeats)
        self.model, self.graph, self.validation_stats = model, net.graph, validation_stats
        self._edits = net.edits

    def trainer(
        self, session: Session, optimizer: str = "adam", rate_share: float = 1, oversampled: Ints = NONE
    ) -> Trainer:
        """Join the graph to the model's loss, its sampler and an optimiser. The arguments are `train`'s."""
        model, net = self.model, self.net
        jit_compile = session.jit_compile and xla_is_allowed(self.graph)
        session = session.but(negatives=session.negatives or model.usual_negatives, jit_compile=jit_compile)
        # The future never begins in the middle of a basket.
        sampler = model.sampler(self.log, session, net.inputs, self.validation_stats.is_future, oversampled)
        # Adam's rate grows with the square root of the batch size, and SGD's in proportion.
        scale = sampler.rate_scale ** (2 if optimizer == "sgd" else 1)
        rate = (session.learning_rate or session.base_rate * scale) * rate_share
        chosen = keras.optimizers.SGD(rate) if optimizer == "sgd" else adam_for(net, sampler, rate)
        if session.strategy:
            return DistributedTrainer(
                session.strategy, net.rebuild, self.graph, model.total_loss, chosen, sampler
            )
        return Trainer(self.graph, model.total_loss, chosen, sampler)

    def train(
        self,
        stage: str,
        session: Session,
        holdout: Holdout | None = None,
        epochs: int | None = None,
        *,
        optimizer: Literal["adam", "sgd"] = "adam",
        rate_share: float = 1,
        to_beat: float = -1,
        oversampled: Ints = NONE,
    ) -> int:
        """Run one stage on its own log, in place. Return the epoch whose weights it is left with.

        Args:
            stage: Its name in the records.
            holdout: With one, the stage stops early and keeps its best weights.
            epochs: Over which the rate falls to 0. None keeps the rate until validation stops improving.
            rate_share: Of the session's learning rate.
            to_beat: The validation NDCG of the present weights, which stay unless an epoch passes it.
            oversampled: Pairs to show more often.
        """
        trainer = self.trainer(session, optimizer, rate_share, oversampled)
        callbacks: list[StageCallback] = [Averaging()] if session.average and not epochs else []
        stopping = EarlyStopping(to_beat=to_beat)
        if holdout:
            if not epochs:
                popular = partial(self._popular, holdout, session.k)
                stopping = EarlyStopping(session.least_gain, trainer.sampler.grace_steps, popular)
            protocol = "full" if holdout.negatives is None else "sampled"
            loss = self._validation_loss(holdout, trainer.sampler.negatives)
            validation = Validation(partial(self.validate, holdout, session), loss, protocol)
            callbacks += [validation, stopping, Deadline()]
        callbacks.append(Histograms(self.net.weights))

        # One job may train several networks of one name.
        settings = zlib.crc32(self.model.model_dump_json().encode())
        progress = Progress(f"{self.model.name}-{settings:08x}", stage, session)
        most = min(epochs or session.epochs, session.epochs)
        trainer.fit(progress, most, [*callbacks, *session.callbacks], decay=bool(epochs))
        self.records = [*self.records, *progress.records]
        self.refresh()
        return stopping.best_epoch if holdout else len(progress.records)

    def validate(self, holdout: Holdout, session: Session) -> dict[str, float]:
        """HR@k and NDCG@k as the weights are now: among the holdout's negatives, or else among all items."""
        self.refresh()
        if holdout.negatives is None:
            metrics = rank_full(self.user_scores, holdout, session.k)
        else:
            metrics = rank_sampled(self.pair_scores, holdout, session.k)
        names = (f"hr@{session.k}", f"ndcg@{session.k}")
        return {name: session.from_chief(float(metrics[name].mean())) for name in names}

    def _popular(self, holdout: Holdout, k: int) -> float:
        """The NDCG that `validate` would give popularity."""
        users = self.log.histories.sales
        if holdout.negatives is None:
            metrics = rank_full(lambda rows: np.tile(users, (len(rows), 1)), holdout, k)
        else:
            metrics = rank_sampled(lambda _, items: users[items], holdout, k)
        return float(metrics[f"ndcg@{k}"].mean())

    def _validation_loss(self, holdout: Holdout, negatives: int) -> Callable[[], float]:
        """The loss of some held-out pairs, each with as many negatives as in training, and with no L2."""
        some = holdout[np.flatnonzero(np.diff(holdout.targets.indptr))].sample(LOSS_USERS)
        items = some.with_negatives(negatives).candidates()[0]
        # Padding, where a user lacks too few items, takes the last item's place.
        items = np.delete(items, np.s_[1:-negatives], 1) % self.n_items
        return lambda: float(
            np.mean(self.model.validation_loss(tf.constant(self.pair_scores(some.users, items))))
        )

    def take_notes(self, other: "NeuralScorer") -> Self:
        """Take over what is known of the training that `other` has had."""
        self.records, self.epochs_needed, self.chosen = other.records, other.epochs_needed, other.chosen
        return self

    def resize(self, log: Interactions, session: Session) -> "NeuralScorer":
        other = self.model.untrained(log, session, self.validation_stats)
        copy_weights(self.net, self.log, other.net, log)
        return other.take_notes(self)

    def fit_more(self, log: Interactions, stage: str, session: Session) -> "NeuralScorer":
        epochs, rate_share, oversampled = plan_continuation(
            self.log, log, session, self.validation_stats, self.epochs_needed, self.model.sampler.catches_up
        )
        other = self.resize(log, session)
        rate_share *= self.model.continuation_pace(session)
        # Always with Adam: SGD would barely move a new row.
        other.train(stage, session, None, epochs, rate_share=rate_share, oversampled=oversampled)
        return other

    def state(self) -> State:
        about = {
            "epochs": self.records,
            "epochs_needed": self.epochs_needed,
            "chosen": dict(self.chosen),
            "validation_stats": self.validation_stats._asdict(),
        }
        regression = self.visitors.arrays() if self.visitors else {}
        return State(about, self.net.values() | prefixed(VISITORS, regression))

    def network(self) -> keras.Model:
        return self.net.watch()

    def current(self) -> "NeuralScorer":
        return self if self.net.edits == self._edits else self.bare()

    def bare(self) -> "NeuralScorer":
        """A scorer of the same weights, with nothing that was computed from them or kept beside them."""
        other = NeuralScorer(self.model, self.net, self.log, self.allow_repeats, self.validation_stats)
        return other.take_notes(self)

    def prediction(self, scores: tf.Tensor) -> tf.Tensor:
        return self.model.prediction(scores)

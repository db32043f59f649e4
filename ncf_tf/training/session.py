"""How a model is trained, apart from what the model is."""

import math
import time
from collections.abc import Sequence
from typing import Any, Literal

import tensorflow as tf
from pydantic import Field

from ncf_tf.settings import Settings

PAPER_SCHEDULE = {
    "average": False,
    "least_gain": 0.001,
    "patience": 4,
    "epochs": 100,
    "epoch_pairs": None,
    "updates": "dense",
    "recency": False,
}


class Training(Settings):
    """The keywords of `Recommender`. docs/training.md explains them."""

    epochs: int = Field(default=60, ge=1)
    """The most in each stage."""
    epoch_pairs: int | None = Field(default=8_000_000, ge=1)
    """Beyond this many, an epoch with sampled negatives takes a sample of each long history."""
    batch_size: int | None = Field(default=None, ge=1, le=2**22)
    """Positives and negatives together; under a softmax, users. None picks one from the data's size."""
    negatives: int | None = Field(default=None, ge=1, le=1000)
    """For each positive; under a softmax, for each user, and shared by the step. None takes each model's."""
    learning_rate: float | None = Field(default=None, gt=0)
    """None scales `base_rate` by the square root of the batch size."""
    base_rate: float = Field(default=0.001, gt=0)
    """The rate at the papers' batch of 256 examples; under a softmax, at 32 users."""
    scale_betas: bool = False
    """Whether Adam's memory spans as many examples as at the batch of `base_rate`, or as many steps."""
    patience: int = Field(default=3, ge=1)
    """Epochs without a better validation score before a stage ends."""
    least_gain: float = Field(default=0.003, ge=0)
    """A smaller relative gain is kept, but does not count as a better score."""
    average: bool = True
    """Whether what is validated and kept is a moving average of the epochs' weights."""
    pretrain: bool = True
    """Whether NeuMF starts from a trained GMF and a trained MLP."""
    warm_epochs: int = Field(default=3, ge=0)
    """An MLP's, from a GMF's embeddings. With 0 it starts from random ones, as in the paper."""
    finetune_optimizer: Literal["adam", "sgd"] | None = None
    """After fusion. Fine-tuning seldom gains, so it runs only if this or one of the next two is given."""
    finetune_rate: float | None = Field(default=None, gt=0)
    """As a multiple of the learning rate. It falls to 0."""
    finetune_epochs: int | None = Field(default=None, ge=1)
    """The most in fine-tuning. None takes 8."""
    continuation: int | None = Field(default=None, ge=1)
    """Epochs in which held-out or new rows are learned. None takes a share of what training needed."""
    recency: bool = True
    """Whether a continuation favours its new rows, where they are the newest events."""
    updates: Literal["auto", "dense", "rows"] = "auto"
    """Whether Adam goes over whole tables or a step's rows. `auto` takes rows for large tables."""
    jit_compile: bool = True
    """Whether XLA compiles the training step, where it can."""
    k: int = Field(default=10, ge=1, le=1000)
    """The length of the lists that validation scores."""
    allow_repeats: bool = False
    """Whether a list may hold the user's own items."""
    exact: bool = False
    """Whether exports and lists for all users score every item, even of a large catalogue."""

    @property
    def fine_tunes(self) -> bool:
        return bool(self.finetune_optimizer or self.finetune_rate or self.finetune_epochs)


class Session(Training):
    """All the options of one fit: the settings that a run saves, and where it runs and reports.

    Args:
        strategy: The devices or machines to train on.
        callbacks: Keras callbacks, as for `Recommender.fit`.

    Example:
        >>> recommender.fit(train, session=Session(strategy=tf.distribute.MirroredStrategy()))
    """

    strategy: Any = Field(default=None, exclude=True)
    callbacks: Sequence[Any] = Field(default=(), exclude=True)
    seed: int = Field(default=0, exclude=True)
    label: str = Field(default="", exclude=True)
    """The model's name in records."""
    deadline: float = Field(default=math.inf, exclude=True)
    """On `time.monotonic`'s clock. A validated stage ends with the epoch in which it passes."""

    def but(self, **values: Any) -> "Session":
        """A copy with these values, which have been checked already."""
        return self.model_copy(update=values)

    def share(self, part: float) -> "Session":
        """A copy with this part of the time that is left."""
        now = time.monotonic()
        return self.but(deadline=now + (self.deadline - now) * part)

    def from_chief(self, value: float) -> float:
        """The chief's value. Workers must take the same decisions, or one would wait for ever."""
        if self.strategy is None:
            return value
        mine = self.strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(
                float(value) if replica.replica_id_in_sync_group == 0 else 0, tf.float64
            )
        )
        return float(self.strategy.reduce("SUM", mine, axis=None))

"""How a model is trained, apart from what the model is."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from ncf_tf.common.errors import SettingsError
from ncf_tf.common.settings import Settings
from ncf_tf.models import Model

PAPER_SCHEDULE = {"rate_cuts": 0, "patience": 4, "epochs": 100, "updates": "dense", "recency": False}


class Training(Settings):
    epochs: int = Field(60, ge=1)
    """The most in each stage."""
    batch_size: int | None = Field(None, ge=1, le=2**22)
    """Positives and negatives together; under a softmax, users. None picks one from the data's size."""
    negatives: int | None = Field(None, ge=1, le=1000)
    """For each positive; under a softmax, for each user, and shared by the step. None takes each model's."""
    learning_rate: float | None = Field(None, gt=0)
    """None scales `base_rate` by the square root of the batch size."""
    base_rate: float = Field(0.001, gt=0)
    """The rate at the papers' batch of 256 examples; under a softmax, at 32 users."""
    scale_betas: bool = False
    """Whether Adam's memory spans as many examples as at the batch of `base_rate`, or as many steps."""
    patience: int = Field(2, ge=1)
    """Epochs without a better validation score before the rate is cut, or the stage ends."""
    rate_cuts: int = Field(2, ge=0)
    pretrain: bool = True
    finetune_optimizer: Literal["adam", "sgd"] = "adam"
    finetune_rate: float = Field(2.0, gt=0)
    """The rate after fusion, as a multiple of the learning rate. It falls to 0."""
    finetune_epochs: int = Field(8, ge=1)
    continuation: int | None = Field(None, ge=1)
    """Epochs in which held-out or new rows are learned. None takes a share of what training needed."""
    recency: bool = True
    """Whether a continuation favours its new rows, where they are the newest events."""
    updates: Literal["auto", "dense", "rows"] = "auto"
    """Whether Adam goes over whole tables or a step's rows. `auto` takes rows for large tables."""
    k: int = Field(10, ge=1, le=1000)
    allow_repeats: bool = False

    def negatives_for(self, model: Model) -> int:
        return self.negatives or model.usual_negatives


def resolve(model: Model, preset: str | None, options: Mapping[str, Any]) -> tuple[Model, Training]:
    """Lay what was asked for over the preset, and that over the model's defaults."""
    if preset not in (None, "paper"):
        raise SettingsError(f"There is no preset {preset!r}; the only one is 'paper'.")
    schedule: dict[str, Any] = {}
    if preset:
        if model.paper is None:
            raise SettingsError(f"The {model.name} model is not from a paper, so it has no 'paper' preset.")
        own = {key: value for key, value in model.paper.items() if key in type(model).model_fields}
        schedule = PAPER_SCHEDULE | {key: value for key, value in model.paper.items() if key not in own}
        model = type(model)(**(own | model.model_dump(exclude_unset=True)))
    return model, Training(**{**model.training_defaults, **schedule, **options})

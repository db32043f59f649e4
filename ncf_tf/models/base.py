"""The one contract that every model keeps, whether it is a network, a count or a blend of both."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ncf_tf.arrays import Floats, Ints
from ncf_tf.data import Interactions
from ncf_tf.errors import SettingsError
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.scoring import Scorer
from ncf_tf.scoring.cold_items import ColdHead, ColdItemScorer
from ncf_tf.scoring.known_users import KnownUsers
from ncf_tf.settings import Settings
from ncf_tf.training.loop import Context, Record
from ncf_tf.training.settings import PAPER_SCHEDULE, Training


class State(NamedTuple):
    """What a fitted model saves, beside its settings and its log."""

    about: Mapping[str, Any]
    """JSON."""
    arrays: Mapping[str, np.ndarray]


class Fitted(ABC):
    """What a model has learned. Going on gives a new one, and leaves this one as it is."""

    interactions: Interactions
    """The events that it has learned from."""
    records: tuple[Record, ...] = ()
    """One for each epoch, if it has epochs."""
    chosen: Mapping[str, Any] = MappingProxyType({})
    """The settings that were chosen on validation rows."""
    notes: tuple[str, ...] = ()
    """Limits that were applied to keep it quick."""
    findings: Mapping[str, Any] = MappingProxyType({})
    """Further keys for metrics.json."""
    cold_head = ColdHead()
    _with_cold_items: ColdItemScorer | None = None

    @property
    @abstractmethod
    def scorer(self) -> Scorer:
        """The same object for as long as the scores stay the same."""

    @property
    def full_scorer(self) -> Scorer:
        """`scorer`, extended if need be to the catalogue's items that have no event."""
        own = self.scorer
        if own.n_items == len(self.interactions.all_item_ids):
            return own
        if self._with_cold_items is None or self._with_cold_items.warm is not own:
            self._with_cold_items = ColdItemScorer(own, self.interactions, self.cold_head)
        return self._with_cold_items

    @abstractmethod
    def continued(self, interactions: Interactions, stage: str, context: Context) -> "Fitted":
        """Also learn the rest of `interactions`, which holds the old events and more."""

    def carried_over(self, interactions: Interactions, context: Context) -> "Fitted":
        """The same for a log with no new events, but with fewer users or another catalogue."""
        return self.continued(interactions, "carried-over", context)

    @abstractmethod
    def state(self) -> State:
        """What `Model.restore` needs."""

    def scores(self, users: Ints) -> Floats:
        """User rows [B] -> raw scores [B, all items]."""
        return KnownUsers(self.full_scorer, self.interactions.histories).scores(users)

    def own_scores(self, users: Ints) -> Floats:
        """The same, without the cold items unless the model itself ranks them."""
        return KnownUsers(self.scorer, self.interactions.histories).scores(users)

    def pair_scores(self, users: Ints, items: Ints) -> Floats:
        """User rows [B] and item rows [B, G] -> raw scores [B, G]."""
        return KnownUsers(self.full_scorer, self.interactions.histories).pair_scores(users, items)


class Model(Settings):
    """A model's settings, as fields. They fit on a log, or restore what was saved."""

    name: ClassVar[str]
    """By default, the class's name in lower case."""
    paper: ClassVar[Mapping[str, Any] | None] = None
    """The model's and the training's settings under the `paper` preset."""
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """Settings worth tuning, and their ranges on a log scale."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", cls.__name__.lower())

    @abstractmethod
    def fit(self, split: ValidationSplit, context: Context) -> Fitted:
        """Learn `split.rows`, and make every choice on `split.holdout`."""

    @abstractmethod
    def restore(self, state: State, interactions: Interactions, context: Context) -> Fitted:
        """Undo `Fitted.state`."""

    def check(self, interactions: Interactions, training: Training) -> None:
        """Raise a `SettingsError` if it cannot be fitted to this log. Jobs ask before any long work."""

    def memory_needed(self, interactions: Interactions, training: Training) -> int:
        """About how many bytes fitting takes, if that can be more than the log does."""
        return 0

    @property
    def has_wide_head(self) -> bool:
        """Whether it runs hidden layers for every user-item pair, which makes a full ranking slow."""
        return False

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        """Where this model departs from the general training defaults."""
        return {}

    @property
    def training_settings(self) -> set[str]:
        """The names of those that have an effect on it."""
        return {name for name in Training.model_fields if not name.startswith(("pretrain", "finetune"))}

    def resolve(self, preset: str | None, options: Mapping[str, Any]) -> tuple[Self, Training]:
        """Lay what was asked for over the preset, and that over the model's defaults."""
        if preset not in (None, "paper"):
            raise SettingsError(f"There is no preset {preset!r}; the only one is 'paper'.")
        model, schedule = self, {}
        if preset:
            if self.paper is None:
                raise SettingsError(
                    f"The {self.name} model is not from a paper, so it has no 'paper' preset."
                )
            own = {key: value for key, value in self.paper.items() if key in type(self).model_fields}
            schedule = PAPER_SCHEDULE | {key: value for key, value in self.paper.items() if key not in own}
            model = type(self)(**(own | self.model_dump(exclude_unset=True)))
        return model, Training(**{**model.training_defaults, **schedule, **options})

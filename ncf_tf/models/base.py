"""A model's settings, whether it is a network, a baseline or a blend; and finding a model by its name."""

import importlib
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import psutil

from ncf_tf.data import Interactions
from ncf_tf.errors import LowMemoryError, RunError, SettingsError
from ncf_tf.evaluation.validation import ValidationSplit
from ncf_tf.models.scorer import Scorer, State
from ncf_tf.settings import Settings
from ncf_tf.training.session import PAPER_SCHEDULE, Session, Training

GIB = 2**30
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
MODELS: dict[str, type["Model"]] = {}
"""Our own, by name."""


class Model(Settings):
    """A model's settings, as fields. They fit on a log, or restore what was saved; each gives a `Scorer`.

    For a network of your own, subclass `NeuralModel`. For anything else, write `fit` and `restore`.

    Example:
        >>> ncf_tf.Recommender(ncf_tf.EASE(l2=500)).fit(train)
    """

    name: ClassVar[str]
    """By default, the class's name in lower case."""
    source: ClassVar[str] = ""
    """The paper that it comes from."""
    paper: ClassVar[Mapping[str, Any] | None] = None
    """The model's and the training's settings under the `paper` preset."""
    search_space: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """Settings worth tuning, and their ranges on a log scale."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", cls.__name__.lower())

    @abstractmethod
    def fit(self, split: ValidationSplit, session: Session) -> Scorer:
        """Learn `split.rows`, and make every choice on `split.holdout`."""

    @abstractmethod
    def restore(self, state: State, log: Interactions, session: Session) -> Scorer:
        """Undo `Scorer.state`."""

    def check(self, log: Interactions, training: Training) -> None:
        """Raise a `SettingsError` if it cannot be fitted to this log. Jobs ask before any long work."""

    def memory_needed(self, log: Interactions, training: Training) -> int:
        """About how many bytes fitting takes, if that can be more than the log does."""
        return 0

    def is_slow_on(self, log: Interactions) -> bool:
        """Whether ranking all of this log's items is slow, because wide layers run for every pair."""
        return False

    @property
    def training_defaults(self) -> Mapping[str, Any]:
        """Where this model departs from the general training defaults."""
        return {}

    @property
    def training_settings(self) -> set[str]:
        """The names of those that have an effect on it."""
        return {
            name for name in Training.model_fields if not name.startswith(("pretrain", "warm", "finetune"))
        }

    def implied_settings(self, training: Training) -> Mapping[str, Any]:
        """For metrics.json: what the settings that were left open stand for."""
        return {}

    def idle_settings(self, training: Training) -> dict[str, str]:
        """Those that others of its settings leave with no effect, each with the reason."""
        return {}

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


def require_memory(model: Model, training: Training, log: Interactions) -> None:
    """Refuse at the start a job that would run out of memory later."""
    needed, free = model.memory_needed(log, training), free_memory()
    if needed > free:
        raise LowMemoryError(
            f"Training {model.name} on {len(log.user_ids):,} users and {len(log.item_ids):,} items needs "
            f"about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB is free. "
            "Lower --factors, --layers or --batch-size, or leave out rare ids with --min-user-events "
            "and --min-item-events."
        )


def free_memory() -> int:
    """Free memory, or what is left under a container's limit."""
    limits = [Path(path).read_text().strip() for path in CGROUP_LIMITS if Path(path).exists()]
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(n) - held for n in limits if n.isdigit())])


def model_class(name: str) -> type[Model]:
    """One of `MODELS`, or `package.module:Class`, which is imported."""
    if ":" not in name:
        if name.lower() not in MODELS:
            raise SettingsError(
                f"There is no model {name!r}; choose from {', '.join(MODELS)}, or name yours as module:Class."
            )
        return MODELS[name.lower()]
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingsError(f"Cannot import the model {name}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise SettingsError(f"{name} is not a subclass of ncf_tf.NeuralModel or ncf_tf.Model.")
    return found


def describe(model: Model) -> dict[str, Any]:
    """A model's settings as JSON."""
    kind = type(model)
    outside = {} if MODELS.get(kind.name) is kind else {"class": f"{kind.__module__}:{kind.__name__}"}
    return {"model": model.name, **outside, "settings": model.model_dump(mode="json")}


def described(about: Mapping[str, Any]) -> Model:
    """Undo `describe`. It imports nothing: a class from outside must have been defined already."""
    if "class" not in about:
        return MODELS[about["model"]](**about["settings"])
    module, _, name = about["class"].partition(":")
    named = [kind for kind in _subclasses(Model) if kind.__name__ == name]
    # A script's classes belong to __main__ while it runs, and to its own name when it is imported.
    found = [kind for kind in named if kind.__module__ == module] or [
        kind for kind in named if "__main__" in (module, kind.__module__) and kind not in MODELS.values()
    ]
    if not found:
        where = "MODULE" if module == "__main__" else module
        raise RunError(
            f"This run holds the model {name}, whose code is not part of ncf-tf. If you trust that code, "
            f"import it first, or add: --model {where}:{name}"
        )
    return found[-1](**about["settings"])


def _subclasses(kind: type) -> Iterator[type[Model]]:
    child: type[Model]
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)

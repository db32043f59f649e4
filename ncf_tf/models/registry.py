"""Finds a model's class, from a name that a user gives or from what a run saved."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ncf_tf.errors import RunError, SettingsError
from ncf_tf.models.base import Model

MODELS: dict[str, type[Model]] = {}
"""Our own, by name."""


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

"""Gathers a command's options, from the command line and a --config file, into the groups that it takes."""

import functools
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from difflib import get_close_matches
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ncf_tf.backend import import_tensorflow
from ncf_tf.cli.options import PANELS
from ncf_tf.errors import SettingsError

OwnModel = Annotated[
    str | None,
    typer.Option(metavar="MODULE:CLASS", help="Import this first, for a run of a model of your own."),
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and pass the command the dataclass.

    A command that opens a run also gets `--model`.
    """
    parameters = list(_flattened(command))
    opens_run = "run" in signature(command).parameters
    if opens_run:
        parameters.append(Parameter("model", Parameter.KEYWORD_ONLY, default=None, annotation=OwnModel))

    parameters.sort(key=_place_in_help)

    @functools.wraps(command)
    def flat_command(**values: Any) -> None:
        if opens_run and values["model"]:
            _import_model(values["model"])
        _call(command, values)

    flat_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    flat_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat_command


def _place_in_help(parameter: Parameter) -> int:
    """Panels are shown in the order of their first options."""
    panel = getattr(parameter.default, "rich_help_panel", None)
    return 0 if panel is None else PANELS.index(panel) + 1 if panel in PANELS else len(PANELS) + 1


def _flattened(function: Any) -> Iterator[Parameter]:
    """The parameters of a command or a group, with each group's own in its place."""
    for parameter in signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _flattened(parameter.annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _call(function: Any, values: Mapping[str, Any]) -> Any:
    """Call a command, or make a group, from the values of its flattened parameters."""
    arguments = {
        name: _call(parameter.annotation, values) if is_dataclass(parameter.annotation) else values[name]
        for name, parameter in signature(function).parameters.items()
    }
    return function(**arguments)


def _import_model(name: str) -> None:
    if ":" not in name:
        raise SettingsError("A run keeps its model. Here --model only imports one of your own.")
    import_tensorflow()
    from ncf_tf.models import model_class

    model_class(name)


class Configurable(TyperCommand):
    """A command that refuses a repeated option, and honours its `config` option if it has one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed, _, order = self.make_parser(ctx).parse_args(list(args))
        for option in order:
            if order.count(option) > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise SettingsError(f"{names} is given more than once, and only one can hold.")
        if typed.get("config"):
            args = [*self._from_file(Path(typed["config"]), typed), *args]
        return super().parse_args(ctx, args)

    def _from_file(self, path: Path, typed: Mapping[str, Any]) -> Iterator[str]:
        """The file's options as the words of a command line, but for those that were typed."""
        options: dict[str, Any] = {
            option.opts[0].lstrip("-"): option
            for option in self.params
            if option.opts[0].startswith("-") and option.name != "config"
        }
        typed_settings = {_key(text.partition("=")[0]) for text in typed.get("set", ())}
        for key, value in _read(path).items():
            option = options.get(key.replace("_", "-"))
            if option is None:
                hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(key, options, 1))
                raise SettingsError(f"{path} sets {key!r}, which is no option of {self.name}.{hint}")
            if isinstance(value, dict) and option.multiple:
                yield from _table_words(option, value, typed)
            elif option.name not in typed and _key(key) not in typed_settings:
                yield from _words(option, value, f"{key} in {path}")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}.") from error


def _table_words(option: Any, table: Mapping[str, Any], typed: Mapping[str, Any]) -> Iterator[str]:
    """A table's entries are separate settings, so typing one keeps the others."""
    overridden = {_key(re.split("!=|[<>=]", text)[0]) for text in typed.get(option.name, ())}
    if option.name == "set":
        overridden |= set(map(_key, typed))
    for name, entry in table.items():
        if _key(name) not in overridden:
            for value in _listed(entry) if option.name == "where" else [entry]:
                yield from (option.opts[0], f"{name}={_text(value)}")


def _words(option: Any, value: Any, where: str) -> list[str]:
    """How one option would be typed. `where` names it in an error."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise SettingsError(f"{where} must be true or false, not {value!r}.")
        return (option.opts if value else option.secondary_opts)[:1]
    if option.multiple:
        return [word for each in _listed(value) for word in (option.opts[0], _text(each))]
    if isinstance(value, dict) or (isinstance(value, list) and option.metavar != "NAMES"):
        raise SettingsError(f"{where} takes one value, not {value!r}.")
    return [option.opts[0], _text(value)]


def _key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    return ",".join(map(str, _listed(value)))

"""How options are gathered: each single one once, and from --config FILE those that were not typed."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ncf_tf.errors import SettingsError

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Options from a TOML file. Those given here win.", show_default=False),
]


class Configurable(TyperCommand):
    """A command that refuses a repeated option, and honours its `config` option if it has one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed, _, order = self.make_parser(ctx).parse_args(list(args))
        for option in (option for option in order if order.count(option) > 1 and not option.multiple):
            names = " or ".join([*option.opts, *option.secondary_opts])
            raise SettingsError(f"{names} is given more than once, and only one can hold.")
        if typed.get("config"):
            args = [*self._arguments(Path(typed["config"]), typed), *args]
        return super().parse_args(ctx, args)

    def _arguments(self, path: Path, typed: Mapping[str, Any]) -> Iterator[str]:
        options: dict[str, Any] = {
            option.opts[0].lstrip("-"): option
            for option in self.params
            if option.opts[0].startswith("-") and option.name != "config"
        }
        for key, value in _read(path).items():
            option = options.get(key.replace("_", "-"))
            if option is None:
                hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(key, options, 1))
                raise SettingsError(f"{path} sets {key!r}, which is no option of {self.name}.{hint}")
            if isinstance(value, dict) and option.multiple:
                # A table's entries are separate settings, so typing one keeps the others.
                given = {_key(re.split("!=|[<>=]", text)[0]) for text in typed.get(option.name, ())}
                given |= {_key(name) for name in typed if option.name == "set"}
                value = {name: entry for name, entry in value.items() if _key(name) not in given}
            elif option.name in typed or _key(key) in (
                _key(t.partition("=")[0]) for t in typed.get("set", ())
            ):
                continue
            yield from _spelled(option, value, f"{key} in {path}")


def _key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}.") from error


def _spelled(option: Any, value: Any, where: str) -> list[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise SettingsError(f"{where} must be true or false, not {value!r}.")
        return (option.opts if value else option.secondary_opts)[:1]
    if not option.multiple:
        if isinstance(value, dict) or (isinstance(value, list) and option.metavar != "NAMES"):
            raise SettingsError(f"{where} takes one value, not {value!r}.")
        value = [value]
    elif isinstance(value, dict):
        several = _listed if option.name == "where" else lambda entry: [entry]
        value = [f"{name}={_text(one)}" for name, entry in value.items() for one in several(entry)]
    return [part for each in _listed(value) for part in (option.opts[0], _text(each))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    return ",".join(map(str, _listed(value)))

"""--config FILE: options from TOML, read as if they were typed before the others."""

import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ncf_tf.common.errors import SettingsError

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Options from a TOML file. Those given here win.", show_default=False),
]


class Configurable(TyperCommand):
    """A command that honours its `config` option, if it has one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = self.make_parser(ctx).parse_args(list(args))[0]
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
            # A table's entries are separate settings, so typing one keeps the others.
            if option.name not in typed or isinstance(value, dict):
                yield from _spelled(option, value, f"{key} in {path}")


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
        value = [f"{name}={_text(entry)}" for name, entry in value.items()]
    return [part for each in _listed(value) for part in (option.opts[0], _text(each))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    return ",".join(map(str, _listed(value)))

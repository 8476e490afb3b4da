"""Turns a settings class and a function into a command: a flag for every setting."""

import json
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from fedbeam.errors import FedbeamError, InputError, Terminated, raise_on_sigterm
from fedbeam.settings.base import Settings, choices, flag
from fedbeam.settings.config import load_settings
from fedbeam_tools import logs

S = TypeVar("S", bound=Settings)
Result = dict[str, Any]


def command(
    kind: type[S],
    show: Callable[[Result], None],
    positional: Sequence[str] = (),
    is_service: bool = False,
) -> Callable[[Callable[[S], Result]], click.Command]:
    """Make a command of a function from settings to a result.

    The result is printed by `show`, or as JSON with `--json`. Settings named in `positional`
    are arguments; the rest are flags. A service logs with time and level, and being stopped by
    SIGTERM is its success.
    """

    def decorate(work: Callable[[S], Result]) -> click.Command:
        def run(config: Path | None, as_json: bool, **flags: Any) -> None:
            logs.start_logging(flags.pop("log_format"), flags.pop("log_level"))
            given = {key: value for key, value in flags.items() if value not in (None, ())}
            raise_on_sigterm()
            try:
                for key in () if config else positional:
                    if (field := kind.model_fields[key]).is_required() and key not in given:
                        raise InputError(f"{key.upper()} is required: {field.description}")
                result = work(load_settings(kind, config, given))
            except FedbeamError as error:
                _fail(f"Error: {error}", error.exit_status, as_json)
            except (OSError, MemoryError) as error:
                _fail(f"Error: {error}", 1, as_json)
            except KeyboardInterrupt:
                _fail("Interrupted.", 128 + signal.SIGINT, as_json)
            except Terminated:
                _fail("Stopped.", 0 if is_service else 128 + signal.SIGTERM, as_json)
            if as_json:
                click.echo(json.dumps(result, allow_nan=False))
            else:
                show(result)

        params: list[click.Parameter] = [
            *(_argument(key, kind) for key in positional),
            *(_option(key, kind) for key in kind.model_fields if key not in positional),
            click.Option(["--config"], type=Path, metavar="FILE", help="Read settings from TOML."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
            *logs.log_options(is_service),
        ]
        made = SettingsCommand(work.__name__, callback=run, params=params, help=work.__doc__)
        made.kind = kind
        return made

    return decorate


def _fail(message: str, status: int, as_json: bool) -> NoReturn:
    logs.say(message, logging.ERROR if status else logging.INFO)
    if as_json:
        result = {"error": message.removeprefix("Error: ")} if status else {"stopped": True}
        click.echo(json.dumps(result))
    sys.exit(status)


class _Setting(click.Option):
    section = ""


class SettingsCommand(click.Command):
    """Lists flags under the title of the settings group that they belong to."""

    kind: type[Settings]
    allow_extra_args = True  # `parse_args` refuses them itself, with a hint.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            if (extra := self._parse_with_hint(ctx, args)) and not ctx.resilient_parsing:
                takes_data = any("--data" in param.opts for param in self.params)
                ctx.fail(
                    f"Got unexpected extra argument{'s' * (len(extra) > 1)} ({' '.join(extra)})"
                    + (". A data file goes after --data." if takes_data else "")
                )
        except click.UsageError as error:
            if as_json:
                _fail(f"Error: {error.format_message()}", error.exit_code, as_json)
            raise
        return extra

    def _parse_with_hint(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What is a flag of one command, such as `--data`, may be an argument of another."""
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if (name := error.option_name.lstrip("-")) in (param.name for param in self.params):
                ctx.fail(f"Give {name.upper()} with no flag.")
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in reversed(self.get_params(ctx)):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                title = param.section if isinstance(param, _Setting) else "Options"
                sections.setdefault(title, []).insert(0, record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _argument(key: str, kind: type[Settings]) -> click.Argument:
    if get_origin(kind.model_fields[key].annotation) is list:
        return click.Argument([key], required=True, nargs=-1, metavar=f"{key.upper()}...")
    return click.Argument([key], required=False, metavar=key.upper())


def _option(key: str, kind: type[Settings]) -> click.Option:
    field = kind.model_fields[key]
    if field.annotation is bool:
        names = [f"{flag(key)}/{flag('no_' + key)}" if field.default else flag(key)]
        option = _Setting(names, is_flag=True, default=None, help=field.description)
    else:
        repeats = list[str] in get_args(field.annotation)
        option = _Setting([flag(key)], metavar=_metavar(field), help=_help(field), multiple=repeats)
    option.hidden = key in kind.refused
    group = next(
        base for base in reversed(kind.__mro__) if key in getattr(base, "model_fields", ())
    )
    option.section = (group.__doc__ or "Options").splitlines()[0]
    return option


def _metavar(field: FieldInfo) -> str:
    takes_path = Path in (field.annotation, *get_args(field.annotation))
    return "|".join([*choices(field.annotation), *["PATH"] * takes_path]) or "VALUE"


def _help(field: FieldInfo) -> str:
    if field.is_required():
        return f"{field.description} Required."
    if field.default in (None, ()):
        return str(field.description)
    parts = field.default if isinstance(field.default, tuple) else (field.default,)
    return f"{field.description} Default: {','.join(map(str, parts))}."

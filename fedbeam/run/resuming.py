"""The settings with which a run goes on: its own."""

from pathlib import Path
from typing import TypeVar

from fedbeam.errors import InputError
from fedbeam.run.folder import FREE_ON_RESUME
from fedbeam.settings.base import flag
from fedbeam.settings.commands import RunSettings, ServerSettings, TrainSettings
from fedbeam.settings.config import load_settings, stored_keys

S = TypeVar("S", bound=RunSettings)

_COMMANDS: dict[str, type[RunSettings]] = {"train": TrainSettings, "server": ServerSettings}


def with_stored_settings(settings: S) -> S:
    """With `resume`, return the folder's own settings, refusing any that would change its run."""
    if not (settings.resume and settings.out and (settings.out / "run.toml").is_file()):
        return settings
    _check_command(settings, settings.out)
    stored = load_settings(type(settings), settings.out / "run.toml", {})
    # `--axes` may have become necessary. It can do no harm: checkpoints hold a hash of the rows.
    free = FREE_ON_RESUME | ({"axes"} if isinstance(settings, TrainSettings) else set())
    for key, value in sorted(settings.given().items()):
        was = getattr(stored, key)
        is_same = was == (value.resolve() if isinstance(value, Path) else value)
        if not is_same and key not in free:
            raise InputError(
                f"Cannot resume: {settings.out} was run with {_typed(key, was)}, "
                f"not {_typed(key, value)}."
            )
    return settings.with_defaults(stored.given())


def _check_command(settings: RunSettings, out: Path) -> None:
    foreign = stored_keys(out / "run.toml") - type(settings).model_fields.keys()
    for command, kind in _COMMANDS.items():
        if foreign & kind.model_fields.keys():
            raise InputError(
                f"{out} holds another command's run: use `fedbeam {command} --resume`."
            )


def _typed(key: str, value: object) -> str:
    """Return a setting as it would be typed."""
    if value is None or value is False or value == ():
        return f"no {flag(key)}"
    if value is True:
        return flag(key)
    return f"{flag(key)} {','.join(map(str, value)) if isinstance(value, tuple) else value}"

"""Reads and writes settings as TOML files, and reads those that arrive as JSON."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import tomli_w

from fedbeam.errors import InputError, require_path
from fedbeam.files import SETTINGS_FILE
from fedbeam.settings.base import Settings, choices, quoted
from fedbeam.settings.training import PLUGIN_KEYS

FORMAT_VERSION = 1
MAX_CONFIG_BYTES = 1 << 20
AS_IN_VERSION_1 = {"split_rule": 1, "read_rule": 1, "plain_updates": True}
"""The settings under which a run of release 0.1.0 goes on, and repeats, as it was made."""
# tomllib's time and memory grow with the square of the number of parts in a dotted key.
_MAX_KEY_PARTS = 16
_LONG_DOTTED_KEY = (
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MAX_KEY_PARTS}}}"""
)

S = TypeVar("S", bound=Settings)
T = TypeVar("T")


def load_settings(kind: type[S], config: Path | None, flags: Mapping[str, Any]) -> S:
    """Return the settings of a TOML file, overridden by flags."""
    stored = _read(config, kind) if config else {}
    if "rounds" in flags:  # These are meant in full, though the file's own were only a limit.
        stored.pop("early_stop", None)
    return kind.parse(stored | dict(flags), dict.fromkeys(stored.keys() - flags, str(config)))


def stored_keys(config: Path) -> set[str]:
    return set(read_toml(config))


def stored_split_rule(run: Path) -> int:
    """Return the rule by which the rows of the run in this folder were split."""
    stored = read_toml(run / SETTINGS_FILE) if (run / SETTINGS_FILE).is_file() else {}
    return 1 if stored.get("split_rule") == 1 or predates_split_rule(stored) else 2


def predates_split_rule(values: Mapping[str, Any]) -> bool:
    """Whether these are the values of a `run.toml` that was written before that setting existed."""
    of_a_run = {"format_version", "label", "quorum", "report_snr_db"} <= values.keys()
    return of_a_run and "split_rule" not in values


def dump_settings(settings: Settings, keys: set[str]) -> str:
    """Return some of the settings as TOML, which `load_settings` reads back."""
    return tomli_w.dumps(toml_values(settings, keys))


def toml_values(settings: Settings, keys: set[str]) -> dict[str, Any]:
    """Return some of the settings as a file holds them: sorted, and with absolute paths."""
    values = settings.model_dump(mode="json", exclude_none=True, include=keys)
    for key in values:
        if isinstance(path := getattr(settings, key), Path):
            values[key] = str(path.resolve())
    return {"format_version": FORMAT_VERSION} | dict(sorted(values.items()))


def read_toml(config: Path) -> dict[str, Any]:
    """Return the values of a TOML file. One that would be costly to parse is refused first."""
    try:
        with require_path(config).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{config} cannot be read as UTF-8 TOML: {error}") from None
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError(f"{config} is over the limit of 1 MiB for a config file.")
    if key := re.search(_LONG_DOTTED_KEY, text):
        line = text.count("\n", 0, key.start()) + 1
        raise InputError(f"{config} has a long dotted key in line {line}. No setting has dots.")
    return _parse(tomllib.loads, text, f"{config} cannot be read as TOML")


def read_json_settings(text: str) -> dict[str, Any]:
    """Return the values of the settings that a server or an operator has sent."""
    if len(text) <= MAX_CONFIG_BYTES:
        values = _parse(json.loads, text or "{}", "The settings are no JSON object")
        if isinstance(values, dict):
            return values
    raise InputError("The settings must be a JSON object, of under 1 MiB.")


def _parse(loads: Callable[[str], T], text: str, refusal: str) -> T:
    try:
        return loads(text)
    except (tomllib.TOMLDecodeError, json.JSONDecodeError) as error:
        hint = " It holds a no-break space: type a plain one." * ("\N{NO-BREAK SPACE}" in text)
        raise InputError(f"{refusal}: {error}.{hint}") from None
    except ValueError:  # Python refuses to convert an integer of thousands of digits.
        raise InputError(f"{refusal}: a number has too many digits.") from None
    except RecursionError:
        raise InputError(f"{refusal}: its lists are nested too deeply.") from None


def _read(config: Path, kind: type[Settings]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, value in read_toml(config).items():
        key = written.lower().replace("-", "_")
        if key in values:
            raise InputError(f"{config} sets '{key}' twice.")
        if isinstance(value, dict):
            raise InputError(f"{config} has a table [{key:.80}]. Put every key at the top level.")
        values[key] = _interpret(key, value, kind, config)
    if "split_rule" in kind.model_fields and predates_split_rule(values):
        values |= AS_IN_VERSION_1
    if (version := values.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"{config} has format {quoted(version)}; this release reads {FORMAT_VERSION}."
        )
    return values


def _from_folder(reference: Any, folder: Path) -> Any:
    """Start the paths of FILE.py and FILE.py:NAME, alone or in a list, from this folder."""
    if isinstance(reference, list):
        return [_from_folder(each, folder) for each in reference]
    is_file = isinstance(reference, str) and ".py" in reference
    return str(folder / Path(reference).expanduser()) if is_file else reference


def _interpret(key: str, value: Any, kind: type[Settings], config: Path) -> Any:
    """Start relative paths from the file's folder, and keep `true` from passing as 1."""
    if key not in kind.model_fields:
        return value
    if key in (*PLUGIN_KEYS, "plugins"):
        return _from_folder(value, config.parent)
    annotation = kind.model_fields[key].annotation
    types = (annotation, *get_args(annotation))
    if isinstance(value, bool) and bool not in types:
        raise InputError(f"'{key}' in {config} takes a value, not {str(value).lower()}.")
    if (
        isinstance(value, str)
        and Path in types
        and kind.plain_word(key, value) not in choices(annotation)
    ):
        return config.parent / Path(value).expanduser()
    return value

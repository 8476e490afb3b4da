"""Settings in TOML files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import tomli_w

from fedbeam.errors import InputError, require_path
from fedbeam.settings.base import Settings, choices

FORMAT_VERSION = 1
MAX_CONFIG_BYTES = 1 << 20

S = TypeVar("S", bound=Settings)


def load_settings(kind: type[S], config: Path | None, flags: Mapping[str, Any]) -> S:
    """Return the settings of a TOML file, overridden by flags."""
    stored = _read(config, kind) if config else {}
    return kind.parse(stored | dict(flags), dict.fromkeys(stored.keys() - flags, str(config)))


def stored_keys(config: Path) -> set[str]:
    return set(_parse_toml(config))


def stored_split_rule(run: Path) -> int:
    """Return the rule by which the rows of the run in this folder were split."""
    stored = _parse_toml(run / "run.toml") if (run / "run.toml").is_file() else {}
    return 1 if stored.get("split_rule") == 1 or _predates_split_rule(stored) else 2


def _predates_split_rule(values: Mapping[str, Any]) -> bool:
    """Tell a run's own file, which names every setting, that lacks this one."""
    of_a_run = {"format_version", "label", "quorum", "report_snr_db"} <= values.keys()
    return of_a_run and "split_rule" not in values


def dump_settings(settings: Settings, keys: set[str]) -> str:
    """Return some of the settings as TOML, which `load_settings` reads back."""
    values = settings.model_dump(mode="json", exclude_none=True, include=keys)
    for key in values:
        if isinstance(path := getattr(settings, key), Path):
            values[key] = str(path.resolve())
    return tomli_w.dumps({"format_version": FORMAT_VERSION} | dict(sorted(values.items())))


def _read(config: Path, kind: type[Settings]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, value in _parse_toml(config).items():
        key = written.lower().replace("-", "_")
        if key in values:
            raise InputError(f"{config} sets '{key}' twice.")
        if isinstance(value, dict):
            raise InputError(f"{config} has a table [{written}]. Put every key at the top level.")
        values[key] = _interpret(key, value, kind, config)
    if "split_rule" in kind.model_fields and _predates_split_rule(values):
        values["split_rule"] = 1
    if (version := values.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{config} has format {version!r}; this release reads {FORMAT_VERSION}.")
    return values


def _parse_toml(config: Path) -> dict[str, Any]:
    try:
        with require_path(config).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise InputError(f"{config} is over the limit of 1 MiB for a config file.")
        return tomllib.loads(text)
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{config} cannot be read as UTF-8 TOML: {error}") from None


def _interpret(key: str, value: Any, kind: type[Settings], config: Path) -> Any:
    """Start relative paths from the file's folder, and keep `true` from passing as 1."""
    if key not in kind.model_fields:
        return value
    annotation = kind.model_fields[key].annotation
    types = (annotation, *get_args(annotation))
    if isinstance(value, bool) and bool not in types:
        raise InputError(f"'{key}' in {config} takes a value, not {str(value).lower()}.")
    if isinstance(value, str) and Path in types and value.lower() not in choices(annotation):
        return config.parent / Path(value).expanduser()
    return value

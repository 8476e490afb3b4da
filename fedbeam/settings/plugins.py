"""The user's own strategies, codecs and update transforms."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedbeam.settings.base import CommaSeparated, Settings

PLUGIN_KEYS = ("strategy", "codec", "transforms")
"""The settings that take a plug-in's name, or FILE.py:NAME."""


def _name(name: str) -> str:
    if not name.replace("-", "_").isidentifier():
        raise ValueError("should be a name, or FILE.py:NAME with the name of a class in that file")
    return name


def _python_file(file: Path) -> Path:
    if file.suffix != ".py":
        raise ValueError("should list files that end in .py")
    return file.resolve()


def _option(option: str) -> str:
    name, _, number = option.partition("=")
    try:
        if name.strip().isidentifier() and math.isfinite(float(number)):
            return f"{name.strip()}={float(number)!r}"
    except ValueError:
        pass
    raise ValueError("should be like mu=0.1")


def _as_pairs(options: Any) -> Any:
    return [f"{k}={v}" for k, v in options.items()] if isinstance(options, dict) else options


PluginName = Annotated[str, AfterValidator(_name)]
Options = Annotated[
    tuple[Annotated[str, AfterValidator(_option)], ...], CommaSeparated, BeforeValidator(_as_pairs)
]


class PluginSettings(Settings):
    """Plug-ins"""

    plugins: Annotated[
        tuple[Annotated[Path, AfterValidator(_python_file)], ...], CommaSeparated
    ] = Field(
        (), description="Python files with strategies, codecs or transforms that a run may name."
    )

    @model_validator(mode="before")
    @classmethod
    def _take_files_out(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Turn FILE.py:NAME into NAME and one of the `plugins`, so that no path is sent."""
        values, files = dict(values), []

        def name_in(reference: Any) -> Any:
            file, _, name = str(reference).strip().rpartition(":")
            if not file.endswith(".py"):
                return reference
            files.append(Path(file).expanduser().resolve())
            return name

        for key in values.keys() & PLUGIN_KEYS:
            value = _listed(values[key]) if key == "transforms" else values[key]
            values[key] = list(map(name_in, value)) if isinstance(value, list) else name_in(value)
        if files:
            values["plugins"] = list(
                dict.fromkeys([*_listed(values.get("plugins", ())), *sorted(files)])
            )
        return values


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return value.split(",") if isinstance(value, str) else [value]

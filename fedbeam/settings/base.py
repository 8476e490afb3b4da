"""The base of all settings, and errors that name the setting, the rule and the value."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from fedbeam.errors import InputError, suggest


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def choices(annotation: Any) -> Iterator[str]:
    """Yield the words that a field of this type accepts, if it is a choice of words."""
    for argument in get_args(annotation):
        if get_origin(annotation) is not Literal:
            yield from choices(argument)
        elif isinstance(argument, str):
            yield argument


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


CommaSeparated = BeforeValidator(_split_commas)
"""Marks a tuple field that may be written `1,2,3`, or as a single number."""


class Settings(BaseModel):
    """A frozen group of settings. A command's settings inherit from every group it takes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    refused: ClassVar[frozenset[str]] = frozenset()
    """Inherited settings that this class only refuses. Help and the reference leave them out."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> Self:
        """Check what a user wrote. `origins` says where a key stood, if it was no flag."""
        try:
            return cls.model_validate({key: cls._fold(key, values[key]) for key in values})
        except ValidationError as error:
            # A misspelt key explains a missing one, so it is reported first.
            first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            raise InputError(cls._explain(first, origins or {})) from None

    @classmethod
    def of(cls, other: "Settings", **changes: Any) -> Self:
        """Return the settings of this class that `other` was given, with some changed."""
        shared = {key: value for key, value in other.given().items() if key in cls.model_fields}
        return cls.parse(shared | changes)

    def given(self) -> dict[str, Any]:
        """Return the settings that were not left to their defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Return these settings, with other defaults for those that were not given."""
        return self.parse({**defaults, **self.given()})

    @classmethod
    def _choices(cls, key: str) -> list[str]:
        return list(choices(cls.model_fields[key].annotation)) if key in cls.model_fields else []

    @classmethod
    def _fold(cls, key: str, value: Any) -> Any:
        """Let a choice of words be written in any letter case."""
        is_choice = isinstance(value, str) and value.strip().lower() in cls._choices(key)
        return value.strip().lower() if is_choice else value

    @classmethod
    def _explain(cls, detail: ErrorDetails, origins: Mapping[str, str]) -> str:
        rule = detail["msg"].removeprefix("Value error, ").replace("Input should", "should", 1)
        if not detail["loc"]:
            return rule
        key, value = str(detail["loc"][0]), detail["input"]
        name = f"'{key}' in {origins[key]}" if key in origins else flag(key)
        if detail["type"] == "extra_forbidden":
            return f"{name} is not a setting of this command.{suggest(key, cls.model_fields)}"
        if detail["type"] == "missing" and len(detail["loc"]) == 1:
            return f"{name} is required: {cls.model_fields[key].description}"
        return f"{name}: {rule}, got {value!r}.{suggest(str(value), cls._choices(key))}"

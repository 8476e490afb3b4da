"""The base of all settings, and errors that name the setting, the rule and the value."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from fedbeam.errors import InputError, suggest


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def quoted(value: object) -> str:
    """Return a user's value as a message shows it: in quotes if it is text, and never long."""
    try:
        return shown if len(shown := repr(value)) <= 200 else f"{shown[:40]}..."
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a number with too many digits"


def _fits_64_bits(value: Any) -> Any:
    """Refuse an integer that no file, message or array could hold, whatever its setting's range."""
    for each in value if isinstance(value, tuple) else (value,):
        if isinstance(each, int) and not -(2**63) <= each < 2**63:
            raise ValueError("is too large a number")
    return value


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


def _is_utf8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("should be valid UTF-8") from None
    return text


Utf8Text = Annotated[str, AfterValidator(_is_utf8)]
"""Text that goes into a message. A command line can also hold bytes that are no text."""


class Settings(BaseModel):
    """A frozen group of settings. A command's settings inherit from every group it takes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    refused: ClassVar[frozenset[str]] = frozenset()
    """Inherited settings that this class only refuses. Help and the reference leave them out."""

    _check_integers = field_validator("*")(_fits_64_bits)

    @classmethod
    def parse(cls, values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> Self:
        """Check what a user wrote. `origins` says where a key stood, if it was no flag."""
        try:
            return cls.model_validate({key: cls.plain_word(key, values[key]) for key in values})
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
    def plain_word(cls, key: str, value: Any) -> Any:
        """Let a choice of words be written in any letter case, or in full-width letters."""
        word = normalize("NFKC", value).strip().lower() if isinstance(value, str) else None
        return word if word in cls._choices(key) else value

    @classmethod
    def _explain(cls, detail: ErrorDetails, origins: Mapping[str, str]) -> str:
        rule = detail["msg"].removeprefix("Value error, ").replace("Input should", "should", 1)
        if not detail["loc"]:
            return rule
        key, value = str(detail["loc"][0]), detail["input"]
        typed = value[:80] if isinstance(value, str) else ""
        name = f"'{key:.80}' in {origins[key]}" if key in origins else flag(key)
        if detail["type"] == "extra_forbidden":
            return f"{name} is not a setting of this command.{suggest(key[:80], cls.model_fields)}"
        if detail["type"] == "missing" and len(detail["loc"]) == 1:
            return f"{name} is required: {cls.model_fields[key].description}"
        return f"{name}: {rule:.300}, got {quoted(value)}.{suggest(typed, cls._choices(key))}"

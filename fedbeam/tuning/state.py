"""Tuners' state as JSON, which keeps every float exactly and is checked when read back."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fedbeam.errors import InputError


class State(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        # The stored format, like the protobuf messages, calls hyperparameters "knobs".
        alias_generator=lambda name: name.replace("hyperparameters", "knobs"),
        populate_by_name=True,
    )

    def dump(self) -> bytes:
        return self.model_dump_json(by_alias=True).encode()

    @classmethod
    def load(cls, saved: bytes) -> Self:
        try:
            return cls.model_validate_json(saved)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise InputError(
                f"The tuner's saved state is damaged, or is another tuner's: {reason}."
            ) from None

"""What is known of the antenna array behind a file of channels."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from fedbeam.errors import InputError
from fedbeam.settings.base import Settings, flag

if TYPE_CHECKING:
    from fedbeam.radio.arrays import AntennaArray

_PRESETS = {
    "sionna": {"element_order": "vertical-first", "steering_sign": "+"},
    "deepmimo": {"element_order": "horizontal-first", "steering_sign": "+"},
}
_ARRAY_SIZE = r"(?:([1-9]\d{0,5})[x×])?([1-9]\d{0,5})"  # noqa: RUF001
CONVENTIONS = ("array", "element_order", "steering_sign")


def _array_size(value: Any) -> str:
    size = re.fullmatch(_ARRAY_SIZE, str(value).lower().replace(" ", ""))
    if size is None:
        raise ValueError("should be a count such as 64, or rows x columns such as 8x8")
    return size[2] if size[1] in (None, "1") else f"{size[1]}x{size[2]}"


def _sign(value: Any) -> Any:
    return {"1": "+", "+1": "+", "+j": "+", "-1": "-", "-j": "-"}.get(str(value), value)


ArraySize = Annotated[str, BeforeValidator(_array_size)]


class ArraySettings(Settings):
    """The antenna array"""

    array: ArraySize | None = Field(
        None,
        description="Antennas in a line (64), or rows x columns (4x8 for DeepMIMO's [8, 4]). "
        "Default: a line.",
    )
    element_order: Literal["horizontal-first", "vertical-first"] | None = Field(
        None,
        description="A planar array's elements go along each row, bottom row first (the "
        "default), or down each column from the top.",
    )
    steering_sign: Annotated[Literal["+", "-"], BeforeValidator(_sign)] | None = Field(
        None, description="The sign in a path's phase exp(±jπ·m·sin φ). Default: +."
    )
    preset: Literal["sionna", "deepmimo"] | None = Field(
        None, description="Take the element order and the steering sign of this simulator."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        preset = _PRESETS.get(str(values.get("preset")), {})
        return values | {key: value for key, value in preset.items() if not values.get(key)}

    @classmethod
    def describing(cls, array: "AntennaArray") -> "ArraySettings":
        return ArraySettings(
            array=str(array),
            element_order="vertical-first" if array.vertical_first else "horizontal-first",
            steering_sign="+" if array.sign > 0 else "-",
            preset=None,
        )

    def stated(self) -> dict[str, str]:
        """Return the conventions that were given, by key."""
        return {key: value for key in CONVENTIONS if (value := getattr(self, key))}

    def over(self, fallback: "ArraySettings") -> "ArraySettings":
        """Return these conventions, with those that they leave open taken from `fallback`."""
        return ArraySettings.parse(fallback.stated() | self.stated())

    def antenna_array(self, num_antennas: int) -> "AntennaArray":
        """Return the array behind channels of this length, with defaults for what is open."""
        from fedbeam.radio.arrays import AntennaArray

        *rows, columns = map(int, (self.array or str(num_antennas)).split("x"))
        if math.prod(rows) * columns != num_antennas:
            raise InputError(
                f"{flag('array')} {self.array} has {math.prod(rows) * columns} antennas, "
                f"but the channels have {num_antennas}."
            )
        return AntennaArray(
            num_rows=math.prod(rows),
            num_columns=columns,
            vertical_first=self.element_order == "vertical-first",
            sign=-1 if self.steering_sign == "-" else 1,
        )

"""How data is read or generated, and which of its rows are held back."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedbeam.errors import InputError
from fedbeam.settings.base import CommaSeparated, Settings, flag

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


AXES = ("row", "antenna", "beam", "subcarrier", "receiver", "path", "part")


def _axes(value: Any) -> str:
    written = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    axes = [word.removesuffix("s") for word in re.findall(r"[^\s,]+", written.lower())]
    for axis in axes:
        if axis not in AXES:
            raise ValueError(f"'{axis}' is none of the words {', '.join(AXES)}")
    if ("antenna" in axes) == ("beam" in axes):
        raise ValueError("should name either an antenna axis or a beam axis")
    return ",".join(axes)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) != len(names) or len(names) < 2:
        raise ValueError("should be two or more different names")
    return names


BeamNames = Annotated[
    tuple[Annotated[str, BeforeValidator(str)], ...], CommaSeparated, AfterValidator(_distinct)
]
ColumnSource = Annotated[Literal["none", "file"] | Path | None, Field(union_mode="left_to_right")]


class ReadSettings(ArraySettings):
    """Reading the data"""

    variable: str | None = Field(
        None, description="The variable that holds the data, or two as REAL,IMAGINARY."
    )
    axes: Annotated[str, BeforeValidator(_axes)] | None = Field(
        None,
        description="What each axis is, such as antenna,row. The words: row, antenna, beam, "
        "subcarrier, receiver, path (summed) and part (real, imaginary).",
    )
    power_unit: Literal["linear", "db"] | None = Field(
        None, description="The data are beam powers in this unit."
    )
    beam_names: BeamNames | None = Field(
        None,
        description="All the beams, in order, such as 1,2,3,61: to name the columns of an array, "
        "to choose those of a table, or to add those that a long log has not heard.",
    )
    missing: Literal["not-heard", "not-measured"] = Field(
        "not-heard",
        description="What an empty cell or NaN among powers means, or a beam that a long log "
        "leaves out: too weak to be heard, or in a partial log not measured at all.",
    )
    sheet: str | None = Field(None, description="The sheet of a workbook that holds the data.")
    files: str | None = Field(
        None, description="Of a folder, read the files that match this pattern, such as 'ue*.mat'."
    )
    imag_from: Path | None = Field(None, description="The file with the channels' imaginary parts.")
    position_from: Literal["none"] | Path | None = Field(
        None, union_mode="left_to_right", description="The variable or file with the positions."
    )
    group_from: ColumnSource = Field(
        None,
        description="The variable or file that says which rows stay together in a split, such "
        "as drive numbers. With 'file', each file of a folder is a group.",
    )
    ue_from: ColumnSource = Field(
        None,
        description="The variable or file that says which UE holds each row. With 'file', each "
        "file of a folder is a UE.",
    )
    site_from: ColumnSource = Field(
        None,
        description="The variable or file that says which base station each row belongs to. With "
        "'file', each file of a folder is a site.",
    )
    read_rule: int = Field(
        2,
        ge=1,
        le=2,
        description="Runs that were stored under 1 keep it, so that they resume on the same rows. "
        "It takes ids such as 007 for numbers, and marks for no reading for powers, and "
        "knows no sites.",
    )

    @property
    def column_sources(self) -> tuple[ColumnSource, ...]:
        return self.position_from, self.group_from, self.ue_from, self.site_from


class SplitRuleSettings(Settings):
    """The split's rule"""

    split_rule: int = Field(
        2,
        ge=1,
        le=2,
        description="Under 2, a row's part depends on that row or its group alone. Runs that "
        "were stored under 1 keep it. A server tells its agents which holds.",
    )


class SplitSettings(SplitRuleSettings, ReadSettings):
    """Held-back rows"""

    test: Path | None = Field(
        None, description="A file of test rows. Default: a tenth of the data, by hash."
    )
    test_area_m: float | None = Field(
        None, gt=0, description="Hold back whole squares of the map, of this side, not single rows."
    )
    split_seed: int = Field(
        0,
        ge=0,
        lt=2**63,
        description="Draws another split. Give the same to every run and agent on the same rows.",
    )
    folds: int | None = Field(
        None,
        ge=2,
        le=100,
        description="Cut the rows into this many folds of whole groups, or else of squares of the "
        "map, and test on one of them. A sweep tests on each in turn.",
    )
    fold: int | None = Field(
        None, ge=0, description="The fold to test on, counted from 0. Default: the first."
    )

    @model_validator(mode="after")
    def _names_a_fold(self) -> Self:
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise ValueError(
                f"--fold {self.fold} needs --folds {max(2, self.fold + 1)} or more, since folds "
                "are counted from 0."
            )
        if self.folds and self.test:
            raise ValueError("--folds does not go with --test: each says which rows are tested.")
        return self

    @property
    def overrides_stated_split(self) -> bool:
        """Whether these settings ask for a split of their own, whatever a `split` column says."""
        return bool(self.test_area_m or self.folds)


class SyntheticSettings(Settings):
    """Synthetic channels"""

    scenario: int = Field(
        2, ge=1, le=2, description="1: every UE roams the whole cell. 2: each keeps to its sector."
    )
    rows_per_ue: int = Field(500, ge=1, description="Channels drawn for each UE.")

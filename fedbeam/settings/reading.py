"""How to read a data file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fedbeam.settings.antennas import ArraySettings
from fedbeam.settings.base import CommaSeparated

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
    read_rule: int = Field(
        2,
        ge=1,
        le=2,
        description="Runs that were stored under 1 keep it, so that they resume on the same rows. "
        "It takes ids such as 007 for numbers, and marks for no reading for powers.",
    )

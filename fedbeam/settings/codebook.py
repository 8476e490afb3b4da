"""Which beams a model chooses from."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fedbeam.settings.antennas import ArraySize
from fedbeam.settings.base import Settings


class CodebookSettings(Settings):
    """The codebook"""

    codebook: Literal["dft", "angle"] | Path = Field(
        "dft",
        union_mode="left_to_right",
        description="DFT beams, beams at equal angles, or a file of your own "
        "complex beams, one a row.",
    )
    beams: ArraySize | None = Field(
        None, description="Beams in the codebook (128, or 16x16). Default: one per antenna."
    )

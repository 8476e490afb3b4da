"""How to read a data file."""

from typing import Literal

from pydantic import Field

from fedbeam.settings.antennas import ArraySettings


class ReadSettings(ArraySettings):
    """Reading the data"""

    power_unit: Literal["linear", "db"] | None = Field(
        None, description="The file holds beam powers in this unit."
    )

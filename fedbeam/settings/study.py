"""The settings that both reproductions of a paper have."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fedbeam.settings.address import HostPort
from fedbeam.settings.base import Settings


class StudySettings(Settings):
    """The reproduction"""

    out: Path = Field(
        description="The folder for runs and results. The same command goes on there."
    )
    quick: bool = Field(False, description="Shrink the experiments to a few minutes of two cores.")
    resume: bool = Field(
        False, description="Take what is not given from the reproduction that --out holds."
    )
    workers: int | None = Field(
        None, ge=1, le=100_000, description="Runs at a time. Default: one for each core."
    )
    ray: HostPort | None = Field(
        None, description="Spread the runs over the Ray cluster whose head is at HOST:PORT."
    )
    device: Literal["cuda", "cpu"] | None = Field(
        None, description="Let torch compute many UEs' gradients at once on this device."
    )

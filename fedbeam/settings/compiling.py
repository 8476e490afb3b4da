"""Compiling a model ahead of its run."""

from pathlib import Path

from pydantic import Field

from fedbeam.settings.reading import ReadSettings
from fedbeam.settings.task import TaskSettings


class CompileSettings(TaskSettings, ReadSettings):
    """The bundle"""

    out: Path = Field(description="The bundle file to write.")
    data: Path | None = Field(
        None,
        description="Data of the kind that the UEs hold. Without it, give --array for channels, "
        "or --beams and --power-unit for beam powers.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Fixes the first values of your own model.")

"""The settings of the commands that compile, score, export and report on a model."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fedbeam.settings.base import Settings, flag
from fedbeam.settings.data import ReadSettings
from fedbeam.settings.task import MeasurementSettings, TaskSettings

CELL_UES = 10
"""The score `cell_probes` counts what a base station sends to find a beam for so many UEs."""


class CompileSettings(TaskSettings, ReadSettings):
    """The bundle"""

    out: Path = Field(description="The bundle file to write.")
    data: Path | None = Field(
        None,
        description="Data of the kind that the UEs hold. Without it, give --array for channels, "
        "or --beams and --power-unit for beam powers.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Fixes the first values of your own model.")


class ComparisonSettings(Settings):
    """Comparisons"""

    central: bool = Field(
        False, description="Also train the same model on the pooled training rows, and score it."
    )
    link_snr_db: float = Field(
        10.0, ge=-100, le=200, description="The link SNR at which sum rates are reported."
    )


class ScoringSettings(MeasurementSettings, ReadSettings):
    """The rows to score"""

    rows: Literal["unseen", "test", "all"] | None = Field(
        None,
        description="Rows that the run did not train or validate on (the default, if its folder "
        "lists them); those that training holds back of any file (the default otherwise); or all.",
    )
    run: Path | None = Field(
        None, description="The run folder that the model came from. Default: the model's folder."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Fixes the simulated noise.")


class EvaluateSettings(ComparisonSettings, ScoringSettings):
    """Evaluation"""

    model: Path = Field(description="A model.onnx, or the run folder that holds one.")
    data: Path = Field(description="Channels, or the powers of all beams.")
    reference: Path | None = Field(
        None,
        description="Rows for nearest neighbours, the most frequent beam and --central. "
        "Default: the training rows of DATA, if it has any.",
    )


class ExportSettings(ScoringSettings):
    """Export"""

    model: Path = Field(description="A model.onnx, or the run folder that holds one.")
    out: Path | None = Field(
        None, description="The file to write. Default: beside the model, named for its form."
    )
    weights: Literal["float32", "int8"] = Field(
        "float32", description="How weights are stored. Arithmetic is float32 either way."
    )
    batch_size: int | None = Field(
        None, ge=1, le=1024, description="Take exactly this many rows at a time. Default: any."
    )
    data: Path | None = Field(
        None,
        description="Channels, or the powers of all beams, on which to measure the loss of "
        "accuracy. Default: the test rows of the model's run.",
    )

    @model_validator(mode="after")
    def _describe_given_data(self) -> Self:
        about_data = self.model_fields_set & {"rows", *ReadSettings.model_fields}
        if about_data and self.data is None:
            flags = ", ".join(map(flag, sorted(about_data)))
            raise ValueError(f"Flags that describe a file need --data: {flags}.")
        return self


class ReportSettings(Settings):
    """The report"""

    runs: list[Path] = Field(max_length=100, min_length=1, description="One or more run folders.")
    out: Path | None = Field(
        None,
        description="A new or empty folder. Default: the run's own, or for several runs a new one "
        "under comparisons/.",
    )

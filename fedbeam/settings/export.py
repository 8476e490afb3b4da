"""The form in which a model goes to a handset."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fedbeam.settings.base import flag
from fedbeam.settings.evaluation import ScoringSettings
from fedbeam.settings.reading import ReadSettings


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

"""How a trained model is scored."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fedbeam.settings.base import Settings
from fedbeam.settings.reading import ReadSettings
from fedbeam.settings.task import MeasurementSettings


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

"""What is learned."""

from typing import Annotated, Literal

from pydantic import Field

from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.codebook import CodebookSettings

ModelName = Literal["beamspace", "flhb", "mlp", "cnn", "dense", "resnet18"]
SnrDb = Annotated[float, Field(ge=-100, le=200)]


class ExampleSettings(Settings):
    """Labels and noise"""

    label: Literal["best-beam", "direction"] = Field(
        "best-beam",
        description="Learn the beam of highest gain, or the angle that holds the user's direction.",
    )
    snr_db: SnrDb = Field(
        20.0, description="The SNR at which the model is scored; 5 in the paper's setting."
    )
    train_snr_db: Annotated[tuple[SnrDb, ...], CommaSeparated] = Field(
        (15.0, 20.0, 25.0), min_length=1, description="SNRs to train on; --snr-db if that is given."
    )


class TaskSettings(ExampleSettings, CodebookSettings):
    """The model"""

    model: ModelName = Field(
        "beamspace", description="The network. Images default to cnn (grey) or resnet18 (colour)."
    )

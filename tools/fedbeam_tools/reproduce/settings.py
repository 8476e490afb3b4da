"""The settings of `fedbeam reproduce`. They stand apart so that `--help` imports no numpy."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fedbeam.settings.base import CommaSeparated
from fedbeam.settings.sweep import StudySettings
from fedbeam.settings.tuning import MAX_HYPERPARAMETER

ImageModel = Literal["cnn", "dense", "resnet18"]
_Accuracy = Annotated[float, Field(ge=0.01, lt=1)]


class FlhbSettings(StudySettings):
    """Its size"""

    rounds: int | None = Field(
        None, ge=1, le=10**9, description="Rounds of the paper's models. Default: 37,500."
    )
    rows_per_ue: int | None = Field(
        None, ge=1, le=50_000, description="Training channels of each UE. Default: 500."
    )
    batch_size: int | None = Field(
        None, ge=8, le=65536, multiple_of=8, description="Rows in a round, in all. Default: 128."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Fixes the channels, the noise and the runs.")


class FedtuneSettings(StudySettings):
    """The experiments"""

    data: Path = Field(
        description="The folder of MNIST or of CIFAR-10's binary version, or one that holds both."
    )
    seeds: int = Field(3, ge=1, le=100, description="Repeat every run with this many seeds.")
    mixes: int = Field(
        11,
        ge=1,
        le=11,
        description="Take only this many mixes of weights: each cost alone, all four, then pairs.",
    )
    model: ImageModel | None = Field(
        None, description="Default: the paper's, cnn for MNIST and resnet18 for CIFAR-10."
    )
    target: _Accuracy | None = Field(
        None, description="The tables' accuracy. Default: the paper's, 0.8 and 0.4."
    )
    curve_targets: Annotated[tuple[_Accuracy, ...], CommaSeparated] | None = Field(
        None,
        min_length=1,
        max_length=20,
        description="The curves' accuracies, besides --target. Default: 3/4, 7/8 and 9/8 of it.",
    )
    rate: float = Field(0.01, gt=0, description="The learning rate. The paper states none.")
    max_edge_rounds: int = Field(
        64,
        ge=1,
        le=MAX_HYPERPARAMETER,
        description="An edge that runs until the target stops here. The paper has no limit.",
    )

"""What is learned: the codebook, the noise, and the model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.data import ArraySize, BeamNames
from fedbeam.settings.models import CUSTOM as CUSTOM
from fedbeam.settings.models import MODELS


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


if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*MODELS, CUSTOM]
ProbeKind = Literal["learned", "subset", "wide"]
PositionUnit = Literal["metres", "degrees"]
Use = Annotated[
    tuple[Literal["position", "history"], ...],
    CommaSeparated,
    AfterValidator(lambda names: tuple(sorted(set(names), reverse=True))),
]
SnrDb = Annotated[float, Field(ge=-100, le=200)]
MAX_PHASE_BITS = 16


class CodeReference(NamedTuple):
    """A user's Python file and a name in it, written FILE.py:NAME."""

    file: Path
    name: str

    @classmethod
    def parse(cls, written: Path, default_name: str) -> Self:
        if written.suffix == ".py":
            return cls(written, default_name)
        file, _, name = str(written).rpartition(":")
        return cls(Path(file), name)


def _names_code(value: object) -> bool:
    return CodeReference.parse(Path(str(value)), "").file.suffix == ".py"


def _known_or_own(model: object) -> object:
    if model not in get_args(ModelName) and not _names_code(model):
        raise ValueError(f"should be one of {', '.join(MODELS)}, or your own as FILE.py:FUNCTION")
    return model


def _own_loss(loss: object) -> object:
    if loss not in (None, CUSTOM) and not _names_code(loss):
        raise ValueError("should be your own loss, as FILE.py:FUNCTION")
    return loss


class MeasurementSettings(Settings):
    """Noise and hardware"""

    snr_db: SnrDb = Field(
        20.0, description="The SNR at which the model is scored; 5 in the paper's setting."
    )
    noise_floor_db: float | None = Field(
        None,
        ge=-1000,
        le=1000,
        description="One noise power for all rows, in dB of the data's own unit, in place of any "
        "SNR. Measured powers below it are not heard.",
    )
    phase_bits: int | None = Field(
        None, ge=1, le=MAX_PHASE_BITS, description="Bits of the phase shifters that form probes."
    )
    power_step_db: float | None = Field(
        None, ge=0.01, le=20, description="The step in which the probes' powers are reported."
    )
    differential_step_db: float | None = Field(
        None,
        ge=0.01,
        le=20,
        description="The step in which all but the strongest of the fixed probes are reported, "
        "counted down from it. NR has 2, with --power-step-db 1.",
    )
    measurement_error_db: float | None = Field(
        None, ge=0, le=30, description="A normal error on every power that is measured."
    )
    position_error_m: float | None = Field(
        None,
        ge=0,
        le=10_000,
        description="With --use position, a normal error on each axis of every position. "
        "Default: 2 for positions in metres, and 0 for GPS fixes.",
    )
    accept_db: float | None = Field(
        None,
        ge=0,
        le=60,
        description="With --search, stop once the model expects to lose no more dB than this. "
        "It can be changed after training.",
    )
    report_snr_db: Annotated[
        tuple[SnrDb, ...], CommaSeparated, AfterValidator(lambda snrs: tuple(sorted(set(snrs))))
    ] = Field(
        (0.0, 10.0, 20.0, 30.0),
        max_length=16,
        description="SNRs of the table by SNR; under a noise floor, the edges of its bands.",
    )


class ExampleSettings(MeasurementSettings):
    """Labels and noise"""

    label: Literal["best-beam", "direction"] = Field(
        "best-beam",
        description="Learn the beam of highest gain, or the angle that holds the user's direction.",
    )
    train_snr_db: Annotated[tuple[SnrDb, ...], CommaSeparated] = Field(
        (15.0, 20.0, 25.0), min_length=1, description="SNRs to train on; --snr-db if that is given."
    )


class TaskSettings(ExampleSettings, CodebookSettings):
    """The model"""

    model: Annotated[ModelName | Path, BeforeValidator(_known_or_own)] = Field(
        "beamspace",
        union_mode="left_to_right",
        description="The network, or your own as FILE.py:FUNCTION. With --probes, and for beam "
        "powers, it is probe. Images default to cnn (grey) or resnet18 (colour).",
    )
    loss: Annotated[Literal["custom"] | Path | None, BeforeValidator(_own_loss)] = Field(
        None,
        union_mode="left_to_right",
        description="Your own loss, in torch, as FILE.py:FUNCTION. Default: the cross-entropy.",
    )
    bundle: Path | None = Field(
        None, description="A compiled model, from `fedbeam compile` or a run. It needs no torch."
    )
    init: Path | None = Field(
        None, description="Start from the model that the run in this folder has learned."
    )
    probes: int | None = Field(
        None,
        ge=0,
        le=256,
        description="Predict from this many received powers (M), or with 0 from position alone. "
        "Default: the whole channel; 8 of a file of beam powers; 0 with only --use position.",
    )
    probe_kind: ProbeKind | None = Field(
        None,
        description="Learned constant-modulus beams (the default for channels), an evenly spread "
        "subset of the codebook (the only choice for beam powers), or wide beams.",
    )
    probe_beams: BeamNames | None = Field(
        None,
        description="Set B: the fixed probes, as beams of the codebook in the data's own names, "
        "such as 0,5,18. Default: learned from the data by the tracker, and else evenly spread.",
    )
    search: bool = Field(
        False, description="Measure in stages, and stop when sure, in place of fixed --probes."
    )
    use: Use = Field(
        (), description="What else the model is told: position, history, or position,history."
    )
    ahead: int = Field(
        0, ge=0, le=1000, description="Predict the best beam of this many rows later in a drive."
    )
    position_unit: PositionUnit | None = Field(
        None,
        description="With --use position: x and y in metres, or latitude and longitude in degrees. "
        "Default: as the data shows.",
    )
    simulation_steps: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="Steps in which a search on channels learns from simulated paths, before any "
        "UE trains it. Default: by the size of the array.",
    )

    @property
    def runs_search(self) -> bool:
        """Whether the model is one that says what to measure, if only in one stage or none."""
        return bool(self.search or self.use or self.ahead or self.model == "tracker")

    @property
    def model_name(self) -> ModelName:
        return CUSTOM if isinstance(self.model, Path) else self.model

    @property
    def own_model(self) -> CodeReference | None:
        """The function or class that builds the user's model, if a file was given."""
        return CodeReference.parse(self.model, "build") if isinstance(self.model, Path) else None

    @property
    def own_loss(self) -> CodeReference | None:
        """The user's loss, if a file was given."""
        return CodeReference.parse(self.loss, "loss") if isinstance(self.loss, Path) else None

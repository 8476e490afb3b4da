"""What a run costs, and how its K, E_c and E_b are tuned to cost less."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.network import EndpointText

_SMALLEST, _LARGEST = 1e-6, 1e12


def _per_ue_entry(entry: Any) -> float | str:
    name, named, number = str(entry).rpartition("=")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not _SMALLEST <= value <= _LARGEST or (named and not name.strip()):
        raise ValueError(f"should list numbers from {_SMALLEST:g} to {_LARGEST:g}, or NAME=NUMBER")
    return f"{name.strip()}={value!r}" if named else value


def _per_ue(entries: tuple[float | str, ...]) -> tuple[float | str, ...]:
    checked = tuple(map(_per_ue_entry, entries))
    if all(isinstance(entry, str) for entry in checked):
        raise ValueError("should also hold a plain number, for the UEs that it does not name")
    return checked


PerUe = Annotated[tuple[float | str, ...], AfterValidator(_per_ue), CommaSeparated]
"""Numbers that are dealt over the UEs in turn, and `NAME=NUMBER` entries for single UEs."""


class CostSettings(Settings):
    """Costs"""

    costs: Literal["modelled", "measured"] = Field(
        "modelled",
        description="Work costs out from the settings below, or take the seconds, samples and "
        "bytes that were measured. A `server` or a job with the priced tuner measures, unless "
        "--epsilon is given or one of the settings below is changed.",
    )
    work_per_sample: float = Field(
        1.0, gt=0, le=1e15, description="Work units that one training sample takes."
    )
    ue_speed: PerUe = Field(
        (1.0,),
        description="Work units a UE does in a time unit. A list (1,1,0.1) is dealt over the UEs; "
        "NAME=NUMBER in it sets one UE.",
    )
    ue_distance_m: PerUe = Field(
        (200.0,), description="A UE's distance from its server. Takes a list, as --ue-speed does."
    )
    ue_power_w: PerUe = Field(
        (0.5,), description="A UE's transmit power. Takes a list, as --ue-speed does."
    )
    uplink_bandwidth_hz: float = Field(
        20e6, ge=1, le=1e12, description="The band that one server's participants share equally."
    )
    noise_w_per_hz: float = Field(5e-20, ge=1e-30, le=1, description="The uplink's noise density.")
    gain_at_1m_db: float = Field(-40.0, ge=-200, le=100, description="The path gain at 1 m.")
    path_loss_exponent: float = Field(
        4.0, ge=0, le=8, description="The path gain falls with this power of distance."
    )
    min_fading: float = Field(
        0.1,
        ge=1e-6,
        le=1,
        description="The least Rayleigh fading gain. With none, the mean upload takes forever.",
    )
    backhaul_bps: float = Field(100e6, ge=1, description="The rate from an edge to the cloud.")
    download_s: float = Field(
        0.1, ge=0, le=1e9, description="The time to send the root's model to the UEs."
    )
    load_per_upload: float = Field(
        1.0, gt=0, le=1e15, description="The transmission load of one upload of float32 values."
    )

    @property
    def describes_links(self) -> bool:
        """Whether any setting of the model of links and processors differs from its default."""
        fields = CostSettings.model_fields
        return any(getattr(self, key) != fields[key].default for key in fields.keys() - {"costs"})


TunerName = Literal["fedtune", "priced"]
Comparison = Literal["paper", "reference"]
MAX_HYPERPARAMETER = 1_000_000
"""Stands for "no bound"."""

_FOUR_COSTS = "computation time, transmission time, computation load, transmission load"
# Lets a third be written 0.333.
_SUM_TOLERANCE = 0.002


def check_preferences(weights: Sequence[float]) -> tuple[float, ...]:
    if len(weights) != 4:
        raise ValueError(f"should be four weights ({_FOUR_COSTS})")
    if not all(0 <= weight <= 1 for weight in weights):
        raise ValueError("should be weights from 0 to 1")
    if abs(sum(weights) - 1) > _SUM_TOLERANCE:
        raise ValueError(f"should sum to 1, not {sum(weights):g} (a third may be written 1/3)")
    return tuple(weights)


def check_signs(signs: Sequence[int]) -> tuple[int, ...]:
    if len(signs) != 4 or not set(signs) <= {-1, 1}:
        raise ValueError(f"should be four of 1 and -1 ({_FOUR_COSTS})")
    return tuple(signs)


def _fraction(value: Any) -> Any:
    try:
        numerator, denominator = map(float, str(value).split("/"))
        return numerator / denominator
    except (ValueError, ZeroDivisionError):
        return value


_Weight = Annotated[float, BeforeValidator(_fraction)]
_Preferences = Annotated[tuple[_Weight, ...], AfterValidator(check_preferences), CommaSeparated]
_Signs = Annotated[tuple[int, ...], AfterValidator(check_signs), CommaSeparated]


class TuningSettings(Settings):
    """Tuning"""

    tuner: TunerName | None = Field(
        None,
        description="Tune participants, local steps and edge rounds while training. Default: "
        "priced with --prefer, otherwise none.",
    )
    prefer: _Preferences | None = Field(
        None, description=f"Four weights that sum to 1: {_FOUR_COSTS}. Default: equal."
    )
    tune_mode: Literal["global", "hybrid", "local"] = Field(
        "global",
        description="With edges: the cloud tunes everything; or edges run until they meet the "
        "target, and the cloud (hybrid) or each edge (local) tunes the rest.",
    )
    max_edge_rounds: int = Field(
        8,
        ge=1,
        le=MAX_HYPERPARAMETER,
        description="An edge that runs until the target stops here at most.",
    )
    keep_edge_tuners: bool = Field(
        False, description="In local mode, keep each edge's tuner from one epoch to the next."
    )
    min_tuned_participants: int = Field(
        1,
        ge=1,
        le=MAX_HYPERPARAMETER,
        description="The fewest participants that a tuner may choose.",
    )
    max_tuned_local_steps: int | None = Field(
        None,
        ge=1,
        le=MAX_HYPERPARAMETER,
        description="The most local steps that a tuner may choose.",
    )
    max_tuned_edge_rounds: int | None = Field(
        None,
        ge=1,
        le=MAX_HYPERPARAMETER,
        description="The most edge rounds that a tuner may choose.",
    )
    fedtune_comparison: Comparison = Field(
        "paper", description="Judge a move as the paper does, or as its authors' program does."
    )
    fedtune_edge_signs: _Signs = Field(
        (-1, -1, -1, -1),
        description="Which costs want more (1) or fewer (-1) edge rounds. For a slow backhaul: "
        "-1,1,-1,-1.",
    )
    fedtune_threshold: float = Field(
        0.01, ge=1e-9, lt=1, description="FedTune decides once accuracy has risen by more."
    )
    fedtune_penalty: float = Field(
        10.0, ge=1, description="FedTune's factor on the costs that opposed a bad move."
    )

    @model_validator(mode="after")
    def _mode_needs_tuner(self) -> Self:
        if self.tune_mode != "global" and self.active_tuner is None:
            raise ValueError(f"--tune-mode {self.tune_mode} needs --tuner or --prefer.")
        return self

    @property
    def active_tuner(self) -> TunerName | None:
        return self.tuner or ("priced" if self.prefer else None)

    @property
    def preferences(self) -> tuple[float, ...]:
        return self.prefer or (0.25, 0.25, 0.25, 0.25)

    @property
    def edges_run_to_target(self) -> bool:
        """Whether an edge's epoch ends at the target or `max_edge_rounds`, and not after E_b."""
        return self.tune_mode != "global"


class RemoteTunerSettings(Settings):
    """This server's optimizer"""

    optimizer: EndpointText | None = Field(
        None,
        description="Send each round to the optimizer at this endpoint (tcp://HOST:PORT), and "
        "take its advice.",
    )
    optimizer_timeout_s: float = Field(
        2.0, gt=0, le=3600, description="Go on without the optimizer if it takes longer to reply."
    )

"""Whether, where and towards what a run's K, E_c and E_b are tuned."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.optimizer import EndpointText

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
    optimizer: EndpointText | None = Field(
        None,
        description="Send each round to the optimizer at this endpoint (tcp://HOST:PORT), and "
        "take its advice.",
    )
    optimizer_timeout_s: float = Field(
        2.0, gt=0, le=3600, description="Go on without the optimizer if it takes longer to reply."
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

"""What every tuner is given: the description of its run, and its saved state."""

import math
from dataclasses import dataclass, field, replace
from typing import Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from fedbeam.errors import InputError
from fedbeam.settings.tuning import (
    MAX_HYPERPARAMETER,
    Comparison,
    TunerName,
    TuningSettings,
    check_preferences,
    check_signs,
)
from fedbeam.tuning.convergence import ConvergenceModel
from fedbeam.tuning.costs import CostModel
from fedbeam.tuning.hyperparameters import Hyperparameters
from fedbeam.tuning.pricing import Compression, Pricing, modelled_pricing

_MAX_COMPRESSIONS = 16


@dataclass(frozen=True, kw_only=True)
class TunerConfig:
    """All that a tuner is told about a run. With no `tuner`, the hyperparameters stay at `start`.

    Attributes:
        preferences: The weights of the four costs.
        team_size: K moves in steps of this many UEs.
        measured_costs: Whether costs are measured or modelled. If they are measured, and
            `pricing` states no times, `priced` learns its prices from the reports.
        compressions: Those that `priced` chooses from, the run's own first; or none.
        convergence: Only `priced` uses this and `pricing`. Only `fedtune` uses the last four.
    """

    start: Hyperparameters
    tuner: TunerName | None = None
    preferences: tuple[float, ...] = (0.25, 0.25, 0.25, 0.25)
    lowest: Hyperparameters = field(default=Hyperparameters(1, 1, 1))
    highest: Hyperparameters = field(default=Hyperparameters(*[MAX_HYPERPARAMETER] * 3))
    tunes_edge_rounds: bool = False
    team_size: int = 1
    measured_costs: bool = False
    convergence: ConvergenceModel = field(default=ConvergenceModel())
    pricing: Pricing = field(default=Pricing())
    compressions: tuple[Compression, ...] = ()
    comparison: Comparison = "paper"
    edge_signs: tuple[int, ...] = (-1, -1, -1, -1)
    threshold: float = 0.01
    penalty: float = 10.0

    def __post_init__(self) -> None:
        if self.tuner not in (None, *get_args(TunerName)):
            raise InputError(f"tuner must be fedtune or priced, got {self.tuner!r:.40}")
        if self.comparison not in get_args(Comparison):
            raise InputError(f"comparison must be paper or reference, got {self.comparison!r:.40}")
        if self.team_size < 1:
            raise InputError(f"team_size must be at least 1, got {self.team_size}")
        if len(self.compressions) > _MAX_COMPRESSIONS:
            raise InputError(f"compressions must be at most {_MAX_COMPRESSIONS}")
        if not self.allows(self.start):
            raise InputError(f"start must lie from {self.lowest} to {self.highest}")
        if not 1e-9 <= self.threshold < 1:
            raise InputError(f"threshold must be from 1e-9 to under 1, got {self.threshold}")
        if not 1 <= self.penalty < math.inf:
            raise InputError(f"penalty must be finite and at least 1, got {self.penalty}")
        for name, check in (("preferences", check_preferences), ("edge_signs", check_signs)):
            try:
                check(getattr(self, name))
            except ValueError as error:
                raise InputError(f"{name} {error}") from None

    def allows(self, hyperparameters: Hyperparameters) -> bool:
        rows = zip(
            self.lowest.as_tuple(), hyperparameters.as_tuple(), self.highest.as_tuple(), strict=True
        )
        is_in_bounds = all(low <= value <= high for low, value, high in rows)
        return is_in_bounds and self._offers(hyperparameters)

    def nearest_allowed(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        """Return the counts within their bounds, and the compression if it is still on offer."""
        counts = hyperparameters.clipped(self.lowest, self.highest)
        source = hyperparameters if self._offers(hyperparameters) else self.start
        return replace(counts, bits=source.bits, keep=source.keep)

    def _offers(self, hyperparameters: Hyperparameters) -> bool:
        """Choosing no compression is always allowed, since it leaves the run with its own."""
        chosen = hyperparameters.bits, hyperparameters.keep
        is_offered = any(chosen == (each.bits, each.keep) for each in self.compressions)
        return is_offered or chosen in ((None, None), (self.start.bits, self.start.keep))


def tuner_config(
    settings: TuningSettings,
    model: CostModel,
    *,
    start: Hyperparameters,
    num_ues: int,
    num_edges: int,
    batch_size: int,
    payload_bytes: int,
    edge_payload_bytes: int,
    convergence: ConvergenceModel,
    is_edge: bool = False,
    team_size: int = 1,
    compressions: tuple[Compression, ...] = (),
) -> TunerConfig:
    """Return the config of one server's tuner; it has none if the mode tunes at another tier.

    Args:
        start: This server's own hyperparameters: at an edge, its share of the participants.
        num_ues: The UEs under this server, directly or not.
        num_edges: The edges under this server: 0 in a flat run, and at an edge.
        payload_bytes: The expected size of one UE's upload; `edge_payload_bytes`, of an edge's.
    """
    is_local = settings.tune_mode == "local"
    tunes_here = is_local if is_edge else not (is_local and num_edges)
    tuner = settings.active_tuner if tunes_here else None
    if not num_edges:
        start = replace(start, edge_rounds=1)
    elif settings.edges_run_to_target:
        start = replace(start, edge_rounds=settings.max_edge_rounds)
    num_ues = max(num_ues, start.participants)
    pricing = Pricing()
    if tuner == "priced" and model.is_measured and not model.settings.describes_links:
        pricing = Pricing(num_edges=num_edges)
    elif tuner == "priced":
        pricing = modelled_pricing(
            model,
            num_ues=num_ues,
            num_edges=num_edges,
            batch_size=batch_size,
            payload_bytes=payload_bytes,
            edge_payload_bytes=edge_payload_bytes,
            is_edge=is_edge,
        )
    return TunerConfig(
        start=start,
        tuner=tuner,
        preferences=settings.preferences,
        # The bounds are widened, if need be, to include the start.
        lowest=Hyperparameters(
            min(max(settings.min_tuned_participants, team_size), start.participants), 1, 1
        ),
        team_size=team_size,
        highest=Hyperparameters(
            num_ues,
            max(settings.max_tuned_local_steps or MAX_HYPERPARAMETER, start.local_steps),
            max(settings.max_tuned_edge_rounds or MAX_HYPERPARAMETER, start.edge_rounds),
        ),
        tunes_edge_rounds=num_edges > 0 and settings.tune_mode == "global",
        measured_costs=model.is_measured,
        convergence=convergence,
        pricing=pricing,
        compressions=compressions if tuner == "priced" else (),
        comparison=settings.fedtune_comparison,
        edge_signs=settings.fedtune_edge_signs,
        threshold=settings.fedtune_threshold,
        penalty=settings.fedtune_penalty,
    )


class State(BaseModel):
    """A tuner's state. It is saved as JSON, which keeps every float exactly."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        # The stored format, like the protobuf messages, calls hyperparameters "knobs".
        alias_generator=lambda name: name.replace("hyperparameters", "knobs"),
        populate_by_name=True,
    )

    def dump(self) -> bytes:
        return self.model_dump_json(by_alias=True).encode()

    @classmethod
    def load(cls, saved: bytes) -> Self:
        try:
            return cls.model_validate_json(saved)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise InputError(
                f"The tuner's saved state is damaged, or is another tuner's: {reason}."
            ) from None

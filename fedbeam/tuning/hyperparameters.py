"""The hyperparameters that a tuner chooses, and the report that it gets of each round."""

from dataclasses import dataclass, replace

import numpy as np

from fedbeam.errors import InputError
from fedbeam.settings.tuning import MAX_HYPERPARAMETER
from fedbeam.tuning.analytics import UeTimes
from fedbeam.tuning.costs import MAX_COST, Costs

_SUMMED = ("uplink_bytes", "downlink_bytes", "num_late", "num_rejected", "num_rounds", "num_lost")
# A mean of float32 ratios can come out slightly over 1.
_MAX_ACCURACY = 1 + 1e-6
MAX_NAME_LENGTH = 128


def run_label(name: str) -> str:
    """Return a run's name as it is shown in logs and metrics: short, printable and not empty."""
    return "".join(char if char.isprintable() else "?" for char in name[:MAX_NAME_LENGTH]) or "run"


def check_compression(bits: int, keep: float) -> None:
    if not (1 <= bits <= 8 or bits == 32) or not 1e-9 <= keep <= 1:
        raise InputError(f"bits must be 1 to 8, or 32, and keep a share, got {bits} and {keep}")


@dataclass(frozen=True)
class Hyperparameters:
    """The settings that may change from round to round: K, E_c, E_b and an update's compression.

    `bits` and `keep` are given together, and then stand in for the run's settings of those names.
    """

    participants: int
    local_steps: int
    edge_rounds: int = 1
    bits: int | None = None
    keep: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.counts().items():
            if not 1 <= value <= MAX_HYPERPARAMETER:
                raise InputError(f"{name} must be from 1 to {MAX_HYPERPARAMETER}, got {value}")
            object.__setattr__(self, name, int(value))
        if (self.bits, self.keep) != (None, None):
            check_compression(self.bits or 0, self.keep or 0)

    def counts(self) -> dict[str, int]:
        names = "participants", "local_steps", "edge_rounds"
        return dict(zip(names, self.as_tuple(), strict=True))

    def given(self) -> dict[str, float]:
        """Return the three counts by name, and `bits` and `keep` if a tuner has chosen them."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def as_tuple(self) -> tuple[int, int, int]:
        return self.participants, self.local_steps, self.edge_rounds

    def clipped(self, lowest: "Hyperparameters", highest: "Hyperparameters") -> "Hyperparameters":
        rows = zip(self.as_tuple(), lowest.as_tuple(), highest.as_tuple(), strict=True)
        return Hyperparameters(*(min(max(value, low), high) for value, low, high in rows))


@dataclass(frozen=True, kw_only=True)
class RoundReport:
    """One round of a server: a global epoch at the cloud, an edge round at an edge.

    Attributes:
        accuracy: The validation score in [0, 1], or None if this round was not scored.
        hyperparameters: What the round really used, which may differ from the advice.
        uplink_bytes: This round's alone, as are `downlink_bytes`, `num_late` and `num_rejected`.
        data_bytes: What uploading all of the UEs' data once would take.
        num_rounds: More than 1 if reports were merged. With 0 the report only carries traffic
            from outside any round, and tuners pass over it.
        num_lost: Updates that were asked for, and came late, never, or unusable.
        ue_times: The UEs' timings, if they report to this server directly.
    """

    accuracy: float | None
    costs: Costs
    hyperparameters: Hyperparameters
    uplink_bytes: int = 0
    downlink_bytes: int = 0
    data_bytes: int = 0
    round_s: float = 0.0
    num_connected: int = 0
    num_late: int = 0
    num_rejected: int = 0
    num_rounds: int = 1
    num_lost: int = 0
    ue_times: UeTimes | None = None

    def __post_init__(self) -> None:
        # NumPy's numbers do not go into JSON, and its float32 would round a tuner's arithmetic.
        for name, value in vars(self).items():
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value.item())
        if self.accuracy is not None and not 0 <= self.accuracy <= _MAX_ACCURACY:
            raise InputError(f"accuracy must be from 0 to 1, got {self.accuracy}")
        if not 0 <= self.round_s <= MAX_COST:
            raise InputError(f"round_s must be finite and not negative, got {self.round_s}")
        for name in (*_SUMMED, "data_bytes", "num_connected"):
            if not 0 <= (value := getattr(self, name)) < 2**63:
                raise InputError(f"{name} must be from 0 to 2^63, got {value}")

    def merged(self, later: "RoundReport") -> "RoundReport":
        """Return one report for both: sums of what adds up, and the latest of the rest."""
        return replace(
            later if later.num_rounds else self,
            accuracy=self.accuracy if later.accuracy is None else later.accuracy,
            costs=self.costs + later.costs,
            round_s=self.round_s + later.round_s,
            **{name: getattr(self, name) + getattr(later, name) for name in _SUMMED},
        )

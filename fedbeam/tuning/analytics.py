"""The timings of UEs that a server reports each round, and the optimizer's summary of them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fedbeam.errors import InputError
from fedbeam.tuning.costs import MAX_COST, UeWork


@dataclass(frozen=True)
class Spread:
    """The range and median of one quantity over UEs. It names no single UE."""

    lowest: float = 0.0
    median: float = 0.0
    highest: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.lowest <= self.median <= self.highest <= MAX_COST:
            raise InputError(f"a spread must be finite, in order and not negative, got {self}")

    @classmethod
    def of(cls, values: Sequence[float]) -> Self | None:
        ordered = sorted(map(float, values))
        return cls(ordered[0], statistics.median(ordered), ordered[-1]) if ordered else None

    @classmethod
    def over(cls, rounds: Sequence[Self | None]) -> Self | None:
        """Return the extremes of several rounds, and the median of their medians."""
        if not (known := [spread for spread in rounds if spread]):
            return None
        median = statistics.median(spread.median for spread in known)
        return cls(min(s.lowest for s in known), median, max(s.highest for s in known))


@dataclass(frozen=True)
class UeTimes:
    """The uplink rates and compute times that were measured on the updates of one round.

    Attributes:
        uplink_bps: an update's bits over all the time that was not spent computing it.
        compute_s: the time of one local step.
    """

    uplink_bps: Spread | None = None
    compute_s: Spread | None = None

    @classmethod
    def of(cls, work: Sequence[UeWork], local_steps: int) -> Self | None:
        rates = [8 * ue.payload_bytes / ue.transfer_s for ue in work if ue.transfer_s > 0]
        times = [ue.compute_s / local_steps for ue in work if ue.compute_s > 0]
        return cls(Spread.of(rates), Spread.of(times)) if work else None


@dataclass(frozen=True, kw_only=True)
class EdgeAnalytics:
    """A summary of the latest `num_rounds` rounds of one server that UEs report to.

    Attributes:
        age_s: the time since its last report.
        lost_share: of the updates that it asked for, those that came late, never, or unusable.
    """

    name: str
    is_open: bool
    age_s: float
    num_rounds: int
    num_ues: int
    lost_share: float
    uplink_bps: Spread | None
    compute_s: Spread | None

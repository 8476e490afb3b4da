"""What a round is expected to cost before it is run, in plain numbers."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedbeam.errors import InputError
from fedbeam.tuning.costs import CostModel
from fedbeam.tuning.hyperparameters import check_compression

Floats = NDArray[np.float64]

MAX_PRICE_POINTS = 256
_GRID_RATIO = 1.4
# Within these, every product and ratio of prices is finite.
_SHORTEST, _LONGEST = 1e-100, 1e100


@dataclass(frozen=True)
class Compression:
    """One way to compress an update, and the bytes that it then takes."""

    bits: int
    keep: float
    payload_bytes: int

    def __post_init__(self) -> None:
        check_compression(self.bits, self.keep)
        if self.payload_bytes < 1:
            raise InputError("a compression's payload_bytes must be at least 1")


@dataclass(frozen=True)
class PricePoint:
    """With this many participants: the time of one local step, and of one round's uploads."""

    participants: int
    step_time: float
    upload_s: float


@dataclass(frozen=True)
class Pricing:
    """Times by the number of participants, interpolated between the points.

    Attributes:
        download_s: Paid once an epoch, however many edge rounds it has.
        num_edges: The edges that share the participants; 0 if UEs report to this server.
        backhaul_s: Paid once an epoch by each edge that has a participant.
    """

    points: tuple[PricePoint, ...] = (PricePoint(1, 1.0, 1.0),)
    download_s: float = 0.0
    num_edges: int = 0
    backhaul_s: float = 0.0

    def __post_init__(self) -> None:
        if not 1 <= len(self.points) <= MAX_PRICE_POINTS:
            raise InputError(f"pricing must have 1 to {MAX_PRICE_POINTS} points")
        if any(a.participants >= b.participants for a, b in itertools.pairwise(self.points)):
            raise InputError("pricing's points must rise in participants")
        times = [time for point in self.points for time in (point.step_time, point.upload_s)]
        if not all(_SHORTEST <= time <= _LONGEST for time in times):
            raise InputError("pricing's step and upload times must be positive and finite")
        if not all(0 <= time <= _LONGEST for time in (self.download_s, self.backhaul_s)):
            raise InputError("pricing's download and backhaul times must be finite, not negative")

    @property
    def is_stated(self) -> bool:
        """Whether it says anything of links or processors."""
        return self != Pricing(num_edges=self.num_edges)

    def times(self, settings: Floats) -> tuple[Floats, Floats]:
        """Return an epoch's times of computation and of transmission, each [num_settings].

        Args:
            settings: [num_settings, 4], K, E_c, E_b and an upload's size, which is 1 for the run's
                own compression.
        """
        participants, local_steps, edge_rounds, size = settings.T
        table = np.array([(p.participants, p.step_time, p.upload_s) for p in self.points])
        step_time = np.interp(participants, table[:, 0], table[:, 1])
        upload_s = size * np.interp(participants, table[:, 0], table[:, 2])
        sync_s = self.backhaul_s * np.minimum(participants, self.num_edges) + self.download_s
        return edge_rounds * local_steps * step_time, edge_rounds * upload_s + sync_s


def geometric_grid(lowest: int, highest: int) -> list[int]:
    """Return whole numbers from `lowest` to `highest`, each about 1.4 times the one before."""
    grid = [lowest]
    while grid[-1] < highest:
        grid.append(min(max(grid[-1] + 1, round(grid[-1] * _GRID_RATIO)), highest))
    return grid


def modelled_pricing(
    model: CostModel,
    *,
    num_ues: int,
    num_edges: int,
    batch_size: int,
    payload_bytes: int,
    edge_payload_bytes: int,
    is_edge: bool,
) -> Pricing:
    """Return the prices that a server's cost model implies."""
    points = tuple(
        PricePoint(
            count,
            model.links.expected_compute_time(num_ues, count, batch_size),
            model.links.expected_upload_s(
                num_ues, count, math.ceil(count / max(num_edges, 1)), payload_bytes
            ),
        )
        for count in geometric_grid(1, num_ues)
    )
    if is_edge:
        return Pricing(points)
    backhaul_s = model.backhaul_s(edge_payload_bytes)
    return Pricing(points, model.settings.download_s, num_edges, backhaul_s)

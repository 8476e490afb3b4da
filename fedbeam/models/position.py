"""Turns a position into features that need no origin, so that no model holds a UE's place."""

import math

import torch
from torch import Tensor, nn

from fedbeam.data.split import METRES_PER_DEGREE
from fedbeam.settings.task import PositionUnit

# All features repeat after this distance, within which float32 resolves a millimetre.
_PERIOD_M = 8192.0
# The length of a degree of longitude over that of latitude, at 40 degrees north or south.
_EAST_SHARE = 0.77
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class PlaneWaves(nn.Module):
    """The sine and cosine of plane waves, in all directions and at lengths spread evenly in log."""

    def __init__(
        self, unit: PositionUnit, num_waves: int, shortest_m: float, longest_m: float
    ) -> None:
        super().__init__()
        lengths_m = torch.logspace(math.log10(shortest_m), math.log10(longest_m), num_waves)
        self.lengths_m = lengths_m
        angles = _GOLDEN_ANGLE * torch.arange(num_waves)
        cycles = (torch.stack([angles.cos(), angles.sin()]) * _PERIOD_M / lengths_m).round()
        scale = (
            [METRES_PER_DEGREE, METRES_PER_DEGREE * _EAST_SHARE] if unit == "degrees" else [1, 1]
        )
        self._metres = torch.tensor(scale, dtype=torch.float64)
        self._slopes = (2 * math.pi / _PERIOD_M * cycles).repeat(1, 2)
        self._phases = torch.tensor([0.0, math.pi / 2]).repeat_interleave(num_waves)

    def forward(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Take float64 [batch, 2], with NaN in a row that has no fix.

        Returns:
            The features, [batch, 2·num_waves], which are 0 with no fix; and whether there is one,
            boolean [batch, 1].
        """
        return self.at(self.metres(position))

    def metres(self, position: Tensor) -> Tensor:
        """Return float32 [batch, 2]: the position in metres, but for a whole number of periods."""
        return (position * self._metres).fmod(_PERIOD_M).float()

    def at(self, metres: Tensor) -> tuple[Tensor, Tensor]:
        waves = torch.addmm(self._phases, metres, self._slopes).sin()
        has_fix = waves[:, :1] < 2  # A NaN fails every comparison.
        return torch.where(has_fix, waves, 0.0), has_fix

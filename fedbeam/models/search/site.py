"""What the UEs teach a search of their own site. With all parameters at 0, it changes nothing.

These are the only parameters that are federated, so they are few. One learning rate serves them
all; the gains below give each the step that suits it.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fedbeam.models.position import PlaneWaves
from fedbeam.models.search.policy import NUM_HIDDEN, NUM_WEIGHTS, Policy
from fedbeam.radio.directions import DirectionGrid
from fedbeam.settings.task import PositionUnit

_PHASE_GAIN, _BIAS_GAIN, _RIVAL_GAIN = 3.0, 0.2, 0.3


class Site(nn.Module):
    """Recalibrates the policy, reshapes a shared first stage, and adds a map or the rivals.

    A first stage that knows where a site's reflections come from halves the dB that it loses.
    """

    def __init__(self, policy: Policy, position_unit: PositionUnit) -> None:
        super().__init__()
        schedule, grid = policy.schedule, policy.grid
        self._kinds = schedule.one_hot("kind")[:, 1:]  # The start and the sweep have none.
        self.hidden = nn.Parameter(torch.zeros(NUM_HIDDEN))
        self.weights = nn.Parameter(torch.zeros(self._kinds.shape[1], NUM_WEIGHTS))
        self.phases = None if schedule.is_steered else nn.Parameter(0 * policy.shared_phases)
        self.map = PositionMap(grid, position_unit) if policy.has_position else None
        self.rivals = None if policy.has_position else Rivals(policy)

    def shift(self) -> Tensor | None:
        return None if self.phases is None else _PHASE_GAIN * self.phases

    def biases(self) -> Tensor:
        hidden = self.hidden.expand(len(self._kinds), -1)
        return _BIAS_GAIN * torch.cat([hidden, self._kinds @ self.weights], 1)

    def logits(self, first: Tensor, anchor: Tensor) -> Tensor | None:
        return None if self.rivals is None else self.rivals.forward(first, anchor)


class PositionMap(nn.Module):
    """From a position to the share of each direction, through the smoothest waves over those."""

    def __init__(
        self, grid: DirectionGrid, unit: PositionUnit, num_waves: int = 32, num_hidden: int = 24
    ) -> None:
        super().__init__()
        self.waves = PlaneWaves(unit, num_waves, shortest_m=28, longest_m=220)
        orders = grid.wrapped(grid.anchors.astype(float))
        # A wave and its opposite are the same, so only one of each pair is kept.
        orders = orders[orders @ np.array([1, 1e-3])[: len(grid.shape)] > 0]
        orders = orders[np.square(orders).sum(axis=1).argsort(kind="stable")[:16]]
        angles = torch.tensor(2 * np.pi * orders / grid.shape @ grid.directions.T).float()
        self._harmonics = torch.cat([angles.cos(), angles.sin()])
        self.first = nn.Parameter(torch.randn(2 * num_waves, num_hidden) / 2)
        self.bias = nn.Parameter(torch.zeros(num_hidden))
        self.last = nn.Parameter(torch.zeros(num_hidden, len(self._harmonics)))

    def forward(self, position: Tensor) -> Tensor:
        """With no fix, the result is the share of each direction over the whole site."""
        first, last = (2 / math.sqrt(len(layer)) * layer for layer in (self.first, self.last))
        hidden = torch.addmm(self.bias, self.waves(position)[0], first).relu()
        return (hidden @ (last @ self._harmonics)).softmax(1)


class Rivals(nn.Module):
    """From the first stage's amplitudes and the anchor, to the directions likely with them."""

    def __init__(self, policy: Policy, num_hidden: int = 16) -> None:
        super().__init__()
        grid = policy.grid
        self._nearest = torch.tensor(grid.distances().argmin(axis=1))[policy.turned]
        self.first = nn.Parameter(torch.randn(policy.schedule.most_probes, num_hidden) * 1.5)
        self.anchors = nn.Parameter(torch.randn(grid.num_anchors, num_hidden))
        self.last = nn.Parameter(torch.zeros(num_hidden, grid.num_anchors))

    def forward(self, first: Tensor, anchor: Tensor) -> Tensor:
        weights = _RIVAL_GAIN * self.first
        own = (_RIVAL_GAIN * self.anchors - 2 * weights.sum(0)).index_select(0, anchor)
        by_anchor = (first @ (3 * weights) + own).relu() @ (_RIVAL_GAIN * self.last)
        return by_anchor.gather(1, self._nearest.index_select(0, anchor))

"""What the tracker believes before it measures: from the position, and from the last steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import SearchSpec
from fedbeam.models.position import PlaneWaves
from fedbeam.models.tracker.patterns import NUM_PATTERNS, NUM_STEADY_PATTERNS, blur

# Probabilities enter the prior as logarithms, down to that of this share.
_LEAST_SHARE = 1e-3
_NUM_HIDDEN = 8
_NUM_WAVES, _SHORTEST_M, _FULL_WAVE_M, _LONGEST_M = 32, 4.0, 40.0, 500.0
# Logits must move further than weights do.
_BIAS_GAIN = 3.0


class Clue(NamedTuple):
    """One number for each beam. Less its `middle` and times its `factor`, it lies near ±1."""

    middle: float
    factor: float
    first_weight: float

    @property
    def unweighted(self) -> "Clue":
        return self._replace(first_weight=0)


MAP_CLUE, TRACE_CLUE = Clue(-4.5, 0.33, 0.7), Clue(2.5, 0.33, 0.7)


class BeamMap(nn.Module):
    """The log-probability of each beam at a position. With none, it is that of the whole site."""

    def __init__(self, grid: tuple[int, ...], search: SearchSpec) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(math.prod(grid)))
        self.waves = PlaneWaves(search.position_unit, _NUM_WAVES, _SHORTEST_M, _LONGEST_M)
        self.metres = self.waves.metres
        if "position" in search.use:
            # A search makes up for a coarse map, and has to be quick.
            num_hidden = 16 if search.stages == "many" else 32
            self.hidden = nn.Linear(2 * _NUM_WAVES, num_hidden)
            self.output = nn.Parameter(torch.zeros(num_hidden, math.prod(grid)))
        # Short waves are weaker, so that the map learns a place's detail later than its outline.
        self._strengths = (self.waves.lengths_m / _FULL_WAVE_M).clamp(max=1).sqrt().repeat(2)
        self._blur = 2 * blur(grid, 1.0)

    def forward(self, metres: Tensor | None, like: Tensor) -> Tensor:
        bias = _BIAS_GAIN * self.bias
        if metres is None:
            return bias.log_softmax(0).expand_as(like)
        weight = self.hidden.weight * self._strengths
        hidden = nn.functional.linear(self.waves.at(metres)[0], weight, self.hidden.bias).relu()
        return torch.addmm(bias, hidden, self.output @ self._blur).log_softmax(1)


def floored(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.clamp(min=math.log(_LEAST_SHARE))


class Traces(nn.Module):
    """The logarithm of a belief over the beams, spread narrowly and widely: 0 where it is nil."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        super().__init__()
        self._blurs = torch.cat([blur(grid, 0.5), blur(grid, 1.3)], 1) / _LEAST_SHARE
        self._ones = torch.ones(self._blurs.shape[1])

    def forward(self, probabilities: Tensor) -> Tensor:
        return torch.addmm(self._ones, probabilities, self._blurs).log()


class Prior(nn.Module):
    """The logit of each hypothesis, from a few clues about its beam. All beams share the weights.

    Args:
        clues: the map's comes first.
        summary_factors: one for each further number, which holds for all beams alike.
    """

    def __init__(self, clues: Sequence[Clue], summary_factors: Sequence[float]) -> None:
        super().__init__()
        features = torch.tensor([*clues, *[Clue(0, 1, 0)] * _NUM_HIDDEN], dtype=torch.float32)
        self._middles, self._factors, first = (column.clone() for column in features.T)
        self._first = first.repeat(NUM_PATTERNS, 1)
        self._first[NUM_STEADY_PATTERNS:, 1:] = 0  # After a blockage, only the map still holds.
        self._summary_factors = torch.tensor(summary_factors)
        self.hidden = nn.Linear(len(clues), _NUM_HIDDEN)
        self.summary = nn.Linear(len(summary_factors), _NUM_HIDDEN, bias=False)
        self.output = nn.Parameter(torch.zeros(self._first.shape))
        self.bias = nn.Parameter(torch.zeros(NUM_PATTERNS))

    def forward(self, by_beam: list[Tensor], summary: Tensor) -> Tensor:
        """The clues are scaled by scaling their weights, which an exported model does only once."""
        num_clues = self.hidden.in_features
        clues = torch.unflatten(torch.cat(by_beam, 1), 1, (num_clues, -1))
        weight = self.hidden.weight * self._factors[:num_clues]
        bias = self.hidden.bias - weight @ self._middles[:num_clues]
        shared = nn.functional.linear(summary, self.summary.weight * self._summary_factors, bias)
        hidden = (nn.functional.conv1d(clues, weight[:, :, None]) + shared[:, :, None]).relu()
        weight = self._first + self.output * self._factors
        bias = 2 * self.bias - weight @ self._middles
        features = torch.cat([clues, hidden], 1)
        return nn.functional.conv1d(features, weight[:, :, None], bias).flatten(1)

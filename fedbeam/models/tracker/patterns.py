"""What the tracker has learned of the beams' powers, and so how likely some readings are."""

import functools
import math

import torch
from torch import Tensor, nn

# The patterns differ at first in the side to which the power falls faster.
_FIRST_SKEWS = (0.7, -0.7, 0.0, 0.0)
# How far each lets the best beam's power move from one step to the next: far, in a blockage.
_FIRST_MOVES_DB = (0.7, 0.7, 3.0, 15.0)
NUM_PATTERNS, NUM_STEADY_PATTERNS = len(_FIRST_SKEWS), 2
# A beam further than this below the strongest reading, or not heard, counts as this far below.
RANGE_DB = 30.0
_FIRST_DEPTH_DB, _FIRST_SPREAD_DB, _FIRST_NOISE_DB = 10.0, 4.0, 0.6
_FIRST_DEGREES_OF_FREEDOM = 4.0
_NUM_SITE_HIDDEN = 24


def blur(grid: tuple[int, ...], width: float) -> Tensor:
    """Return the matrix that spreads each beam's value over `width` beams to either side.

    Along an axis of more than 32 beams, which lie closer together, it spreads over more.
    """
    offsets = [(torch.arange(n)[:, None] - torch.arange(n)) / max(1, n / 32) for n in grid]
    matrix = functools.reduce(torch.kron, [(-0.5 * (x / width) ** 2).exp() for x in offsets])
    return matrix / matrix.sum(1, keepdim=True)


class OffsetTables(nn.Module):
    """Tables of dB that depend only on how far a beam lies from the best one on the grid.

    Each is a sum over the grid's axes, as the gains of a planar array or of a pair of beams are.
    It is 0 for the best beam, and starts as a smooth rise to its value in `first_db`.
    """

    def __init__(self, grid: tuple[int, ...], first_db: tuple[float, ...]) -> None:
        super().__init__()
        self._grid, self._first_db = grid, torch.tensor(first_db)[:, None, None]
        count = len(first_db)
        self.scales = nn.Parameter(torch.zeros(count, 1, 1))
        self.widths = nn.Parameter(torch.zeros(len(grid), count, 1, 1))
        self.shapes = nn.ParameterList(torch.zeros(count, NUM_PATTERNS, 2 * n) for n in grid)
        offsets = [torch.arange(1.0 - n, n + 1) for n in grid]
        self._squares = [(x / max(1.5, len(x) / 25)) ** 2 for x in offsets]
        skews = torch.tensor(_FIRST_SKEWS)[:, None]
        self._skews = [skews * x / (x * x).clamp(min=1) for x in offsets]

    def forward(self) -> Tensor:
        """Return [num_tables, num_beams, num_hypotheses]."""
        scale, terms = self._first_db * (2 * self.scales).exp(), []
        for axis, (size, width) in enumerate(zip(self._grid, self.widths.exp(), strict=True)):
            rise = self._squares[axis] / (self._squares[axis] + width * width * width)
            by_offset = scale * rise * (self.shapes[axis] + self._skews[axis]).exp()
            # Reading copies of a row in lines that are one shorter shifts each line by one.
            copies = by_offset[:, :, None].expand(-1, -1, size, -1).flatten(2)
            lines = copies[:, :, : size * (2 * size - 1)].unflatten(2, (size, -1))
            sizes = [size if other == axis else 1 for other in range(len(self._grid))]
            table = lines[..., size - 1 :].transpose(1, 2)
            terms.append(table.reshape(-1, *sizes, NUM_PATTERNS, *sizes))
        num_beams = math.prod(self._grid)
        total: Tensor = functools.reduce(torch.add, terms)
        return total.reshape(-1, num_beams, NUM_PATTERNS * num_beams)


class Likelihood(nn.Module):
    """The likelihood of readings y under each hypothesis, whatever their common offset.

    A hypothesis expects y_i = c + m_i, give or take 1/√w_i, where c is the best beam's power. With
    the sums over the readings S₀ = Σ w, S₁ = Σ w·(y − m) and S₂ = Σ w·(y − m)², the best fit is
    c = S₁/S₀, and it leaves the misfit S₂ − c·S₁. The errors follow Student's t, so that one odd
    reading rules nothing out. The last step's best power counts as one more reading of c.
    """

    def __init__(self, grid: tuple[int, ...]) -> None:
        super().__init__()
        self._num_beams = math.prod(grid)
        self.tables = OffsetTables(grid, (_FIRST_DEPTH_DB, _FIRST_SPREAD_DB))
        self.gains = nn.Parameter(torch.zeros(self._num_beams, 1))
        self.factors = nn.Parameter(torch.zeros(6, NUM_PATTERNS))
        firsts = (_FIRST_NOISE_DB, 1.0, _FIRST_DEGREES_OF_FREEDOM, -0.5, -0.5, 0.5)
        self._first_factors = torch.tensor(firsts)[:, None].repeat(1, NUM_PATTERNS)
        self._first_factors[1] = torch.tensor(_FIRST_MOVES_DB)

    def forward(
        self, is_read: Tensor, relative_db: Tensor, count: Tensor, log_prior: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Weigh each hypothesis.

        Args:
            is_read: [batch, num_beams + 1], 1 for each reading, the last step's best power last.
            relative_db: those readings less the strongest beam's, and 0 for the others.
            count: [batch, 1], of the beams read.

        Returns:
            The logits of the hypotheses, their fitted c, and m, [num_beams, num_hypotheses].
        """
        factors = (self._first_factors * self.factors.exp())[:, :, None]
        factors = factors.expand(-1, -1, self._num_beams).flatten(1)
        noise_db, move_db, freedom, of_misfit, of_total, of_weight = factors.unbind()
        depth_db, spread_db = self.tables().unbind()
        expected_db = 0.3 * self.gains - depth_db
        mean = torch.cat([expected_db, torch.zeros_like(move_db)[None]])
        variance = torch.cat([spread_db * spread_db + noise_db * noise_db, (move_db**2)[None]])
        weight = 1 / (variance * freedom)
        weighted = weight * mean

        linear = torch.cat([is_read, relative_db], 1)
        total = torch.addmm(torch.full_like(freedom, 1e-6), is_read, weight)
        first = linear @ torch.cat([-weighted, weight])
        second = torch.addmm(
            torch.ones_like(freedom),
            torch.cat([linear, relative_db * relative_db], 1),
            torch.cat([weighted * mean, -2 * weighted, weight]),
        )
        level_db = first / total
        misfit = (second - level_db * first).clamp(min=0.5).log()
        logits = torch.addmm(log_prior, is_read, of_weight * (4 * weight).log())
        logits = logits + of_total * total.log()
        return logits + of_misfit * (count + freedom) * misfit, level_db, expected_db


class SitePatterns(nn.Module):
    """Adds what the patterns cannot know: how a site's own reflections show in fixed probes."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * math.prod(grid), _NUM_SITE_HIDDEN)
        self.output = nn.Parameter(torch.zeros(_NUM_SITE_HIDDEN, math.prod(grid)))
        self._blur = 1.5 * blur(grid, 0.6)

    def forward(self, is_read: Tensor, relative_db: Tensor) -> Tensor:
        """Return logits to add to the hypotheses', from the readings in dB and as amplitudes."""
        features = [relative_db / 10 + 1.5 * is_read, 2 * (relative_db / 8).exp() * is_read]
        logits: Tensor = self.hidden(torch.cat(features, 1)).relu() @ (self.output @ self._blur)
        return logits.repeat(1, NUM_PATTERNS)

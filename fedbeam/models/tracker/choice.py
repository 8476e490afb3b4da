"""From the tracker's belief to the beam that it chooses, and the loss that it expects of it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedbeam.models.network import zeroed
from fedbeam.models.tracker.patterns import NUM_PATTERNS, OffsetTables

_FIRST_LOSS_DB = 10.0
_LEAST_LOSS_DB = 1e-3
_NUM_HIDDEN = 8


class Choice(NamedTuple):
    """A beam, with the reasons for it.

    Attributes:
        probabilities: [batch, num_beams], that each beam is the best one.
        patterns: [batch, num_patterns], the probability of each pattern.
        losses_db: [batch, num_beams], what each beam is expected to lose.
        beam: [batch, 1].
        log_loss: [batch, 1], the logarithm of a closer estimate of that beam's loss.
    """

    probabilities: Tensor
    patterns: Tensor
    losses_db: Tensor
    beam: Tensor
    log_loss: Tensor


class Chooser(nn.Module):
    """Chooses the beam of least expected loss. From position alone it chooses the likeliest."""

    def __init__(self, grid: tuple[int, ...], stages: str) -> None:
        super().__init__()
        self._takes_likeliest = stages == "none"
        self.table = OffsetTables(grid, (_FIRST_LOSS_DB,))
        # A search ends with a sharp belief. Any other gains from leaning towards the likely beams.
        self.lean = nn.Parameter(torch.zeros(1)) if stages == "one" else None
        self.hidden = nn.Linear(3 + NUM_PATTERNS, _NUM_HIDDEN)
        self.output = zeroed(nn.Linear(_NUM_HIDDEN, 1))
        self._least = torch.full((math.prod(grid),), _LEAST_LOSS_DB)

    def forward(self, hypotheses: Tensor, count: Tensor) -> Choice:
        """Take the probabilities of the hypotheses, and how many beams were read, [batch, 1]."""
        by_pattern = torch.unflatten(hypotheses, 1, (NUM_PATTERNS, -1))
        probabilities, patterns = by_pattern.sum(1), by_pattern.sum(2)
        losses_db = torch.addmm(self._least, hypotheses.detach(), self.table()[0].T)
        if self.lean is not None:
            losses_db = losses_db * (self.lean * (probabilities.detach() + 0.01).log()).exp()
        beam = (-probabilities if self._takes_likeliest else losses_db).argmin(1, keepdim=True)
        # Where two beams are both likely, they are also about equally strong. The table cannot
        # know that, so a small network corrects its estimate.
        doubt = 1 - probabilities.gather(1, beam)
        clues = torch.cat([losses_db.gather(1, beam), doubt, count, patterns], 1)
        clues = (clues.detach() + 0.01).log()
        hidden = nn.functional.linear(clues, self.hidden.weight / 2, self.hidden.bias).relu()
        return Choice(probabilities, patterns, losses_db, beam, self.output(hidden) + clues[:, :1])

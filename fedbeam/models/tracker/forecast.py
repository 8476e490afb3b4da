"""From the tracker's belief about this step to the beam of a later one."""

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import SearchSpec
from fedbeam.models.tracker.belief import REMEMBERED_CLUES, SUMMARY_FACTORS, Belief, History
from fedbeam.models.tracker.choice import Choice, Chooser
from fedbeam.models.tracker.priors import MAP_CLUE, TRACE_CLUE, Prior, floored

MOTION_SIZES = [2, 1, 2, 1]
"""A motion is the last position, whether it was a fix, the recent moves' sum, and their weight."""
# Each move counts this much less than the next.
_MOVE_MEMORY = 0.6


class Forecast(nn.Module):
    """A second prior, whose clues are the present belief, and the map where the handset will be."""

    def __init__(self, grid: tuple[int, ...], search: SearchSpec) -> None:
        super().__init__()
        clues = [MAP_CLUE, TRACE_CLUE, TRACE_CLUE.unweighted, MAP_CLUE.unweighted]
        clues += [clue.unweighted for clue in REMEMBERED_CLUES if "history" in search.use]
        self.prior, self.chooser = Prior(clues, SUMMARY_FACTORS), Chooser(grid, "one")

    def forward(self, belief: Belief, later_log_map: Tensor, last: History | None) -> Choice:
        clues = [floored(later_log_map), belief.traces, belief.by_map, *(last[:3] if last else ())]
        logits = self.prior(clues, torch.cat(belief.summary, 1).detach())
        choice: Choice = self.chooser(logits.softmax(1), belief.num_read)
        return choice


def extrapolate(metres: Tensor, motion: Tensor, num_steps: int) -> tuple[Tensor, Tensor]:
    """Return where the handset will be if it goes on as it has, and its motion to remember."""
    last_metres, had_fix, moves, weight = torch.split(motion, MOTION_SIZES, 1)
    has_fix = metres[:, :1].abs() < torch.inf
    metres_or_0, has_moved = torch.where(has_fix, metres, 0.0), had_fix * has_fix.float()
    moves = _MOVE_MEMORY * moves + has_moved * (metres_or_0 - last_metres)
    weight = _MOVE_MEMORY * weight + has_moved
    later_metres = metres + num_steps * moves / (weight + 1e-6)
    return later_metres, torch.cat([metres_or_0, has_fix.float(), moves, weight], 1)
